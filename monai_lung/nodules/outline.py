"""Outline one nodule in 3D from a point inside it.

Each pass runs the network on slices outwards from the point until the nodule ends. The next pass centres on that
result and zooms to its size, so the outline hardly depends on where the point was, and a mass is followed to its edge.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from monai_lung.ct.grid import Box
from monai_lung.ct.scan import Scan
from monai_lung.ct.window import apply_window
from monai_lung.nodules.labels import TOUCHING, box_around, centre_and_width, corner_of
from monai_lung.nodules.model import Predict
from monai_lung.nodules.views import OutlineSettings, assemble_view, sample, shown_slices, view_offsets_mm

__all__ = ["Outline", "OutlineSettings", "outline_nodule"]

POINT_TOLERANCE_MM = 3.0  # a point may miss the outline by this much, or by one slice
FAINTEST_PEAK = 0.1
LARGEST_FIELD_MM = 320.0
MOST_FRAMING_PASSES = 6
FIELD_STEP = 2**0.125  # fields come in steps, so that a voxel more or less rarely changes the next pass
BATCH_MM = 4.0
MIRRORS = ((), (-1,), (-2,), (-2, -1))


@dataclass(frozen=True, eq=False)
class Outline:
    """A mask and the network's probabilities, within `box` of the scan. The mask is empty if nothing is there."""

    box: Box
    mask: np.ndarray
    probability: np.ndarray

    @property
    def voxels(self) -> np.ndarray:
        return np.argwhere(self.mask) + corner_of(self.box)


def outline_nodule(scan: Scan, point_mm: ArrayLike, predict: Predict, settings: OutlineSettings) -> Outline:
    point = scan.voxel_at(point_mm)
    # File formats keep spacings to different precision, and must give the same outline.
    spacing_mm = scan.grid.spacing_mm.round(4)
    centre, field_mm = point, settings.first_field_mm
    outline = _outline_once(scan.hu, spacing_mm, centre, field_mm, predict, settings, MIRRORS[:1])
    if not outline.mask.any():
        return outline

    for _ in range(MOST_FRAMING_PASSES):
        new_centre, width_mm = centre_and_width(outline.voxels, spacing_mm)
        new_field_mm = min(settings.field_mm(width_mm), LARGEST_FIELD_MM)
        new_field_mm = FIELD_STEP ** round(np.log(new_field_mm) / np.log(FIELD_STEP))
        moved_mm = np.linalg.norm((new_centre - centre) * spacing_mm)
        settled = new_field_mm < 1.1 * field_mm and moved_mm < 0.1 * field_mm
        centre, field_mm = new_centre, new_field_mm
        mirrors = MIRRORS if settled and settings.flips else MIRRORS[:1]
        again = _outline_once(scan.hu, spacing_mm, centre, field_mm, predict, settings, mirrors)
        if not _near(again.voxels, point, spacing_mm).any():
            break  # the pass wandered off to something that the user did not point at
        outline = again
        if settled:
            break
    return outline


def _outline_once(
    hu: np.ndarray,
    spacing_mm: np.ndarray,
    centre: np.ndarray,
    field_mm: float,
    predict: Predict,
    settings: OutlineSettings,
    mirrors: tuple[tuple[int, ...], ...],
) -> Outline:
    reach = field_mm / 2 / spacing_mm
    box = box_around(centre - reach, centre + reach, hu.shape)
    hu, centre = hu[box], centre - corner_of(box)
    offsets_mm = view_offsets_mm(settings.view_px, field_mm)
    pixel_mm = spacing_mm[1:, None, None]
    planes = apply_window(sample(hu, centre[1:, None, None] + offsets_mm / pixel_mm), settings.window_hu)
    voxels_in_view = (np.indices(hu.shape[1:]) - centre[1:, None, None]) * pixel_mm * settings.view_px / field_mm
    voxels_in_view += (settings.view_px - 1) / 2

    probability = np.zeros(hu.shape, np.float32)
    step = max(round(max(BATCH_MM, field_mm / 10) / spacing_mm[0]), 1)
    todo = list(range(max(centre[0] - step, 0), min(centre[0] + step + 1, len(hu))))
    low, high = todo[0], todo[-1]
    while todo:
        views = np.stack(
            [
                assemble_view(
                    planes[shown_slices(index, centre[0], spacing_mm[0])],
                    offsets_mm,
                    (index - centre[0]) * spacing_mm[0],
                )
                for index in todo
            ]
        )
        answers = [np.flip(predict(np.ascontiguousarray(np.flip(views, axes))), axes) for axes in mirrors]
        probability[todo] = sample(np.mean(answers, axis=0), voxels_in_view)
        mask = _part_at(probability, centre, spacing_mm, settings.threshold)
        todo = list(range(max(low - step, 0), low)) if mask[low].any() else []
        todo += range(high + 1, min(high + step + 1, len(hu))) if mask[high].any() else []
        low, high = min([low, *todo]), max([high, *todo])
    return Outline(box, mask, probability)


def _near(voxels: np.ndarray, point: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    return np.linalg.norm((voxels - point) / np.maximum(POINT_TOLERANCE_MM / spacing_mm, 1.2), axis=-1) <= 1


def _part_at(probability: np.ndarray, point: np.ndarray, spacing_mm: np.ndarray, threshold: float) -> np.ndarray:
    """The connected part nearest the point. A faint nodule is cut at half its peak, not lost."""
    faint = np.argwhere(probability > min(FAINTEST_PEAK, threshold))
    near = faint[_near(faint, point, spacing_mm)]
    if not len(near):
        return np.zeros(probability.shape, bool)
    values = probability[tuple(near.T)]
    threshold = min(threshold, 0.6 * values.max())
    parts, _ = ndimage.label(probability > threshold, TOUCHING)
    near = near[values > threshold]
    return parts == parts[tuple(near[np.linalg.norm((near - point) * spacing_mm, axis=1).argmin()])]
