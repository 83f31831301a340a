"""Random views of whole scans for the outlining network: made-up masses, and points with nothing at them.

Crops hold no large mass, and are too narrow to show that the heart, the aorta or the liver is none.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import bounding_box, box_around, corner_of
from monai_lung.ct.interpolation import sample
from monai_lung.nodules.labels import centre_and_width
from monai_lung.nodules.outline.views import WIDER, OutlineSettings, shown_slices, view_offsets_mm
from monai_lung.samples.outliner.cavities import with_cavities
from monai_lung.samples.outliner.nodules import TrainingNodule, finish_view, random_framing, random_warp

SURROUNDINGS_MM = np.array([10.0, 40.0, 40.0])
THINNEST_SLICE_MM = 2.0  # thinner slices are skipped, which keeps a chest small
PLACES = 200_000
COARSE = 4
TISSUE_HU = (-150, 400)
CLEAR_LUNG_BELOW_HU = -750
CLEARANCE_MM = 12.0

MASS_WIDTHS_MM = (15.0, 125.0)
LEAST_SHARE_IN_LUNG = 0.5
NOTHING_SHARE = 0.4
CLEAR_LUNG_SHARE_OF_NOTHING = 0.25
HOLLOW_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class TrainingChest:
    """A whole scan's lungs and their surroundings. The places are voxels well clear of any nodule."""

    hu: np.ndarray
    spacing_mm: np.ndarray
    lungs: np.ndarray
    places_in_lung: np.ndarray
    places_in_tissue: np.ndarray


