"""The stage that looks at each candidate in 3D, and drops vessels, bone, scars and the like."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monai_lung.ct.boxes import box_around, corner_of
from monai_lung.ct.scan import Scan
from monai_lung.ct.slabs import scale_model, to_slabs
from monai_lung.nodules.check.cubes import CheckSettings, cut_cube, with_scale
from monai_lung.nodules.model import Model, Predict
from monai_lung.nodules.nodule import Candidate
from monai_lung.nodules.result import FAINT_SHARE, Result

__all__ = ["RULES", "CheckSettings", "answers", "check", "check_candidates"]

RULES = 1  # rises with every change to this stage that can change a probability
CUBES_PER_BATCH = 32


def check(result: Result, model: Model) -> None:
    settings = CheckSettings(**model.settings)
    lowered = replace(settings, threshold=FAINT_SHARE * settings.threshold)
    result.take_candidates(check_candidates(result.scan, result.candidates, model.predict, lowered), settings.threshold)


def check_candidates(
    scan: Scan, candidates: Sequence[Candidate], predict: Predict, settings: CheckSettings
) -> list[Candidate]:
    """Those whose new probability, the geometric mean of the finder's and this network's, reaches the threshold."""
    checked = []
    model, model_scale = scan, 1.0
    for scale in sorted({candidate.scale for candidate in candidates}):
        model, model_scale = scale_model(model, scale / model_scale), scale
        own = [candidate for candidate in candidates if candidate.scale == scale]
        for start in range(0, len(own), CUBES_PER_BATCH):
            batch = own[start : start + CUBES_PER_BATCH]
            cubes = np.stack([_cube(model, np.divide(candidate.point_mm, scale), settings) for candidate in batch])
            for candidate, answer in zip(batch, answers(cubes, scale, predict), strict=True):
                checked.append(replace(candidate, probability=float(np.sqrt((candidate.probability or 0) * answer))))
    kept = [candidate for candidate in checked if (candidate.probability or 0) >= settings.threshold]
    return sorted(kept, key=lambda candidate: -(candidate.probability or 0))


def _cube(model: Scan, point_mm: np.ndarray, settings: CheckSettings) -> np.ndarray:
    centre, spacing_mm = model.grid.to_index(point_mm).round(3), model.grid.spacing_mm.round(4)
    reach = (settings.reach_mm + settings.slab_mm) / spacing_mm + 1
    box = box_around(centre - reach, centre + reach, model.hu.shape)
    slabs = to_slabs(model.hu[box], spacing_mm[0], settings.slab_mm, settings.window_hu)
    return cut_cube(slabs, centre - corner_of(box), settings.offsets_mm / spacing_mm)


def answers(cubes: np.ndarray, scale: float, predict: Predict) -> np.ndarray:
    """The mean over each cube and its mirror image, left for right."""
    both = np.concatenate([cubes, cubes[..., ::-1]])
    return predict(with_scale(both, np.full(len(both), scale))).reshape(2, -1).mean(axis=0)
