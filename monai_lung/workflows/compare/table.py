"""A comparison's results as a CSV table, a Markdown table and a plot."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from monai_lung.files import written_whole
from monai_lung.reports.markdown import escaped
from monai_lung.reports.table import write_table
from monai_lung.scoring.bootstrap import Score, with_interval

# The figures in the Markdown table, where the evaluation has them. The CSV table has all.
SHOWN = {"dice": "3D Dice", "pooled_dice": "Pooled Dice", "hd95_mm": "HD95 (mm)"} | {
    f"{kind}s/{key}": words.format(kind)
    for kind in ("scan", "crop")
    for key, words in (
        ("cpm", "CPM in {}s"),
        ("sensitivity", "Sensitivity in {}s"),
        ("false_positives", "False positives per {}"),
    )
}


@dataclass
class Result:
    """One run. `figures` and `differences`, from the first run, are `estimate`s by name."""

    name: str
    seed: int
    error: str | None = None
    parameters: int | None = None
    slice_px: int | None = None
    ms_per_slice: float | None = None
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    scores: dict[str, Score] = field(default_factory=dict)
    differences: dict[str, dict[str, Any]] = field(default_factory=dict)


def write_results(results: list[Result], output: Path, split: str) -> str:
    """Pair each run with the first, write the three files, and return the Markdown."""
    first = results[0].scores
    for result in results[1:]:
        result.differences = {
            name: score.minus(first[name]).estimate() for name, score in result.scores.items() if name in first
        }
    rows = [_csv_row(result) for result in results]
    fullest_first = sorted(rows, key=len, reverse=True)
    write_table(output / "results.csv", list(dict.fromkeys(key for row in fullest_first for key in row)), rows)
    markdown = _markdown(results, split)
    with written_whole(output / "results.md") as temporary:
        temporary.write_text(markdown, encoding="utf-8", errors="backslashreplace")
    with written_whole(output / "results.png") as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        _plot(results).savefig(temporary, dpi=120)
    return markdown


def _csv_row(result: Result) -> dict[str, Any]:
    row = {key: getattr(result, key) for key in ("name", "seed", "error", "parameters", "slice_px")}
    row["ms_per_slice"] = result.ms_per_slice and round(result.ms_per_slice, 3)
    figures = {name: result.figures[name] for name in result.scores}
    figures |= {f"{name}_difference": figure for name, figure in result.differences.items()} | result.figures
    for name, figure in figures.items():
        values = (figure["value"], *(figure["interval"] or ()))
        row |= {name + end: round(value, 6) for end, value in zip(("", "_low", "_high"), values, strict=False)}
    return row


def _markdown(results: list[Result], split: str) -> str:
    columns = {
        "Row": [escaped(result.name) for result in results],
        "Seed": [str(result.seed) for result in results],
        "Parameters": ["failed" if result.error else f"{result.parameters:,}" for result in results],
        "ms per slice": ["" if result.error else f"{result.ms_per_slice:.2f}" for result in results],
    }
    for name, words in SHOWN.items():
        for title, spec, figures in (
            (words, ".3f", [result.figures.get(name) for result in results]),
            (f"{words}, minus the first line's", "+.3f", [result.differences.get(name) for result in results]),
        ):
            if any(figures):
                columns[title] = [with_interval(figure, spec) if figure else "" for figure in figures]
    table = [columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    lines += [
        "",
        f'Scored on "{escaped(split)}". The 95% intervals resample patients, in pairs for the differences. They leave '
        "out the noise of training, which a row's seeds show.",
    ]
    for result in results:
        if result.error:
            lines += ["", f"Failed: {escaped(result.name)}, seed {result.seed}. {escaped(result.error)}"]
    return "\n".join(lines) + "\n"


def _plot(results: list[Result]) -> Figure:
    names = list(dict.fromkeys(name for result in results for name in result.scores))
    panels = [(SHOWN[name], False, [result.figures.get(name) for result in results]) for name in names]
    panels += [
        (f"{SHOWN[name]}, minus the first line's", True, [result.differences.get(name) for result in results])
        for name in names
    ]
    figure = Figure(figsize=(6 + 3 * len(panels), 1.2 + 0.3 * len(results)), layout="constrained")
    *all_axes, times = figure.subplots(1, len(panels) + 1, sharey=True, squeeze=False)[0]
    for axes, (title, is_difference, figures) in zip(all_axes, panels, strict=True):
        for place, each in enumerate(figures):
            if each:
                axes.plot(each["value"], place, "o", color="C0")
                axes.hlines(place, *(each["interval"] or [each["value"]] * 2), color="C0")
        if is_difference:
            axes.axvline(0, color="0.4", linewidth=1)
        axes.set_xlabel(title)
        axes.grid(alpha=0.3)
    times.barh(range(len(results)), [result.ms_per_slice or 0 for result in results], 0.6, color="0.6")
    times.set(xlabel="ms per slice", ylim=(len(results) - 0.5, -0.5))
    labels = [
        f"{' '.join(result.name.split())[:50]}, seed {result.seed}{' (failed)' if result.error else ''}"
        for result in results
    ]
    figure.axes[0].set_yticks(range(len(results)), labels, parse_math=False)
    return figure
