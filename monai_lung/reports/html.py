"""report.html: one file that works offline, and names no patient."""

from pathlib import Path

import jinja2

from monai_lung import __version__
from monai_lung.files import written_whole
from monai_lung.nodules.measure import SOLID_FROM_HU
from monai_lung.nodules.result import Result
from monai_lung.reports.nodule_table import nodule_row
from monai_lung.reports.pictures import VIEWING_WINDOW_HU, nodule_pictures, overview_pictures

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("monai_lung.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(path: Path, result: Result) -> None:
    scan = result.scan
    page = TEMPLATES.get_template("report.html").render(
        version=__version__,
        info=scan.info,
        grid=scan.grid,
        models=result.models,
        count=len(result.outlined),
        shows_lungs=result.lungs is not None,
        overview=overview_pictures(result),
        rows=[
            {**nodule_row(scan.info.id, nodule), "pictures": nodule_pictures(result, nodule)}
            for nodule in result.nodules
        ],
        solid_from_hu=SOLID_FROM_HU,
        window_hu=VIEWING_WINDOW_HU,
    )
    with written_whole(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")
