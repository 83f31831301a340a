"""Random views of labelled nodules, for training the outlining network."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.grid import Box
from monai_lung.ct.window import apply_window
from monai_lung.nodules.labels import box_around, centre_and_width, corner_of
from monai_lung.nodules.views import (
    WIDER,
    OutlineSettings,
    assemble_view,
    random_turn,
    sample,
    shown_slices,
    view_offsets_mm,
)

SURROUNDINGS_MM = 45.0
BEYOND_END_MM = 3.0
LUNG_BELOW_HU = -600

# Shares of the views: around a first, rough point; around a point with no nodule; moved to other surroundings.
ROUGH_SHARE = 0.28
NOTHING_SHARE = 0.03
MOVED_SHARE = 0.14
BEYOND_END_SHARE_OF_MOVED = 0.65


@dataclass(frozen=True, eq=False)
class TrainingNodule:
    """One nodule with its surroundings."""

    hu: np.ndarray
    spacing_mm: np.ndarray
    target: np.ndarray  # 0..255: how surely a voxel is this nodule
    support: np.ndarray  # 0..255: the nodule with its blurred rim, for moving it
    voxels: np.ndarray
    centre: np.ndarray
    width_mm: float
    elsewhere: np.ndarray  # (row, column) places well clear of any nodule
    elsewhere_in_lung: np.ndarray


def cut_nodule(
    hu: np.ndarray, spacing_mm: np.ndarray, box: Box, mask: np.ndarray, marked: np.ndarray, votes: np.ndarray | None
) -> TrainingNodule:
    """Cut out the nodule that `mask` shows in `box`.

    `marked` is every voxel of any nodule. `votes`, the share of single outlines that hold a voxel, softens the target.
    """
    reach = np.maximum(np.array([BEYOND_END_MM, SURROUNDINGS_MM, SURROUNDINGS_MM]) / spacing_mm, 2)
    region = box_around(corner_of(box) - reach, corner_of(box) + mask.shape - 1 + reach, hu.shape)
    hu, voxels = hu[region].copy(), np.argwhere(mask) + corner_of(box) - corner_of(region)
    target = np.zeros(hu.shape, np.float32)
    target[tuple(voxels.T)] = 1
    if votes is not None:
        parts, _ = ndimage.label((votes[region] > 0) | (target > 0))
        target = (target + votes[region] * np.isin(parts, parts[target > 0])) / 2
    support = ndimage.uniform_filter(ndimage.maximum_filter((target > 0) * np.float32(255), (1, 5, 5)), (1, 3, 3))
    centre, width_mm = centre_and_width(voxels, spacing_mm)

    clearance_mm = ndimage.distance_transform_edt(~marked[region].any(axis=0), sampling=spacing_mm[1:])
    clear = np.zeros(hu.shape[1:], bool)
    clear[10:-10:2, 10:-10:2] = True
    clear &= clearance_mm > 8 + width_mm / 2
    in_lung = ndimage.uniform_filter((hu[centre[0]] < LUNG_BELOW_HU).astype(np.float32), 11) > 0.5
    places = [np.argwhere(where).astype(np.int16) for where in (clear, clear & in_lung)]
    target, support = (255 * target).round().astype(np.uint8), support.round().astype(np.uint8)
    return TrainingNodule(hu, spacing_mm, target, support, voxels.astype(np.int16), centre, width_mm, *places)


def random_view(
    nodule: TrainingNodule, settings: OutlineSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An augmented view (4, px, px) and its target (1, px, px)."""
    point, field_mm = _random_framing(nodule, settings, rng)
    point_slice, slice_mm = int(point[0]), nodule.spacing_mm[0]
    offsets_mm = view_offsets_mm(settings.view_px, field_mm)
    offsets_px = np.tensordot(random_turn(rng), offsets_mm, 1) / nodule.spacing_mm[1:, None, None]
    here = point[1:, None, None] + offsets_px
    index = int(rng.integers(len(nodule.hu)))

    kind = rng.random()
    if kind < NOTHING_SHARE and len(nodule.elsewhere):
        index = point_slice if rng.random() < 0.5 else index
        there = rng.choice(nodule.elsewhere)[:, None, None] + offsets_px
        hu = sample(nodule.hu[shown_slices(index, point_slice, slice_mm)], there)
        target = np.zeros_like(hu[:1])
    elif kind > 1 - MOVED_SHARE and len(nodule.elsewhere_in_lung) and len(nodule.hu) > 1:
        index, hu, target = _moved(nodule, index, point_slice, here, offsets_px, rng)
    else:
        hu = sample(nodule.hu[shown_slices(index, point_slice, slice_mm)], here)
        target = sample(nodule.target[[index]], here) / 255

    hu = (hu + 1000) * rng.uniform(0.93, 1.07) - 1000 + rng.normal(0, 15)
    if rng.random() < 0.15:
        hu += rng.normal(0, rng.uniform(10, 50), hu.shape)
    view = assemble_view(apply_window(hu, settings.window_hu), offsets_mm, (index - point_slice) * slice_mm)
    return view, target


