"""The stage that outlines each candidate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monai_lung.ct.grid import Point
from monai_lung.ct.scan import Scan
from monai_lung.nodules.model import Model, Predict
from monai_lung.nodules.nodule import OK, Candidate, Nodule
from monai_lung.nodules.outline.passes import UNSURE, Outline, outline_nodule
from monai_lung.nodules.outline.views import OutlineSettings
from monai_lung.nodules.result import Outlines, Result

__all__ = ["RULES", "OutlineSettings", "outline", "outline_points"]

RULES = 1  # rises with every change to this stage that can change an outline
NOTHING = "nothing at this point"


def outline(result: Result, model: Model) -> None:
    _outline_candidates(result, model.predict, OutlineSettings(**model.settings))


def outline_points(scan: Scan, points_mm: Sequence[Point], predict: Predict, settings: OutlineSettings) -> Result:
    """This stage alone. The nodules are not measured."""
    result = Result.empty(scan)
    result.candidates = [Candidate((float(x), float(y), float(z))) for x, y, z in points_mm]
    _outline_candidates(result, predict, settings)
    return result


def _outline_candidates(result: Result, predict: Predict, settings: OutlineSettings) -> None:
    """A user's point keeps its row whatever comes of it. The finder's is dropped unless it gives a new nodule."""
    scan, labels = result.scan, result.labels
    voxels = [scan.voxel_at(candidate.point_mm) for candidate in result.candidates]  # refuses a bad point at once
    result.outlines = Outlines(labels.shape)
    for candidate, voxel in zip(result.candidates, voxels, strict=True):
        was_found = candidate.probability is not None
        if was_found and labels[tuple(voxel)]:
            continue
        drawn = outline_nodule(scan, candidate.point_mm, predict, settings)
        label, status = len(result.nodules) + 1, _status(drawn, labels)
        if status == OK:
            region = labels[drawn.box]
            region[drawn.mask & (region == 0)] = label
            unsure = drawn.sureness(scan.grid.spacing_mm.round(4)) < UNSURE
            nodule = Nodule(label, candidate.point_mm, probability=candidate.probability, box=drawn.box)
            result.nodules.append(replace(nodule, cut_by_edge=drawn.reaches_limit, unsure=unsure))
        elif was_found:
            continue
        else:
            result.nodules.append(Nodule(label, candidate.point_mm, status))
        result.outlines.probabilities[label] = drawn.box, drawn.probability


def _status(drawn: Outline, labels: np.ndarray) -> str:
    """An outline that lies mostly within earlier ones is one of those nodules again."""
    owners = labels[drawn.box][drawn.mask]
    if not len(owners):
        return NOTHING
    if np.count_nonzero(owners) > len(owners) / 2:
        return f"same nodule as label {np.bincount(owners[owners > 0]).argmax()}"
    return OK
