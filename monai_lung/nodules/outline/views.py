"""What the outlining network sees: one slice around a point, zoomed to the nodule's size.

A view's channels are the slice, its neighbour towards the point, the point's own slice, nearness to the point, and
the next slice outwards, which shows whether the nodule is about to end or runs on as a vessel.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_lung.ct.window import LUNG_WINDOW_HU

NEIGHBOUR_MM = 1.5
NEXT_SLICE_SHARE = 1 / 32  # of the field, where that is further
NEARNESS_MM = 10.0
WIDER = 2.25  # from one first field to the next
WIDEST_SCALE_MM = 72.0  # a wider view is shown as a scale model of this size, since few training nodules are larger


@dataclass(frozen=True)
class OutlineSettings:
    """How a network was trained to see nodules, and how its answer is read."""

    window_hu: tuple[float, float] = LUNG_WINDOW_HU
    view_px: int = 40
    first_field_mm: float = 32.0  # the view's side while the nodule's size is unknown
    field_margin_mm: float = 13.0
    field_per_width: float = 1.5
    sees_beyond: bool = False  # whether it is shown the next slice outwards
    threshold: float = 0.5
    flips: bool = True  # average the last pass over mirrored views
    # The 90% range of a single reader's volume over the outline's, at 10 mm. None for weights that are not calibrated.
    volume_interval: tuple[float, float] | None = None
    scorer: dict[str, Any] | None = None  # a `Scorer`'s fields, or None for the shipped one

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, got {self.threshold}.")
        ratios = self.volume_interval
        if ratios is not None and not (np.shape(ratios) == (2,) and 0 < ratios[0] <= ratios[1]):
            raise ValueError(f"volume_interval must be null or two rising ratios, such as [0.6, 1.4], got {ratios}.")

    def field_mm(self, width_mm: float) -> float:
        return self.field_margin_mm + self.field_per_width * width_mm


def view_offsets_mm(view_px: int, field_mm: float) -> np.ndarray:
    """Each pixel's (row, column) offset from the view's centre, shaped (2, view_px, view_px)."""
    steps = (np.arange(view_px) - (view_px - 1) / 2) * field_mm / view_px
    offsets_mm = np.empty((2, view_px, view_px))
    offsets_mm[0], offsets_mm[1] = steps[:, None], steps
    return offsets_mm


def random_turns(rng: np.random.Generator, count: int) -> np.ndarray:
    """2x2 rotations with a slight stretch, half of them mirrored."""
    angles = rng.uniform(0, 2 * np.pi, count)
    cos, sin = np.cos(angles), np.sin(angles)
    stretches = np.exp(rng.normal(0, 0.06, (2, count)))
    stretches[1, rng.random(count) < 0.5] *= -1
    return (np.array([[cos, -sin], [sin, cos]]) * stretches).transpose(2, 0, 1)


def shown_slices(index: int, point_slice: int, slice_mm: float, field_mm: float) -> np.ndarray:
    """The slices that a view shows. The last, the next one outwards, may lie beyond the image."""
    step = max(round(NEIGHBOUR_MM / slice_mm), 1)
    onwards = max(round(NEXT_SLICE_SHARE * field_mm / slice_mm), step) * (1 if index >= point_slice else -1)
    return np.array([index, index + min(max(point_slice - index, -step), step), point_slice, index + onwards])


def assemble_view(
    windowed: np.ndarray, offsets_mm: np.ndarray, height_mm: float, settings: OutlineSettings
) -> np.ndarray:
    """Join the windowed slices with each pixel's nearness to the point, which lies `height_mm` from the first."""
    distance_mm = np.sqrt((offsets_mm**2).sum(axis=0) + height_mm**2) * min(WIDEST_SCALE_MM / np.ptp(offsets_mm), 1)
    nearness = np.exp(-distance_mm / NEARNESS_MM)[None]
    return np.concatenate([windowed[:3], nearness, windowed[3 : 3 + settings.sees_beyond]], dtype=np.float32)
