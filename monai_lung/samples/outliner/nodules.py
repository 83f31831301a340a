"""Random views of labelled nodules, for training the outlining network."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import box_around, corner_of
from monai_lung.ct.grid import Box
from monai_lung.ct.interpolation import Sampler, sample
from monai_lung.ct.window import apply_window
from monai_lung.nodules.labels import centre_and_width
from monai_lung.nodules.outline.views import (
    WIDER,
    OutlineSettings,
    assemble_view,
    random_turns,
    shown_slices,
    view_offsets_mm,
)
from monai_lung.samples.outliner.cavities import with_cavities

SURROUNDINGS_MM = 45.0
BEYOND_END_MM = 3.0
LUNG_BELOW_HU = -600

# Shares of the views: around a first, rough point; around a point with no nodule; moved to other surroundings.
ROUGH_SHARE = 0.28
ROUGH_SHARE_OF_LARGE = 0.4
NOTHING_SHARE = 0.03
MOVED_SHARE = 0.14
BEYOND_END_SHARE_OF_MOVED = 0.65
# Large nodules are few, so these shares of their views show them larger still, and with cavities.
LARGE_MM = 12.0
MAGNIFIED_SHARE = 0.25
HOLLOW_SHARE = 0.15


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
    if nodule.width_mm > LARGE_MM and rng.random() < MAGNIFIED_SHARE:
        zoom = rng.uniform(1, 1.8)
        nodule = replace(nodule, spacing_mm=nodule.spacing_mm * zoom, width_mm=nodule.width_mm * zoom)
    point, field_mm = random_framing(nodule.voxels, nodule.centre, nodule.width_mm, nodule.spacing_mm, settings, rng)
    point_slice, slice_mm = int(point[0]), nodule.spacing_mm[0]
    offsets_mm = view_offsets_mm(settings.view_px, field_mm)
    offsets_px = random_warp(offsets_mm, rng) / nodule.spacing_mm[1:, None, None]
    here = Sampler((point[1:, None, None] + offsets_px).astype(np.float32), nodule.hu.shape[1:])
    index = int(rng.integers(len(nodule.hu)))

    kind = rng.random()
    if kind < NOTHING_SHARE and len(nodule.elsewhere):
        index = point_slice if rng.random() < 0.5 else index
        there = rng.choice(nodule.elsewhere)[:, None, None] + offsets_px
        hu = sample(nodule.hu, there, shown_slices(index, point_slice, slice_mm))
        target = np.zeros_like(hu[:1])
    elif kind > 1 - MOVED_SHARE and len(nodule.elsewhere_in_lung) and len(nodule.hu) > 1:
        index, hu, target = _moved(nodule, index, point_slice, here, offsets_px, rng)
    else:
        shown = np.array(shown_slices(index, point_slice, slice_mm))
        hu, targets = here(nodule.hu, shown), here(nodule.target, shown) / 255
        if nodule.width_mm > LARGE_MM and rng.random() < HOLLOW_SHARE:
            hu = with_cavities(hu, targets > 0.6, offsets_mm, shown * slice_mm, nodule.width_mm, rng)
        target = targets[:1]
    return finish_view(hu, offsets_mm, (index - point_slice) * slice_mm, settings, rng), target


def finish_view(
    hu: np.ndarray, offsets_mm: np.ndarray, height_mm: float, settings: OutlineSettings, rng: np.random.Generator
) -> np.ndarray:
    """A view of these three planes, as another scanner might give them."""
    hu = (hu + 1000) * rng.uniform(0.93, 1.07) - 1000 + rng.normal(0, 15)
    if rng.random() < 0.15:
        hu += rng.normal(0, rng.uniform(10, 50), hu.shape)
    return assemble_view(apply_window(hu, settings.window_hu), offsets_mm, height_mm)


def random_warp(offsets_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The offsets turned, mirrored, stretched and slightly bent. The centre stays."""
    rows, columns = flat = offsets_mm.reshape(2, -1)
    bends = np.array([rows * rows, rows * columns, columns * columns]) / (rows[-1] - rows[0])
    return (random_turns(rng, 1)[0] @ flat + rng.normal(0, 0.15, (2, 3)) @ bends).reshape(offsets_mm.shape)


def random_framing(
    voxels: np.ndarray,
    centre: np.ndarray,
    width_mm: float,
    spacing_mm: np.ndarray,
    settings: OutlineSettings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """A point and a field as the outlining passes meet them. Jitter keeps the field from telling the size."""
    field_mm = settings.field_mm(width_mm)
    if rng.random() < (ROUGH_SHARE_OF_LARGE if width_mm > 2 * LARGE_MM else ROUGH_SHARE):
        point = rng.choice(voxels)
        first_mm = settings.first_field_mm
        # A pass that found only a part frames that part, and has to see that the nodule goes on.
        part_mm = settings.field_mm(width_mm * rng.uniform(0.2, 1))
        field_mm = (first_mm, first_mm, WIDER * first_mm, part_mm, field_mm)[rng.integers(5)]
    else:
        wanted = centre + rng.normal(0, 0.4 + 0.06 * width_mm, 3) / spacing_mm
        point = voxels[(((voxels - wanted) ** 2) @ spacing_mm**2).argmin()]
    return point + np.array([0, *rng.uniform(-0.7, 0.7, 2)]), field_mm * np.exp(rng.normal(0, 0.18))


def _moved(
    nodule: TrainingNodule,
    index: int,
    point_slice: int,
    here: Sampler,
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
    background = sample(nodule.hu, there, behind)
    source = np.clip(shown, first, last) if beyond_end else shown
    opacity = here(nodule.support, source) / 255
    target = here(nodule.target, source[:1]) / 255
    if beyond_end:
        opacity[0] *= rng.uniform(0, 0.5)
        target[:] = 0
    return index, background + opacity * np.maximum(here(nodule.hu, source) - background, 0), target