def _random_framing(
    nodule: TrainingNodule, settings: OutlineSettings, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """A point and a field as the outlining passes meet them. Jitter keeps the field from telling the size."""
    field_mm = settings.field_mm(nodule.width_mm)
    if rng.random() < ROUGH_SHARE:
        point = rng.choice(nodule.voxels)
        first_mm = settings.first_field_mm
        field_mm = rng.choice((first_mm, WIDER * first_mm, field_mm), p=(0.5, 0.25, 0.25))
    else:
        wanted = nodule.centre + rng.normal(0, 0.4 + 0.06 * nodule.width_mm, 3) / nodule.spacing_mm
        point = nodule.voxels[(((nodule.voxels - wanted) * nodule.spacing_mm) ** 2).sum(axis=1).argmin()]
    return point + np.array([0, *rng.uniform(-0.7, 0.7, 2)]), field_mm * np.exp(rng.normal(0, 0.18))


def _moved(
    nodule: TrainingNodule,
    index: int,
    point_slice: int,
    here: np.ndarray,
    offsets_px: np.ndarray,
    rng: np.random.Generator,
) -> tuple[int, np.ndarray, np.ndarray]:
    """The nodule laid over other lung from its own crop, mostly seen from one slice past its end.

    Crops seldom hold such slices, and they teach the network to stop. The remaining views show the moved nodule
    itself, so that traces of the move do not come to mean "nothing here".
    """
    marked_slices = np.flatnonzero(nodule.target.any(axis=(1, 2)))
    first, last = marked_slices[0], marked_slices[-1]
    beyond_end = rng.random() < BEYOND_END_SHARE_OF_MOVED
    if beyond_end:
        index = int(rng.choice((first - 1, last + 1)))
    shown = np.array(shown_slices(index, point_slice, nodule.spacing_mm[0]))
    behind = np.clip(shown + np.clip(index, 0, len(nodule.hu) - 1) - index, 0, len(nodule.hu) - 1)

    # The brightest of a few places: a vessel that meets the nodule's end is the case worth learning.
    places = rng.choice(nodule.elsewhere_in_lung, rng.integers(1, 8))
    place = places[nodule.hu[behind[0], places[:, 0], places[:, 1]].argmax()]
    there = place[:, None, None] + offsets_px
    background = sample(nodule.hu[behind], there)
    source = np.clip(shown, first, last) if beyond_end else shown
    opacity = sample(nodule.support[source], here) / 255
    target = sample(nodule.target[source[:1]], here) / 255
    if beyond_end:
        opacity[0] *= rng.uniform(0, 0.5)
        target[:] = 0
    return index, background + opacity * np.maximum(sample(nodule.hu[source], here) - background, 0), target
