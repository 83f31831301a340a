"""The job that MONAI is running: its config, and how its errors reach the user."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_lung.errors import InputError

running_parser: ContextVar[ConfigParser | None] = ContextVar("running_parser", default=None)


def capture_workflow() -> ConfigWorkflow:
    """The calling workflow. From now on, whatever its config builds or runs does so `within` its parser.

    MONAI gives a component no access to the config it stands in, except through the call stack.
    """
    frame = inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), ConfigWorkflow):
        frame = frame.f_back
    if frame is None:
        raise RuntimeError("This works only in a config that a ConfigWorkflow is running.")
    workflow = frame.f_locals["self"]
    parser = workflow.parser

    def get_parsed_content(*args: Any, **kwargs: Any) -> Any:
        with within(parser):
            return ConfigParser.get_parsed_content(parser, *args, **kwargs)

    parser.get_parsed_content = get_parsed_content
    return workflow


def job_parser() -> ConfigParser:
    if (parser := running_parser.get()) is None:
        raise RuntimeError("This works only in a ConfigWorkflow whose `initialize` has called check_config.")
    return parser


@contextmanager
def within(parser: ConfigParser) -> Iterator[None]:
    """Make `parser` the running one. On MONAI's command line, bad input ends the process with its message alone."""
    token = running_parser.set(parser)
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        is_command = getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__"
        if is_command and (message := _message(error)):
            sys.exit(message)
        raise
    finally:
        running_parser.reset(token)


def input_error_in(error: BaseException | None) -> InputError | None:
    """The `InputError` that MONAI has wrapped in its own errors, if there is one."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


def _message(error: BaseException) -> str | None:
    if cause := input_error_in(error):
        return f"error: {cause}"
    if str(error).startswith("Failed to instantiate") and isinstance(error.__cause__, TypeError | ValueError):
        return f"error: {str(error).partition(' with keywords')[0]}: {error.__cause__}"
    return "Interrupted." if isinstance(error, KeyboardInterrupt) else None
