"""The page's addresses, and who may use them. It serves patients' images, so only this computer may."""

import inspect
import json
import mimetypes
import os
import re
import secrets
import signal
import socket
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from monai_lung.errors import InputError
from monai_lung.results import Results
from monai_lung.results.tables import Notify
from monai_lung.review.desk import Desk, StaleError
from monai_lung.workflows.loading import Bundle, load_pipeline

STATIC = Path(__file__).with_name("static")
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, since a tunnel's end may have another
HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'"),
    ("X-Frame-Options", "DENY"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
    ("Cache-Control", "no-store"),  # no image stays on the browser's disk
]


def serve(
    folder: Path | str, port: int = 0, bundle: Bundle = None, open_browser: bool = False, say: Notify = print
) -> None:
    """`monai-lung review`. It runs until Ctrl+C, and then writes the files that are still out of date."""
    results = Results(folder, say)
    if not results.cohort():
        raise InputError(f"{folder} holds no results. Give the output folder of `monai-lung segment`.")
    site = Site(Desk(results, load_pipeline(bundle, search=False), say), port)
    say(f"Review at {site.address}")
    say(f"From another computer, first run there: ssh -L {site.port}:127.0.0.1:{site.port} THIS-COMPUTER")
    say("Each decision is saved at once. Press Ctrl+C to finish.")
    if open_browser:
        webbrowser.open(site.one_time_address())
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            site.run()
        say("Bringing the files up to date.")
        site.desk.close()
    finally:
        signal.signal(signal.SIGTERM, before)


class Site:
    """Every address begins with the token. A cookie would also go to every other server on this computer."""

    def __init__(self, desk: Desk, port: int = 0) -> None:
        self.desk, self._token, self._ticket = desk, secrets.token_urlsafe(24), ""
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a short answer waits 40 ms
        self.port = self._socket.getsockname()[1]
        self.address = f"http://127.0.0.1:{self.port}/{self._token}/"
        for suffix, kind in ((".js", "text/javascript"), (".css", "text/css"), (".html", "text/html")):
            mimetypes.add_type(kind, suffix)  # Windows' registry may say otherwise, and browsers then refuse the file
        self._app = Starlette(
            routes=[Mount(f"/{self._token}", routes=_routes(desk))],
            exception_handlers={InputError: _refusal, OSError: _refusal},
        )
        options = {"log_level": "warning", "lifespan": "off", "ws": "none", "proxy_headers": False}
        self.server = uvicorn.Server(uvicorn.Config(self, headers=HEADERS, **options))  # type: ignore[arg-type]

    def run(self) -> None:
        self.server.run([self._socket])

    def one_time_address(self) -> str:
        """For a browser's command line, which the computer's other users can read."""
        self._ticket = secrets.token_urlsafe(24)
        return f"http://127.0.0.1:{self.port}/{self._ticket}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, key = Headers(scope=scope), scope["path"].removeprefix("/").partition("/")[0].encode(errors="replace")
        host = headers.get("host", "")
        answer: ASGIApp = PlainTextResponse("Open the whole address that `monai-lung review` printed.", 403)
        if OWN_HOST.fullmatch(host) and headers.get("origin") in (None, f"http://{host}"):
            if secrets.compare_digest(key, self._token.encode()):
                answer = self._app
            elif self._ticket and secrets.compare_digest(key, self._ticket.encode()):
                answer, self._ticket = RedirectResponse(f"/{self._token}/"), ""
        await answer(scope, receive, send)


def _routes(desk: Desk) -> list[Route | Mount]:
    def api(work: Callable[..., object], method: str) -> Route:
        """The query's values, and those of a JSON body, are the arguments."""

        async def endpoint(request: Request) -> Response:
            try:
                arguments = {**request.query_params, **json.loads(await request.body() or "{}")}
                inspect.signature(work).bind(**arguments)
            except (TypeError, ValueError) as error:
                raise InputError(f"The request is malformed: {error}.") from None
            answer = await run_in_threadpool(lambda: work(**arguments))
            if isinstance(answer, bytes):
                return Response(answer, media_type="application/octet-stream")
            return Response(json.dumps(answer), media_type="application/json")

        return Route(f"/api/{work.__name__}", endpoint, methods=[method])

    return [
        Route("/", lambda _: Response(desk.cohort_page().encode(errors="backslashreplace"), media_type="text/html")),
        Route("/scan", lambda _: FileResponse(STATIC / "scan.html")),
        Mount("/static", StaticFiles(directory=STATIC)),
        *(api(work, "GET") for work in (desk.neighbours, desk.open, desk.findings, desk.plane)),
        *(api(work, "POST") for work in (desk.decide, desk.leave)),
    ]


def _refusal(request: Request, error: Exception) -> Response:
    return PlainTextResponse(
        str(error).encode(errors="backslashreplace"), 409 if isinstance(error, StaleError) else 400
    )
