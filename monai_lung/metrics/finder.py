"""Ignite metrics for `FinderTargetsd`'s items and `FindInferer`'s output."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ignite.engine import Engine
from ignite.metrics import Metric
from scipy import stats

from monai_lung.data.references import all_nodules_labelled
from monai_lung.engines.ranks import of_all_items
from monai_lung.nodules.find import is_crop
from monai_lung.scoring.bootstrap import estimate
from monai_lung.scoring.froc import Scored, average_precision, cpm, score_image
from monai_lung.scoring.summary import groups_by
from monai_lung.transforms.conversion import to_scan

HEADLINES = {
    "scans/sensitivity": "Share of nodules found in whole scans",
    "scans/false_positives": "False positives per whole scan",
    "crops/sensitivity": "Share of nodules found in crops",
    "crops/false_positives": "False positives per crop",
}


class FinderPrecision(Metric):
    """Average precision over all images, by which training picks its best weights. It needs no threshold."""

    def reset(self) -> None:
        self._by_item: list[tuple[str, Scored, bool]] = []  # its kind, its score, and whether it is fully labelled

    @property
    def images(self) -> dict[str, list[Scored]]:
        return {kind: [scored for own, scored, _ in self._by_item if own == kind] for kind in ("scans", "crops")}

    @property
    def partly_labelled(self) -> bool:
        return not all(fully for _, _, fully in self._by_item)

    def iteration_completed(self, engine: Engine) -> None:
        self.update((engine.state.output["pred"], engine.state.batch))  # type: ignore[index,call-overload]

    def update(self, output: Any) -> None:
        prediction, item = output
        scored = score_image(
            item["patient"], np.asarray(prediction.meta["candidates"][0]), item["targets"], item["ignored"]
        )
        if not all_nodules_labelled(item):  # what looks false may be a nodule that nobody labelled
            scored = Scored(scored.patient, scored.nodules, scored.hits, np.empty(0))
        kind = "crops" if is_crop(to_scan(item["image"][0]).grid) else "scans"
        self._by_item.append((kind, scored, all_nodules_labelled(item)))

    def completed(self, engine: Engine, name: str) -> None:
        self._by_item = of_all_items(self._by_item, engine)
        super().completed(engine, name)

    def compute(self) -> float:
        return average_precision(self.images["scans"] + self.images["crops"])


class FinderScores(FinderPrecision):
    """The same, and for `EvaluationReport` the figures at `threshold`. Scans and crops are never pooled."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def completed(self, engine: Engine, name: str) -> None:
        super().completed(engine, name)
        groups = {kind: images for kind, images in self.images.items() if images}
        summary = {
            f"{kind}/{key}": figure
            for kind, images in groups.items()
            for key, figure in summarise_found(images, self.threshold, kind, not self.partly_labelled)
        }
        rows = [row | {"kind": kind} for kind, images in groups.items() for row in _rows(images, self.threshold)]
        curves = {} if self.partly_labelled else groups
        details = {"rows": rows, "summary": summary, "headlines": HEADLINES, "curves": curves}
        engine.state.metric_details.update(details)  # type: ignore[attr-defined]


def summarise_found(
    images: Sequence[Scored], threshold: float, unit: str, with_false_positives: bool = True
) -> Iterator[tuple[str, dict[str, Any]]]:
    rows, patients = list(_rows(images, threshold)), [image.patient for image in images]
    if rows:
        yield "sensitivity", _sensitivity(rows)
    if with_false_positives:
        false = np.array([(image.false_positives >= threshold).sum() for image in images])
        rate = estimate(patients, lambda counts: counts @ false / counts.sum(axis=1))
        exact = stats.gamma.ppf(0.025, false.sum()) if false.any() else 0, stats.gamma.ppf(0.975, false.sum() + 1)
        yield "false_positives", _at_least(rate, np.divide(exact, len(images))) | {"unit": unit}
        if rows:
            yield "cpm", estimate(patients, lambda counts: cpm(images, counts)) | {"unit": unit}
    for breakdown in ("size", "texture"):
        for name, group in groups_by(breakdown, rows):
            yield f"sensitivity_by_{breakdown}/{name}", _sensitivity(group)


def _rows(images: Sequence[Scored], threshold: float) -> Iterator[dict[str, Any]]:
    for image in images:
        for nodule, probability in zip(image.nodules, image.hits.tolist(), strict=True):
            yield {
                "patient": image.patient,
                **dict(zip(("coordX", "coordY", "coordZ"), nodule.centre_mm.tolist(), strict=True)),
                "reference_diameter_mm": nodule.diameter_mm,
                "texture": nodule.facts.get("texture"),
                "readers": nodule.facts.get("readers"),
                "probability": probability,
                "found": int(probability >= threshold),
            }


def _sensitivity(rows: list[dict[str, Any]]) -> dict[str, Any]:
    found = np.array([row["found"] for row in rows])
    figure = estimate([row["patient"] for row in rows], lambda counts: counts @ found / counts.sum(axis=1))
    return _at_least(figure, stats.binomtest(int(found.sum()), len(found)).proportion_ci())


def _at_least(figure: dict[str, Any], exact: Any) -> dict[str, Any]:
    """Widen a bootstrap interval to the exact one: resampling three finds out of three would claim certainty."""
    ends = [*(figure["interval"] or ()), *exact]
    return figure | {"interval": [float(min(ends)), float(max(ends))]}
