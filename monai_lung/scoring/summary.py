"""From one row per nodule to the figures that are reported."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from monai_lung.scoring.bootstrap import estimate

Rows = list[dict[str, Any]]

MEANS = ("iou", "mean_iou", "accuracy", "precision", "sensitivity", "specificity", "auc", "hd95_mm")
VOLUME_ERRORS = ("volume_error_percent", "absolute_volume_error_percent")
READER_MEANS = ("reader_to_reader_dice", "model_to_reader_dice", "left_out_reader_dice", "left_out_model_dice")
# The column, the groups' upper limits, and their names. A value on a limit belongs to the group below it.
BREAKDOWNS = {
    "size": ("reference_diameter_mm", (6, 10, 20), ("up to 6 mm", "6 to 10 mm", "10 to 20 mm", "over 20 mm")),
    "texture": ("texture", (7 / 3, 11 / 3), ("ground glass", "part solid", "solid")),
    "slice_thickness": ("slice_spacing_mm", (1.5, 2.5), ("up to 1.5 mm", "1.5 to 2.5 mm", "over 2.5 mm")),
}
LIMITS_OF_AGREEMENT_SD = {"bias": 0.0, "lower_limit": -1.96, "upper_limit": 1.96}


def summarise(rows: Rows) -> dict[str, dict[str, Any]]:
    """Each figure by name, with its value, interval and sample size. A figure that no row supports is left out."""
    hit, extra, missed = (_column(rows, key) for key in ("true_positives", "false_positives", "false_negatives"))
    slices = _column(rows, "labelled_slices")
    summary = {
        "dice": _mean(rows, "dice"),
        "slice_dice": _ratio(rows, _column(rows, "slice_dice") * slices, slices),
        "pooled_dice": _ratio(rows, 2 * hit, 2 * hit + extra + missed),
        "empty_share": _ratio(rows, hit + extra == 0, np.ones(len(rows))),
    }
    for key in (*MEANS, *VOLUME_ERRORS, *READER_MEANS):
        if known := _having(rows, key):
            summary[key] = _mean(known, key)
    for name, key in (("consensus", "reference_volume_mm3"), ("readers", "readers_mean_volume_mm3")):
        if known := _having(rows, key):
            summary |= {f"volume_against_{name}/{part}": figure for part, figure in _agreement(known, key)}
    for breakdown in BREAKDOWNS:
        summary |= {f"dice_by_{breakdown}/{name}": _mean(group, "dice") for name, group in groups_by(breakdown, rows)}
    if read := _having(rows, "reader_volumes"):
        summary["volume_interval_coverage"] = _coverage(read)
        summary |= {f"volume_interval_coverage_by_size/{name}": _coverage(of) for name, of in groups_by("size", read)}
    return summary


def groups_by(breakdown: str, rows: Rows) -> Iterator[tuple[str, Rows]]:
    key, limits, names = BREAKDOWNS[breakdown]
    for place, name in enumerate(names):
        if group := [row for row in _having(rows, key) if np.searchsorted(limits, row[key]) == place]:
            yield name, group


def _coverage(rows: Rows) -> dict[str, Any]:
    return _ratio(rows, _column(rows, "reader_volumes_in_interval"), _column(rows, "reader_volumes"))


def _having(rows: Rows, key: str) -> Rows:
    return [row for row in rows if isinstance(row.get(key), int | float)]


def _column(rows: Rows, key: str) -> np.ndarray:
    return np.array([row[key] for row in rows], float)


def _estimate(rows: Rows, statistic: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
    return estimate([row["patient"] for row in rows], statistic)


def _ratio(rows: Rows, parts: np.ndarray, wholes: np.ndarray) -> dict[str, Any]:
    return _estimate(rows, lambda counts: (counts @ parts) / (counts @ wholes))


def _mean(rows: Rows, key: str) -> dict[str, Any]:
    return _ratio(rows, _column(rows, key), np.ones(len(rows)))


def _agreement(rows: Rows, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Bland and Altman's bias and limits, in mm³ and as a percentage of the two volumes' mean."""
    model, reference = _column(rows, "volume_mm3"), _column(rows, key)
    for unit, differences in (("percent", 200 * (model - reference) / (model + reference)), ("mm3", model - reference)):
        for name, deviations in LIMITS_OF_AGREEMENT_SD.items():
            if len(rows) > 1 or not deviations:
                yield f"{name}_{unit}", _estimate(rows, _mean_plus(deviations, differences))


def _mean_plus(deviations: float, values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def statistic(counts: np.ndarray) -> np.ndarray:
        total = counts.sum(axis=1)
        mean = counts @ values / total
        variance = (counts * (values - mean[:, None]) ** 2).sum(axis=1) / np.maximum(total - 1, 1)
        return mean + deviations * np.sqrt(variance)

    return statistic
