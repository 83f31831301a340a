"""From a scan to its outlined nodules, by a user's points or by the finder."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monai_lung.ct.grid import Point
from monai_lung.ct.scan import Scan
from monai_lung.nodules.find import FindSettings, find_candidates
from monai_lung.nodules.model import Predict
from monai_lung.nodules.outline import Outline, OutlineSettings, outline_nodule

OK = "ok"
NOTHING = "nothing at this point"


@dataclass(frozen=True, eq=False)
class Finding:
    label: int
    point_mm: Point
    probability: float | None  # the finder's; a user's point has none
    outline: Outline
    status: str  # only an "ok" finding owns voxels


@dataclass(eq=False)
class Outlines:
    """An axial label map whose values are the findings' labels."""

    labels: np.ndarray
    findings: list[Finding] = field(default_factory=list)

    def status_of(self, outline: Outline) -> str:
        """An outline that lies mostly within earlier ones is one of those nodules again."""
        owners = self.labels[outline.box][outline.mask]
        if not len(owners):
            return NOTHING
        if np.count_nonzero(owners) > len(owners) / 2:
            return f"same nodule as label {np.bincount(owners[owners > 0]).argmax()}"
        return OK

    def add(self, point_mm: Point, probability: float | None, outline: Outline) -> None:
        finding = Finding(len(self.findings) + 1, point_mm, probability, outline, self.status_of(outline))
        self.findings.append(finding)
        if finding.status == OK:
            region = self.labels[outline.box]
            region[outline.mask & (region == 0)] = finding.label

    def probability_map(self) -> np.ndarray:
        probability = np.zeros(self.labels.shape, np.float32)
        for finding in self.findings:
            region = probability[finding.outline.box]
            np.maximum(region, finding.outline.probability, out=region)
        return probability


def outline_points(scan: Scan, points_mm: Sequence[Point], predict: Predict, settings: OutlineSettings) -> Outlines:
    for point_mm in points_mm:
        scan.voxel_at(point_mm)  # refuse a bad point before any work
    outlines = Outlines(np.zeros(scan.hu.shape, np.uint16))
    for x, y, z in points_mm:
        outlines.add((float(x), float(y), float(z)), None, outline_nodule(scan, (x, y, z), predict, settings))
    return outlines


def find_nodules(
    scan: Scan,
    lungs: np.ndarray | None,
    find_predict: Predict,
    find_settings: FindSettings,
    outline_predict: Predict,
    outline_settings: OutlineSettings,
) -> Outlines:
    """Outline the finder's candidates, most probable first. With no `lungs`, the whole image is searched."""
    outlines = Outlines(np.zeros(scan.hu.shape, np.uint16))
    for candidate in find_candidates(scan, lungs, find_predict, find_settings):
        if not outlines.labels[tuple(scan.voxel_at(candidate.point_mm))]:
            outline = outline_nodule(scan, candidate.point_mm, outline_predict, outline_settings)
            if outlines.status_of(outline) == OK:
                outlines.add(candidate.point_mm, candidate.probability, outline)
    return outlines
