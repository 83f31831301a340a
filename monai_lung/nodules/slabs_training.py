"""Random patches for training the finding network: nodules, pasted nodules, lung, and the network's own mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.grid import Box
from monai_lung.errors import InputError
from monai_lung.nodules.find import near_lung, search
from monai_lung.nodules.labels import box_around, corner_of
from monai_lung.nodules.model import Predict
from monai_lung.nodules.peaks import peaks
from monai_lung.nodules.scanners import Look
from monai_lung.nodules.slabs import FindSettings, channels_at, to_slabs
from monai_lung.nodules.views import random_turn, sample, view_offsets_mm

SMALL_AREA_MM2 = 20.0
AERATED_BELOW = 90  # of 255, about -500 HU
PLACES_PER_MM3 = 0.01
FAINTEST_MISTAKE = 0.2
MINED_DEPTH_MM = 60.0

NODULE_SHARE = 0.2
PASTED_SHARE = 0.14
MISTAKE_SHARE = 0.4
SCAN_SHARE = 0.5  # of backgrounds, where there are both whole scans and crops
CUT_SHORT_SHARE = 0.1
THICKER_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class FinderVolume:
    """A crop or a whole scan, ready to draw patches from."""

    slabs: np.ndarray
    spacing_mm: np.ndarray
    weights: np.ndarray  # (2, slice, row, column), 0..255: a voxel's worth as nodule, and as background
    nodules: list[np.ndarray]  # each nodule's centres in its main slices
    places: np.ndarray  # voxels of aerated lung that are known to be background
    lungs: np.ndarray | None  # a whole scan has them


def prepare_volume(
    hu: np.ndarray,
    spacing_mm: np.ndarray,
    nodules: Sequence[tuple[Box, np.ndarray]],
    marked: np.ndarray,
    all_labelled: bool,
    lungs: np.ndarray | None,
    settings: FindSettings,
) -> FinderVolume:
    """`marked` is every voxel that anyone outlined. The rest is background only if `all_labelled`."""
    slabs = to_slabs(hu, spacing_mm[0], settings)
    weights = np.zeros((2, *hu.shape), np.uint8)
    centres = []
    for box, mask in nodules:
        areas_mm2 = mask.sum(axis=(1, 2)) * spacing_mm[1] * spacing_mm[2]
        # Small nodules are the hard ones, and end slices too faint to insist on.
        worth = areas_mm2 / areas_mm2.max() * min(np.sqrt(SMALL_AREA_MM2 / areas_mm2.max()), 1)
        weights[0][box] = np.maximum(weights[0][box], mask * 255 * worth[:, None, None])
        main = np.flatnonzero(areas_mm2 >= 0.5 * areas_mm2.max())
        centres.append(np.array([(index, *ndimage.center_of_mass(mask[index])) for index in main]) + corner_of(box))
    if all_labelled:
        blur = 2 * max(round(settings.slab_mm / spacing_mm[0]), 1) + 1
        weights[1] = ~ndimage.maximum_filter(marked, (blur, 5, 5)) * np.uint8(255)

    rng = np.random.default_rng(0)
    places = rng.integers(hu.shape, size=(int(hu.size * spacing_mm.prod() * PLACES_PER_MM3) + 10, 3))
    at = tuple(places.T)
    usable = (weights[1][at] > 0) & (slabs[at] < AERATED_BELOW) & (True if lungs is None else lungs[at] > 0)
    return FinderVolume(slabs, spacing_mm, weights, centres, places[usable].astype(np.int16), lungs)


Place = tuple[FinderVolume, np.ndarray]


class PatchSampler:
    """Draws (patch, weights). Whole scans and crops pass through the same interpolation and noise."""

    def __init__(self, volumes: Sequence[FinderVolume], settings: FindSettings, patch_px: int) -> None:
        self.settings = settings
        self.offsets_mm = view_offsets_mm(patch_px, patch_px * settings.pixel_mm)
        self.reach_mm = patch_px * settings.pixel_mm / 2
        self.nodules = [(volume, centres) for volume in volumes for centres in volume.nodules]
        backgrounds = [volume for volume in volumes if len(volume.places)]
        if not self.nodules or not backgrounds:
            raise InputError(
                "The finder needs nodules, and lung that is known to hold none. If every nodule in the images is "
                'labelled, prepare the data set saying so, or give its items "all_nodules_labelled": true.'
            )
        self.scans = [volume for volume in backgrounds if volume.lungs is not None]
        self.crops = [volume for volume in backgrounds if volume.lungs is None]
        heights_mm = np.array([len(crop.slabs) * crop.spacing_mm[0] for crop in self.crops])
        self.crop_odds = np.cumsum(np.minimum(heights_mm, 20) ** 2)  # tall crops have real neighbours
        self.mistakes: list[tuple[list[Place], np.ndarray]] = []

    def mine(self, predict: Predict, rng: np.random.Generator, area_mm2: float) -> None:
        """Search about `area_mm2` of slices, and keep where the network sees a nodule in known background."""
        self.mistakes = []
        groups = [group for group in (self.scans, self.crops) if group]
        for group in groups:
            places, scores, searched_mm2 = [], [], 0.0
            for number in rng.permutation(len(group)):
                volume = group[number]
                # A stretch of each scan, so that one round sees several.
                depth = round(MINED_DEPTH_MM / volume.spacing_mm[0])
                start = int(np.clip(rng.integers(len(volume.slabs)) - depth // 2, 0, max(len(volume.slabs) - depth, 0)))
                part = slice(start, start + depth)
                lungs = None if volume.lungs is None else volume.lungs[part]
                probability, steps = search(
                    volume.slabs[part],
                    volume.spacing_mm,
                    lungs,
                    _through(Look.random(rng), predict, rng),
                    self.settings,
                )
                for peak in peaks(probability, steps * volume.spacing_mm, FAINTEST_MISTAKE):
                    voxel = (peak.centre * steps).round().astype(int) + np.array([start, 0, 0])
                    searched = volume.lungs is None or near_lung(volume.lungs, voxel, volume.spacing_mm)
                    if searched and volume.weights[1][tuple(voxel)]:
                        places.append((volume, voxel))
                        scores.append(peak.probability)
                searched_mm2 += np.count_nonzero(probability) * self.settings.pixel_mm**2
                if searched_mm2 > area_mm2 / len(groups):
                    break
            if places:
                self.mistakes.append((places, np.cumsum(np.array(scores) ** 3)))

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        kind = rng.random()
        shift_mm = rng.uniform(-0.55, 0.55, 2) * self.reach_mm
        if kind < NODULE_SHARE:
            patch, weights = self._cut(*self._nodule(rng), shift_mm, rng)
        elif kind < NODULE_SHARE + PASTED_SHARE:
            patch, weights = self._pasted(shift_mm, rng)
        elif kind > 1 - MISTAKE_SHARE and self.mistakes:
            places, odds = self.mistakes[rng.integers(len(self.mistakes))]
            patch, weights = self._cut(*places[_pick(odds, rng)], shift_mm, rng)
        else:
            patch, weights = self._cut(*self._background(rng), shift_mm, rng)
        return self._augmented(patch, rng), weights

    def _nodule(self, rng: np.random.Generator) -> Place:
        volume, centres = self.nodules[rng.integers(len(self.nodules))]
        return volume, rng.choice(centres)

    def _background(self, rng: np.random.Generator) -> Place:
        if self.scans and (not self.crops or rng.random() < SCAN_SHARE):
            volume = self.scans[rng.integers(len(self.scans))]
        else:
            volume = self.crops[_pick(self.crop_odds, rng)]
        return volume, rng.choice(volume.places)

    def _frame(
        self, volume: FinderVolume, voxel: np.ndarray, shift_mm: np.ndarray, rng: np.random.Generator
    ) -> tuple[Box, np.ndarray]:
        """A random turn and zoom about a voxel: the rows and columns that it needs, and its positions in them."""
        turn = random_turn(rng) * np.exp(rng.normal(0, 0.08))
        offsets_px = (
            np.tensordot(turn, self.offsets_mm - shift_mm[:, None, None], 1) / volume.spacing_mm[1:, None, None]
        )
        positions = voxel[1:, None, None] + offsets_px
        box = box_around(positions.min(axis=(1, 2)), positions.max(axis=(1, 2)), volume.slabs.shape[1:])
        return box, positions - corner_of(box)[:, None, None]

    def _shown(self, volume: FinderVolume, index: int, rng: np.random.Generator) -> np.ndarray:
        """The channels' slices, either way up, and spread as other slice spacings would spread them."""
        return index + self.settings.channel_offsets(volume.spacing_mm[0] / rng.uniform(0.85, 1.25)) * rng.choice(
            (-1, 1)
        )

    def _cut(
        self, volume: FinderVolume, voxel: np.ndarray, shift_mm: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        box, positions = self._frame(volume, voxel, shift_mm, rng)
        index = int(voxel[0])
        indices, slabs = self._shown(volume, index, rng), volume.slabs[:, *box]
        planes = channels_at(slabs, indices)
        if volume.spacing_mm[0] < self.settings.slab_mm and rng.random() < THICKER_SHARE:
            beside = slabs[np.clip(indices + rng.choice((-1, 1)), 0, len(slabs) - 1)]
            planes = (planes // 2 + beside // 2 + (planes & 1)) * planes.any(axis=(1, 2), keepdims=True)
        planes = sample(np.concatenate([planes, volume.weights[:, index][:, *box]]), positions) / 255
        return planes[:-2], planes[-2:]

    def _pasted(self, shift_mm: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A real nodule in other lung, whose slices go on where the nodule's crop has ended."""
        patch, weights = self._cut(*self._background(rng), shift_mm, rng)
        volume, voxel = self._nodule(rng)
        box, positions = self._frame(volume, voxel, shift_mm, rng)
        indices = self._shown(volume, int(voxel[0]), rng)
        present = np.clip(indices, 0, len(volume.slabs) - 1)
        worth = volume.weights[0][present, *box]
        support = sample(worth > 0, positions)
        # Slices just past the outline still hold the nodule's blur.
        support = np.where(support.any(axis=(1, 2), keepdims=True), support, support[:1])
        support = ndimage.uniform_filter(ndimage.maximum_filter(support, (1, 3, 3)), (1, 3, 3))
        beyond_mm = np.abs(indices - present) * volume.spacing_mm[0]
        opacity = (
            support * np.exp(-beyond_mm / rng.uniform(0.7, 2.5))[:, None, None] * patch.any(axis=(1, 2), keepdims=True)
        )
        nodule, worth = sample(volume.slabs[present, *box], positions) / 255, sample(worth[:1], positions)[0] / 255
        if np.average(patch[0] < AERATED_BELOW / 255, weights=worth + 1e-9) < 0.75:
            return patch, weights  # it would be buried in the chest wall or a vessel
        weights = np.stack([np.maximum(weights[0], worth), weights[1] * (1 - support[0])])
        return patch + opacity * np.maximum(nodule - patch, 0), weights

    def _augmented(self, patch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < CUT_SHORT_SHARE:  # so that missing neighbours are no sign of a nodule
            for side in (1, 2):
                patch[side + 2 * rng.integers(len(patch) // 2 + 1) :: 2] = 0
        return Look.random(rng)(patch, rng)


def _through(look: Look, predict: Predict, rng: np.random.Generator) -> Predict:
    return lambda slabs: predict(look(slabs, rng))


def _pick(cumulative_odds: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_odds, rng.random() * cumulative_odds[-1]))
