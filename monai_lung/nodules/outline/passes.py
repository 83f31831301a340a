"""Outline one nodule in 3D from a point inside it.

Each pass runs the network on slices outwards from the point until the nodule ends. The next pass centres on that
result and zooms to its size, so the outline hardly depends on the point. Passes can settle on a part of a mass or on a
leak, so unless the network is sure they start again from other fields, and the surest outline is taken.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from monai_lung.ct.boxes import box_around, corner_of
from monai_lung.ct.grid import Box
from monai_lung.ct.interpolation import sample
from monai_lung.ct.lungs.coarse import AERATED_BELOW_HU
from monai_lung.ct.scan import Scan
from monai_lung.ct.window import apply_window
from monai_lung.nodules.labels import TOUCHING, centre_and_width
from monai_lung.nodules.model import Predict
from monai_lung.nodules.outline.views import WIDER, OutlineSettings, assemble_view, shown_slices, view_offsets_mm

POINT_TOLERANCE_MM = 3.0  # a point may miss the outline by this much, or by one slice
FAINTEST_PEAK = 0.1
# On LIDC's training nodules a good outline's confidence rises by this much for each e-fold of its width.
CONFIDENCE_PER_LOG_WIDTH, CONFIDENCE_WIDTHS_MM = 0.04, (4.0, 20.0)
SURE = 0.74  # no other first field is tried for an outline of this sureness
UNSURE = 0.72  # below it, the user is told
CLOSEST = 0.5625  # the nearest start, as a share of the first field
WEAK = 0.69
WEAK_VOLUME_RATIOS = (1 / 12, 3)  # beyond them, a weak outline is a speck of the one before it, or a leak
POINT_WEIGHT = 0.2  # of the probability at the point, in choosing an outline: a wide view can prefer a neighbour
CLEAR_LUNG_BELOW_HU = -750
DEEP_MM = 4.0
RIM_MM = 2.5
LEAST_CONTRAST_HU = 45  # nearly all of LIDC's ground-glass nodules have over 100
# Of LIDC's training nodules the most buried has 0.2, and of the large ones 0.46. Much of the heart's rim is lung too.
LEAST_AERATED_RIM = 0.1
LEAST_AERATED_RIM_OF_MASS = 0.4
MASS_MM = 35.0
WIDEST_MASS_MM = 170.0
MOST_FRAMING_PASSES = 6
OUTGROWN = 1.25  # an outline that asks for a field this much wider was not seen whole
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

    @property
    def confidence(self) -> float:
        """The mean probability within the mask, or 0. A fragment and a leak score lower than the whole nodule."""
        return float(self.probability[self.mask].mean()) if self.mask.any() else 0.0

    @property
    def reaches_limit(self) -> bool:
        """Whether the mask touches the end of what was looked at, so that the nodule may go on."""
        return bool(self.mask.sum() > self.mask[1:-1, 1:-1, 1:-1].sum())

    def width_mm(self, spacing_mm: np.ndarray) -> float:
        return centre_and_width(self.voxels, spacing_mm)[1] if self.mask.any() else 0.0

    def sureness(self, spacing_mm: np.ndarray) -> float:
        """The confidence, less what comes of size alone: a small outline is mostly rim, where probabilities are low."""
        least_mm, most_mm = CONFIDENCE_WIDTHS_MM
        size = np.clip(self.width_mm(spacing_mm), least_mm, most_mm) / least_mm
        return self.confidence - CONFIDENCE_PER_LOG_WIDTH * float(np.log(size))

    def probability_at(self, voxel: np.ndarray) -> float:
        within = voxel - corner_of(self.box)
        return float(self.probability[tuple(within)]) if np.all((within >= 0) & (within < self.mask.shape)) else 0.0

    def emptied(self) -> "Outline":
        return Outline(self.box, np.zeros_like(self.mask), np.zeros_like(self.probability))


def outline_nodule(scan: Scan, point_mm: ArrayLike, predict: Predict, settings: OutlineSettings) -> Outline:
    point = scan.voxel_at(point_mm)
    # File formats keep spacings to different precision, and must give the same outline.
    spacing_mm = scan.grid.spacing_mm.round(4)

    def start(field_mm: float) -> Outline:
        return _settled(scan.hu, spacing_mm, point, field_mm, predict, settings)

    def merit(outline: Outline) -> float:
        return outline.sureness(spacing_mm) + POINT_WEIGHT * outline.probability_at(point)

    def improved(old: Outline, fields_mm: list[float]) -> Outline:
        least, most = np.multiply(WEAK_VOLUME_RATIOS, old.mask.sum()) if old.mask.any() else (0, np.inf)
        rivals = [
            new for new in map(start, fields_mm) if new.sureness(spacing_mm) >= WEAK or least <= new.mask.sum() <= most
        ]
        return max([old, *rivals], key=merit)

    first_mm, *others_mm = _first_fields_mm(scan.hu, spacing_mm, point, settings)
    best = start(first_mm)
    if best.sureness(spacing_mm) < SURE:
        best = improved(best, others_mm)
    # From very near a vessel looks like a nodule, and from very far the heart like a mass, so these only mend one.
    if best.mask.any() and best.sureness(spacing_mm) < SURE:
        zooms = (CLOSEST, WIDER**2) if best.width_mm(spacing_mm) > MASS_MM else (CLOSEST,)
        best = improved(best, [zoom * settings.first_field_mm for zoom in zooms])
    return best


def _settled(
    hu: np.ndarray,
    spacing_mm: np.ndarray,
    point: np.ndarray,
    field_mm: float,
    predict: Predict,
    settings: OutlineSettings,
) -> Outline:
    """Start with this field, and frame the outline anew until the frame stays. Empty if it is no nodule."""
    outline = _outline_once(hu, spacing_mm, point, field_mm, predict, settings, MIRRORS[:1])
    if not _borders_on_lung(hu, spacing_mm, outline):
        return outline.emptied()
    centre = point
    for _ in range(MOST_FRAMING_PASSES):
        new_centre, width_mm = centre_and_width(outline.voxels, spacing_mm)
        if width_mm > WIDEST_MASS_MM:
            return outline.emptied()  # it ran away through the heart or the liver
        new_field_mm = FIELD_STEP ** round(np.log(settings.field_mm(width_mm)) / np.log(FIELD_STEP))
        moved_mm = np.linalg.norm((new_centre - centre) * spacing_mm)
        settled = new_field_mm < 1.1 * field_mm and moved_mm < 0.1 * field_mm
        mirrors = MIRRORS if settled and settings.flips else MIRRORS[:1]
        again = _outline_once(hu, spacing_mm, new_centre, new_field_mm, predict, settings, mirrors)
        if not (_near(again.voxels, point, spacing_mm).any() and _borders_on_lung(hu, spacing_mm, again)):
            if width_mm > MASS_MM and new_field_mm > OUTGROWN * field_mm:
                return outline.emptied()  # from further off it is the diaphragm or the heart, cut square by the view
            break  # the pass wandered off to something else, or into the chest wall
        outline, centre, field_mm = again, new_centre, new_field_mm
        if settled:
            break
    else:
        if settings.field_mm(outline.width_mm(spacing_mm)) > OUTGROWN * field_mm:
            return outline.emptied()  # still growing
    is_clear = outline.probability[outline.mask].max() > settings.threshold
    return outline if is_clear and _stands_out(hu, spacing_mm, outline) else outline.emptied()


def _first_fields_mm(
    hu: np.ndarray, spacing_mm: np.ndarray, point: np.ndarray, settings: OutlineSettings
) -> list[float]:
    """The fields to start from, likeliest first.

    From close up the inside of a mass looks like chest wall, while a wide view tempts the network to outline too much.
    """
    close, wide = settings.first_field_mm, WIDER * settings.first_field_mm
    reach = DEEP_MM // spacing_mm
    around = hu[box_around(point - reach, point + reach, hu.shape)]
    if (around < AERATED_BELOW_HU).mean() < 0.02:
        return [wide, close]
    return [close, wide] if np.median(around) > CLEAR_LUNG_BELOW_HU else [close]


def _rim_hu(hu: np.ndarray, spacing_mm: np.ndarray, outline: Outline) -> np.ndarray:
    size = (1, *(2 * np.ceil(RIM_MM / spacing_mm[1:]).astype(int) + 1))
    return hu[outline.box][ndimage.maximum_filter(outline.mask, size) & ~outline.mask]


def _borders_on_lung(hu: np.ndarray, spacing_mm: np.ndarray, outline: Outline) -> bool:
    """False for an empty outline, and for one buried in the chest wall or the mediastinum."""
    rim = _rim_hu(hu, spacing_mm, outline)
    if not len(rim):
        return False
    is_mass = outline.width_mm(spacing_mm) > MASS_MM
    return bool((rim < AERATED_BELOW_HU).mean() >= (LEAST_AERATED_RIM_OF_MASS if is_mass else LEAST_AERATED_RIM))


def _stands_out(hu: np.ndarray, spacing_mm: np.ndarray, outline: Outline) -> bool:
    """False for a piece of clear lung. The network is told that a nodule is there, and can be too willing."""
    rim = _rim_hu(hu, spacing_mm, outline)
    contrast_hu = np.percentile(hu[outline.box][outline.mask], 75) - np.median(rim[rim < AERATED_BELOW_HU])
    return bool(contrast_hu >= LEAST_CONTRAST_HU)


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
    """The connected part nearest the point. A faint answer is cut lower, so that the next pass can centre on it."""
    faint = np.argwhere(probability > min(FAINTEST_PEAK, threshold))
    near = faint[_near(faint, point, spacing_mm)]
    if not len(near):
        return np.zeros(probability.shape, bool)
    values = probability[tuple(near.T)]
    threshold = min(threshold, 0.6 * values.max())
    parts, _ = ndimage.label(probability > threshold, TOUCHING)
    near = near[values > threshold]
    return parts == parts[tuple(near[np.linalg.norm((near - point) * spacing_mm, axis=1).argmin()])]
