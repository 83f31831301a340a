"""Untuned against tuned weights, on the same nodules."""

from pathlib import Path
from typing import Any

from monai_lung.reports.table import write_table
from monai_lung.scoring.bootstrap import Rows, Score, mean_of, with_interval
from monai_lung.scoring.outlines import volume_difference_percent

# The wording, and the formats of a value and of a difference.
FIGURES = {
    "dice": ("3D Dice", ".3f", "+.3f"),
    "volume_bias_percent": ("Volume bias (%)", "+.1f", "+.1f"),
    "absolute_volume_error_percent": ("Absolute volume error (%)", ".1f", "+.1f"),
}
FEW_PATIENTS = 20


def paired_figures(untuned: Rows, tuned: Rows) -> dict[str, dict[str, Any]]:
    before, after = _scores(untuned), _scores(tuned)
    return {
        name: {
            "untuned": before[name].estimate(),
            "tuned": after[name].estimate(),
            "difference": after[name].minus(before[name]).estimate(),
        }
        for name in FIGURES
    }


def _scores(rows: Rows) -> dict[str, Score]:
    rows = [
        row | {"volume_bias_percent": bias} for row, bias in zip(rows, volume_difference_percent(rows), strict=True)
    ]
    return {name: mean_of(rows, name) for name in FIGURES}


def write_nodule_table(path: Path, untuned: Rows, tuned: Rows) -> None:
    rows = [
        {key: before[key] for key in ("patient", "image", "label", "reference_volume_mm3")}
        | {f"untuned_{key}": before[key] for key in ("dice", "volume_mm3")}
        | {f"tuned_{key}": after[key] for key in ("dice", "volume_mm3")}
        for before, after in zip(untuned, tuned, strict=True)
    ]
    write_table(path, list(rows[0]), rows)


def describe(summary: dict[str, Any]) -> str:
    dice = summary["figures"]["dice"]["difference"]
    lines = [
        f"Cross-validated on {dice['count']} nodules of {dice['patients']} patients, with 95% intervals over patients:",
        f"{'':27}{'Untuned':26}{'Tuned':26}Paired difference",
    ]
    for name, (words, spec, difference_spec) in FIGURES.items():
        untuned, tuned, difference = (summary["figures"][name][key] for key in ("untuned", "tuned", "difference"))
        values = f"{with_interval(untuned, spec):25} {with_interval(tuned, spec):25}"
        lines.append(f"{words:27}{values} {with_interval(difference, difference_spec)}")
    low, high = dice["interval"]
    if low > 0:
        lines += ["", "Tuning raised the Dice."]
    elif high < 0:
        lines += ["", "Tuning lowered the Dice. Keep to the untuned weights."]
    else:
        lines += ["", "These patients show no clear change in Dice."]
    if dice["patients"] < FEW_PATIENTS:
        lines.append("With so few patients, the intervals tend to be too narrow.")
    if kept := summary["best_step_of_folds"].count(0):
        lines.append(f"The untuned weights stayed the best in {kept} of {len(summary['best_step_of_folds'])} folds.")
    if not summary["best_step_of_final"]:
        lines.append("The final bundle holds the untuned weights, which no tuned ones beat.")
    if (count := summary["patients_trained_on"]) is None:
        lines.append("The starting bundle does not record its training patients. If any are here, they flatter it.")
    elif count:
        lines.append(f"Not scored, because the starting weights were trained on them: {count} of the patients.")
    if count := summary["patients_chosen_on"]:
        lines.append(f"{count} of the scored patients helped to choose the starting weights, and may flatter them.")
    return "\n".join(lines)