def cut_chest(hu: np.ndarray, spacing_mm: np.ndarray, lungs: np.ndarray, marked: np.ndarray) -> TrainingChest:
    """`marked` is every voxel of any nodule."""
    box, reach = bounding_box(lungs > 0), SURROUNDINGS_MM / spacing_mm
    slices, *planes = box_around(corner_of(box) - reach, np.array([part.stop for part in box]) + reach, hu.shape)
    step = max(round(THINNEST_SLICE_MM / spacing_mm[0]), 1)
    region = (slice(slices.start, slices.stop, step), *planes)
    near_nodule = np.zeros(hu.shape, bool)
    for nodule in ndimage.find_objects(ndimage.label(marked)[0]):
        low, high = corner_of(nodule), np.array([part.stop for part in nodule])
        near_nodule[box_around(low - CLEARANCE_MM / spacing_mm, high + CLEARANCE_MM / spacing_mm, hu.shape)] = True
    hu, lungs = hu[region].copy(), lungs[region].astype(np.uint8)

    rng = np.random.default_rng(0)
    places = rng.integers(hu.shape, size=(PLACES, 3)).astype(np.int16)
    places = places[~near_nodule[region][tuple(places.T)]]
    at = tuple(places.T)
    in_lung = (lungs[at] > 0) & (hu[at] < CLEAR_LUNG_BELOW_HU)
    in_tissue = (lungs[at] == 0) & (hu[at] > TISSUE_HU[0]) & (hu[at] < TISSUE_HU[1])
    # The more lung lies around it, the better tissue passes for a mass: the diaphragm's dome most of all.
    size = np.ceil(2 * SURROUNDINGS_MM / (spacing_mm * (step, COARSE, COARSE))).astype(int)
    lung_share = ndimage.uniform_filter((lungs[:, ::COARSE, ::COARSE] > 0).astype(np.float32), size)
    in_tissue &= lung_share[tuple((places // (1, COARSE, COARSE)).T)] > 0.7 * np.sqrt(rng.random(len(places)))
    return TrainingChest(hu, spacing_mm * (step, 1, 1), lungs, places[in_lung], places[in_tissue])


def random_chest_view(
    chest: TrainingChest, nodule: TrainingNodule, settings: OutlineSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """What `random_view` gives. `nodule` lends a mass its shape."""
    mass = None if rng.random() < NOTHING_SHARE else _place_mass(chest, nodule, rng)
    return _nothing(chest, settings, rng) if mass is None else _mass_view(chest, mass, settings, rng)


def _nothing(
    chest: TrainingChest, settings: OutlineSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    in_lung = rng.random() < CLEAR_LUNG_SHARE_OF_NOTHING
    point = rng.choice(chest.places_in_lung if in_lung else chest.places_in_tissue).astype(int)
    field_mm = settings.first_field_mm * WIDER ** (rng.uniform(-0.6, 0.4) if in_lung else rng.uniform(0, 2.3))
    index = int(np.clip(point[0] + round(rng.normal(0, 0.08 * field_mm) / chest.spacing_mm[0]), 0, len(chest.hu) - 1))
    offsets_mm = view_offsets_mm(settings.view_px, field_mm)
    there = point[1:, None, None] + random_warp(offsets_mm, rng) / chest.spacing_mm[1:, None, None]
    hu = sample(chest.hu, there, shown_slices(index, point[0], chest.spacing_mm[0]))
    return finish_view(hu, offsets_mm, (index - point[0]) * chest.spacing_mm[0], settings, rng), np.zeros_like(hu[:1])


@dataclass(frozen=True, eq=False)
class _Mass:
    """A nodule, magnified about `place` in a chest, and cut off where the lung ends."""

    nodule: TrainingNodule
    place: np.ndarray
    zoom: np.ndarray  # the chest's voxels per voxel of the nodule
    voxels: np.ndarray  # some of its own


def _place_mass(chest: TrainingChest, nodule: TrainingNodule, rng: np.random.Generator) -> _Mass | None:
    width_mm = np.exp(rng.uniform(*np.log(MASS_WIDTHS_MM)))
    extent = np.ptp(nodule.voxels, axis=0) + 1
    zoom = width_mm / (extent * nodule.spacing_mm)[1:].max() * nodule.spacing_mm / chest.spacing_mm
    zoom[0] = width_mm * rng.uniform(0.55, 1.0) / chest.spacing_mm[0] / extent[0]
    offsets = (rng.choice(nodule.voxels, 300) + rng.uniform(-0.3, 0.3, (300, 3)) - nodule.centre) * zoom
    for place in rng.choice(chest.places_in_lung, 6).astype(int):
        voxels = np.clip((place + offsets).round().astype(int), 0, np.array(chest.hu.shape) - 1)
        in_lung = chest.lungs[tuple(voxels.T)] == chest.lungs[tuple(place)]
        if in_lung.mean() > LEAST_SHARE_IN_LUNG:
            return _Mass(nodule, place, zoom, voxels[in_lung])
    return None


def _mass_view(
    chest: TrainingChest, mass: _Mass, settings: OutlineSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    centre, width_mm = centre_and_width(mass.voxels, chest.spacing_mm)
    point, field_mm = random_framing(mass.voxels, centre, width_mm, chest.spacing_mm, settings, rng)
    point_slice, slice_mm = int(point[0]), chest.spacing_mm[0]
    index = int(np.clip(rng.integers(mass.voxels[:, 0].min() - 2, mass.voxels[:, 0].max() + 3), 0, len(chest.hu) - 1))
    shown = np.array(shown_slices(index, point_slice, slice_mm))
    offsets_mm = view_offsets_mm(settings.view_px, field_mm)
    there = point[1:, None, None] + random_warp(offsets_mm, rng) / chest.spacing_mm[1:, None, None]

    shape = _shape(mass, shown, there)
    ragged = ndimage.gaussian_filter(rng.standard_normal(shape.shape, np.float32), (0.7, 1, 1))
    shape += rng.uniform(0, 0.8) * ragged * (shape > 0.02)
    pixel_px = field_mm / settings.view_px / chest.spacing_mm[1]
    opacity = np.clip(0.5 + (shape - 0.5) * max(mass.zoom[1] / max(pixel_px, 1), 1) * rng.uniform(0.5, 1.2), 0, 1)
    opacity *= shape > 0.05

    rows, columns = np.clip(there.round().astype(int), 0, np.array(chest.hu.shape[1:])[:, None, None] - 1)
    in_lung = chest.lungs[shown[:, None, None], rows, columns] == chest.lungs[tuple(mass.place)]
    hu = sample(chest.hu, there, shown)
    # The pleura's blurred pixels are filled too, or a dark line would show where the mass ends.
    opacity *= in_lung | (ndimage.maximum_filter(in_lung, (1, 3, 3)) & (hu < TISSUE_HU[0]))
    grain = ndimage.gaussian_filter(rng.standard_normal(hu.shape, np.float32), (0, 0.8 / pixel_px, 0.8 / pixel_px))
    density = rng.uniform(-10, 60) + rng.uniform(4, 30) * grain / grain.std()
    hu = hu + opacity * np.where(hu < 100, density - hu, 0)
    inside = (opacity > 0.4) & in_lung
    if rng.random() < HOLLOW_SHARE:
        hu = with_cavities(hu, inside, offsets_mm, shown * slice_mm, width_mm * rng.uniform(0.3, 1), rng)
    return finish_view(hu, offsets_mm, (index - point_slice) * slice_mm, settings, rng), inside[:1].astype(np.float32)


def _shape(mass: _Mass, slices: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The nodule's target, in 0..1, at these slices and positions of the chest."""
    target, centre = mass.nodule.target, mass.nodule.centre
    heights = centre[0] + (slices - mass.place[0]) / mass.zoom[0]
    around = np.floor(heights).astype(int) + np.array([[0], [1]])
    shares = (1 - np.abs(around - heights)) * ((around >= 0) & (around < len(target)))
    positions = centre[1:, None, None] + (positions - mass.place[1:, None, None]) / mass.zoom[1:, None, None]
    planes = sample(target, positions, np.clip(around, 0, len(target) - 1).ravel())
    return (planes * shares.reshape(-1, 1, 1) / 255).reshape(2, len(slices), *planes.shape[1:]).sum(axis=0)
