"""Find, outline and measure the nodules of one scan in memory, or of many into a folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from monai_lung.ct.grid import Point
from monai_lung.ct.parallel import together
from monai_lung.ct.points import points_for
from monai_lung.ct.reading import ScanSource, read_scan
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError
from monai_lung.nodules.pipeline import Pipeline
from monai_lung.nodules.result import Result
from monai_lung.results.folder import Record
from monai_lung.results.outputs import NODULE_LAYOUT, import_writers, write_outputs
from monai_lung.workflows.batch import NothingToDo, Outcome, Progress, run_batch, scans_in
from monai_lung.workflows.loading import Bundle, load_pipeline

NO_POINTS = "no points"


def segment(
    scan: Scan | Path | str,
    points: ArrayLike | None = None,
    *,
    bundle: Bundle = None,
    detector: Bundle = None,
    threshold: float | None = None,
    series: str | None = None,
    device: str | None = None,
) -> Result:
    """Outline and measure the nodules at `points`, or, with none given, those that the finder finds. Writes nothing.

    Args:
        scan: a DICOM folder, a NIfTI, NRRD or MetaImage file, or a `Scan`.
        points: one (x, y, z) inside each nodule, in LPS millimetres.
        bundle: the outliner's bundle folder, or its loaded `Model`. The shipped one by default.
        detector: likewise for the finder.
        threshold: the lowest probability at which the finder reports a nodule. The bundle's by default.
        series: which series to take from a folder that holds several.
        device: "cuda", "cuda:N" or "cpu", to run the networks through torch. By default ONNX Runtime runs them on the
            CPU, which is faster than torch there.

    Raises:
        InputError: the scan, a point, a bundle or the device cannot be used; the message says why.
    """
    points_mm = None if points is None else _as_points(points)
    pipeline = load_pipeline(bundle, detector, threshold, device, search=points_mm is None)
    return pipeline(scan if isinstance(scan, Scan) else read_scan(scan, series), points_mm)


def segment_scans(
    paths: Sequence[Path | str],
    output: Path | str,
    points: ArrayLike | Path | str | None = None,
    *,
    bundle: Bundle = None,
    detector: Bundle = None,
    threshold: float | None = None,
    series: str | None = None,
    device: str | None = None,
    probability_map: bool = False,
    share: tuple[int, int] = (0, 1),
    progress: Progress | None = None,
) -> list[Outcome]:
    """`monai-lung segment`. `points` is a points file, or coordinates if there is only one scan."""
    sources = scans_in(paths, series)
    points_by_scan = None if points is None else _points_by_scan(points, sources)
    pipeline = load_pipeline(bundle, detector, threshold, device, search=points is None)
    return run_batch(_SegmentJob(pipeline, points_by_scan, probability_map), sources, Path(output), share, progress)


@dataclass(frozen=True)
class _SegmentJob:
    pipeline: Pipeline
    points_by_scan: dict[str, list[Point]] | None
    probability_map: bool
    layout = NODULE_LAYOUT

    def settings_for(self, source: ScanSource) -> dict[str, Any]:
        points_mm = self._points_of(source)
        models = {role: model.description for role, model in self.pipeline.models.items()}
        return {"points_mm": points_mm, "probability_map": self.probability_map, **models}

    def write(self, source: ScanSource, folder: Path) -> Record:
        scan, points_mm = read_scan(source), self._points_of(source)
        result, _ = together(lambda: self.pipeline(scan, points_mm), lambda: import_writers(scan))
        return write_outputs(result, folder, self.probability_map)

    def _points_of(self, source: ScanSource) -> list[Point] | None:
        if self.points_by_scan is None:
            return None
        if not self.points_by_scan.get(source.id):
            raise NothingToDo(NO_POINTS, "The points file has no row for this scan, so it was not examined.")
        return self.points_by_scan[source.id]


def _points_by_scan(points: ArrayLike | Path | str, sources: Sequence[ScanSource]) -> dict[str, list[Point]]:
    if isinstance(points, Path | str):
        # If no scan can be read, that is the cause to name, not that the file matches none.
        readable = any(not source.problem for source in sources)
        return points_for(Path(points), [source.id for source in sources]) if readable else {}
    if len(sources) > 1:
        raise InputError(
            f"A point belongs to one scan, but {len(sources)} were given. "
            "List the points in a file with the columns seriesuid, coordX, coordY and coordZ, and use --points."
        )
    return {sources[0].id: _as_points(points)}


def _as_points(points: ArrayLike) -> list[Point]:
    advice = "Give each point as three finite numbers: x, y and z in LPS millimetres."
    try:
        array = np.asarray(points, float)
    except (TypeError, ValueError):
        raise InputError(advice) from None
    if array.size and (array.ndim not in (1, 2) or array.shape[-1] != 3 or not np.isfinite(array).all()):
        raise InputError(advice)
    return [(x, y, z) for x, y, z in array.reshape(-1, 3).tolist()]
