"""An evaluation's scores in a form that can be resampled, and paired with another model's."""

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events

from monai_lung.bundle_folder import read_json, write_json
from monai_lung.scoring.bootstrap import estimate
from monai_lung.scoring.froc import Scored, cpm

NoduleRows = list[dict[str, str]]


@dataclass(frozen=True)
class Score:
    """What `metrics.bootstrap.estimate` takes: each observation's patient, and a statistic of their counts."""

    patients: list[str]
    statistic: Callable[[np.ndarray], np.ndarray]

    def estimate(self) -> dict[str, Any]:
        return estimate(self.patients, self.statistic)

    def minus(self, other: "Score") -> "Score":
        """The paired difference: every resample draws the same patients for both."""
        if self.patients != other.patients:
            raise ValueError("Only scores of the same patients can be paired.")
        return Score(self.patients, lambda counts: self.statistic(counts) - other.statistic(counts))


def read_nodule_rows(tables: Iterable[Path]) -> NoduleRows:
    """The rows of evaluations' tables, by patient, so that it does not matter how patients were dealt to tables."""
    rows: NoduleRows = []
    for table in tables:
        with table.open(encoding="utf-8", newline="") as file:
            rows += csv.DictReader(file)
    return sorted(rows, key=lambda row: row["patient"])


def column(rows: NoduleRows, key: str) -> np.ndarray:
    return np.array([row[key] for row in rows], float)


def mean_of(rows: NoduleRows, values: np.ndarray) -> Score:
    return Score([row["patient"] for row in rows], lambda counts: counts @ values / counts.sum(axis=1))


def with_interval(figure: dict[str, Any], spec: str) -> str:
    interval = " ({:{spec}} to {:{spec}})".format(*figure["interval"], spec=spec) if figure["interval"] else ""
    return f"{figure['value']:{spec}}{interval}"


class CandidateSaver:
    """Keeps each image's hits and false positives, which a finder's table of nodules lacks and a paired CPM needs."""

    def __init__(self, output_dir: str, split: str) -> None:
        self.path = Path(output_dir) / f"{split}_candidates.json"

    def attach(self, evaluator: Engine) -> None:
        evaluator.add_event_handler(Events.COMPLETED, self)

    def __call__(self, evaluator: Engine) -> None:
        curves = evaluator.state.metric_details.get("curves", {})  # type: ignore[attr-defined]
        images = {
            kind: [[each.patient, each.hits.tolist(), each.false_positives.tolist()] for each in scored]
            for kind, scored in curves.items()
        }
        write_json(self.path, {"format_version": 1, "images": images})


def main_scores(folder: Path, split: str) -> dict[str, Score]:
    """By their names in the summary: an outliner's Dice; a finder's CPM, or its sensitivity if it has no CPM."""
    rows = read_nodule_rows([folder / f"{split}_nodules.csv"])
    if "dice" in rows[0]:
        return {"dice": mean_of(rows, column(rows, "dice"))}
    images = read_json(folder / f"{split}_candidates.json")["images"]
    scores = {}
    for kind in sorted({row["kind"] for row in rows}):
        if kind in images:
            scored = [Scored(patient, (), np.array(hits), np.array(false)) for patient, hits, false in images[kind]]
            scores[f"{kind}/cpm"] = Score([each.patient for each in scored], partial(cpm, scored))
        else:
            own = [row for row in rows if row["kind"] == kind]
            scores[f"{kind}/sensitivity"] = mean_of(own, column(own, "found"))
    return scores
