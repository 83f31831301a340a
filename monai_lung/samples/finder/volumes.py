"""A labelled crop or whole scan, as the finder's training patches are cut from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import box_around, corner_of
from monai_lung.ct.grid import Box
from monai_lung.ct.resample import resample
from monai_lung.ct.scan import Scan
from monai_lung.ct.slabs import enlarged, to_slabs
from monai_lung.nodules.find import FindSettings, scale_models, search_box, searched_region
from monai_lung.samples.finder.mediastinum import vary_mediastinum
from monai_lung.samples.masses import add_mass, random_mass, random_width_mm

# The diameters that a scale is to find, in its model's millimetres. Others count as neither nodule nor background.
SIZES_IN_MODEL_MM = (6.0, 32.0)
MADE_UP_SIZES_IN_MODEL_MM = (8.0, 25.0)
MASSES_TRIED = 6  # in each copy of a chest
SMALL_AREA_MM2 = 20.0
AERATED_BELOW = 90  # of 255, about -500 HU
PLACES_PER_MM3 = 0.01


@dataclass(frozen=True, eq=False)
class FinderVolume:
    """A crop or a whole scan, ready to draw patches from."""

    slabs: np.ndarray
    spacing_mm: np.ndarray
    weights: np.ndarray  # (2, slice, row, column), 0..255: a voxel's worth as nodule, and as background
    nodules: list[np.ndarray]  # each nodule's centres in its main slices
    places: np.ndarray  # voxels of aerated lung that are known to be background
    lungs: np.ndarray | None  # what a search covers of a whole scan
    scale: float
    rejected: np.ndarray  # a voxel in each finding that a reviewer rejected


def volumes_of(
    scan: Scan,
    lungs: np.ndarray | None,
    nodules: Sequence[tuple[Box, np.ndarray]],
    marked: np.ndarray,
    all_labelled: bool,
    settings: FindSettings,
    copies: int = 0,
    rejected: np.ndarray | None = None,
) -> Iterator[FinderVolume]:
    """An image at each scale. The models of a whole scan come in `copies`, each with other made-up masses.

    `marked` is every voxel that anyone outlined. The rest is background only if `all_labelled`, or where `rejected`
    numbers a false finding.
    """
    labels = np.zeros(scan.hu.shape, np.uint16)
    for value, (box, mask) in enumerate(nodules, 1):
        labels[box][mask] = value
    diameters_mm = [np.cbrt(6 / np.pi * mask.sum() * scan.grid.voxel_mm3) for _, mask in nodules]
    rng = np.random.default_rng(scan.hu.shape)
    for scale, model, model_lungs in scale_models(scan, lungs, settings):
        spacing_mm, region = model.grid.spacing_mm.round(4), searched_region(model_lungs, model.grid, scale)
        box = search_box(model.grid, region)
        part = enlarged(model.grid.crop(box), scale)
        own, known = (resample(each, scan.grid, part, nearest=True) for each in (labels, marked))
        false = None if rejected is None else resample(rejected, scan.grid, part, nearest=True)
        least_mm = 0 if scale == min(settings.scales) else scale * SIZES_IN_MODEL_MM[0]
        most_mm = np.inf if scale == max(settings.scales) else scale * SIZES_IN_MODEL_MM[1]
        sought = [
            (where, own[where] == value)
            for value, where in enumerate(ndimage.find_objects(own), 1)
            if where and least_mm <= diameters_mm[value - 1] <= most_mm
        ]
        region = None if region is None else region[box].copy()
        makes_up = model_lungs is not None and scale > 1 and all_labelled and copies > 0
        for _ in range(copies if makes_up else 1):
            hu, taken, made_up = model.hu[box], known, []
            if model_lungs is not None and makes_up:
                hu, taken = hu.copy(), taken.copy()
                vary_mediastinum(hu, model_lungs[box], taken, scale * spacing_mm, rng)
                made_up = list(_add_masses(hu, model_lungs[box], taken, spacing_mm, scale, rng))
            yield prepare_volume(
                hu, spacing_mm, [*sought, *made_up], taken, all_labelled, region, settings, scale, false
            )


def _add_masses(
    hu: np.ndarray,
    lungs: np.ndarray,
    marked: np.ndarray,
    spacing_mm: np.ndarray,
    scale: float,
    rng: np.random.Generator,
) -> Iterator[tuple[Box, np.ndarray]]:
    """Lay masses into `hu` and `marked`, clear of each other and of real nodules."""
    places = np.argwhere(lungs)
    for _ in range(MASSES_TRIED if len(places) else 0):
        width_mm = scale * random_width_mm(rng, MADE_UP_SIZES_IN_MODEL_MM)
        if placed := random_mass(lungs, places, scale * spacing_mm, width_mm, rng):
            mass, voxels = placed
            if not marked[box_around(voxels.min(axis=0) - 3, voxels.max(axis=0) + 3, hu.shape)].any():
                box, inside = add_mass(hu, lungs, scale * spacing_mm, mass, rng)
                marked[box] |= inside
                yield box, inside


def prepare_volume(
    hu: np.ndarray,
    spacing_mm: np.ndarray,
    nodules: Sequence[tuple[Box, np.ndarray]],
    marked: np.ndarray,
    all_labelled: bool,
    lungs: np.ndarray | None,
    settings: FindSettings,
    scale: float = 1.0,
    rejected: np.ndarray | None = None,
) -> FinderVolume:
    slabs = to_slabs(hu, spacing_mm[0], settings.slab_mm, settings.window_hu)
    weights = np.zeros((2, *hu.shape), np.uint8)
    centres = []
    for box, mask in nodules:
        areas_mm2 = mask.sum(axis=(1, 2)) * spacing_mm[1] * spacing_mm[2]
        # Small nodules are the hard ones, and end slices too faint to insist on.
        worth = areas_mm2 / areas_mm2.max() * min(np.sqrt(SMALL_AREA_MM2 / areas_mm2.max()), 1)
        weights[0][box] = np.maximum(weights[0][box], mask * 255 * worth[:, None, None])
        main = np.flatnonzero(areas_mm2 >= 0.5 * areas_mm2.max())
        centres.append(np.array([(index, *ndimage.center_of_mass(mask[index])) for index in main]) + corner_of(box))
    if all_labelled or rejected is not None:
        blur = 2 * max(round(settings.slab_mm / spacing_mm[0]), 1) + 1
        clear = ~ndimage.maximum_filter(marked, (blur, 5, 5))
        weights[1] = (clear if all_labelled or rejected is None else clear & (rejected > 0)) * np.uint8(255)
    false = np.empty((0, 3), int) if rejected is None else _middles(rejected * (weights[1] > 0))

    rng = np.random.default_rng(0)
    places = rng.integers(hu.shape, size=(int(hu.size * spacing_mm.prod() * PLACES_PER_MM3) + 10, 3))
    at = tuple(places.T)
    usable = (
        all_labelled & (weights[1][at] > 0) & (slabs[at] < AERATED_BELOW) & (True if lungs is None else lungs[at] > 0)
    )
    return FinderVolume(slabs, spacing_mm, weights, centres, places[usable].astype(np.int16), lungs, scale, false)


def _middles(labels: np.ndarray) -> np.ndarray:
    """Each value's voxel that is nearest to its centre."""
    parts = map(np.column_stack, ndimage.value_indices(labels, ignore_value=0).values())
    return np.array([each[((each - each.mean(axis=0)) ** 2).sum(axis=1).argmin()] for each in parts], int).reshape(
        -1, 3
    )
