"""Ignite metrics for `PickPointsd`'s items and `OutlineInferer`'s output. An empty outline scores 0 and is counted."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ignite.engine import Engine
from ignite.metrics import Metric

from monai_lung.ct.boxes import bounding_box, box_around, corner_of
from monai_lung.ct.grid import Box
from monai_lung.data.references import Reference
from monai_lung.engines.ranks import of_all_items
from monai_lung.nodules.measure.volume_interval import volume_interval_mm3
from monai_lung.scoring.overlap import auc, dice, hd95_mm, overlap_scores, reader_scores
from monai_lung.scoring.summary import summarise
from monai_lung.transforms.conversion import to_axial, to_scan
from monai_lung.transforms.points import reader_volumes_mm3, readers_in

WINDOW_PX = 128  # the side of the paper's patches
HEADLINES = {
    "dice": "3D Dice against the labels",
    "model_to_reader_dice": "3D Dice against single readers",
    "reader_to_reader_dice": "3D Dice between two readers",
    "volume_interval_coverage": "Share of single readers whose volume is in the 90% interval",
}


class NoduleDice(Metric):
    """The mean over nodules of 3D Dice, by which training picks its best weights."""

    def reset(self) -> None:
        self._by_item: list[list[dict[str, Any]]] = []

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [row for rows in self._by_item for row in rows]

    def iteration_completed(self, engine: Engine) -> None:
        self.update((engine.state.output["pred"], engine.state.batch))  # type: ignore[index,call-overload]

    def update(self, output: Any) -> None:
        prediction, item = output
        labels = to_axial(prediction[0][:1])
        references = enumerate(item["references"], 1)
        self._by_item.append([{"dice": dice(labels == place, each.on(labels.shape))} for place, each in references])

    def completed(self, engine: Engine, name: str) -> None:
        self._by_item = of_all_items(self._by_item, engine)
        super().completed(engine, name)

    def compute(self) -> float:
        return float(np.mean([row["dice"] for row in self.rows]))


class NoduleScores(NoduleDice):
    """The same mean, and for `EvaluationReport` every figure of every nodule, with their summary."""

    def __init__(self, volume_interval: Sequence[float] | None = None) -> None:
        super().__init__()
        self.volume_interval = volume_interval

    def update(self, output: Any) -> None:
        prediction, item = output
        self._by_item.append(list(_score_item(prediction, item, self.volume_interval)))

    def completed(self, engine: Engine, name: str) -> None:
        super().completed(engine, name)
        details = {"rows": self.rows, "summary": summarise(self.rows), "headlines": HEADLINES}
        engine.state.metric_details.update(details)  # type: ignore[attr-defined]


def _score_item(prediction: Any, item: dict[str, Any], ratios: Sequence[float] | None) -> Iterator[dict[str, Any]]:
    scan = to_scan(item["image"][0])
    grid, references = scan.grid, item["references"]
    labels, probability = to_axial(prediction[0][:1]), to_axial(prediction[0][1:])
    labelled = to_axial(item["label"][0]) > 0
    all_readers = readers_in(item, grid)
    for place, (reference, point, readers) in enumerate(zip(references, item["points"], all_readers, strict=True), 1):
        outline, truth = labels == place, reference.on(grid.shape)
        window = _window(reference, outline | truth)
        volume_mm3, reference_mm3 = (np.count_nonzero(mask[window]) * grid.voxel_mm3 for mask in (outline, truth))
        rivals = truth[window] | ~labelled[window]  # a neighbouring nodule is no background
        error_percent = 100 * (volume_mm3 / reference_mm3 - 1)
        yield {
            "patient": item["patient"],
            "image": str(scan.info.path),
            "label": reference.label,
            **dict(zip(("coordX", "coordY", "coordZ"), point.tolist(), strict=True)),
            "texture": reference.facts.get("texture"),
            "readers": reference.facts.get("readers"),
            "slice_spacing_mm": round(float(grid.spacing_mm[0]), 3),
            "reference_diameter_mm": float(np.cbrt(6 * reference_mm3 / np.pi)),
            "reference_volume_mm3": float(reference_mm3),
            "volume_mm3": float(volume_mm3),
            "volume_error_percent": float(error_percent),
            "absolute_volume_error_percent": float(abs(error_percent)),
            **overlap_scores(outline[window], truth[window]),
            "auc": auc(probability[window][rivals], truth[window][rivals]),
            "hd95_mm": hd95_mm(outline[window], truth[window], grid.spacing_mm),
            **_against_readers(outline, readers, grid.voxel_mm3),
            **(_coverage(float(volume_mm3), ratios, reader_volumes_mm3(readers, grid)) if ratios else {}),
        }


def _coverage(volume_mm3: float, ratios: Sequence[float], readers_mm3: list[float]) -> dict[str, float]:
    """An empty outline's interval holds no reader's volume."""
    low, high = volume_interval_mm3(volume_mm3, ratios)
    within = sum(bool(low <= reader_mm3 <= high) for reader_mm3 in readers_mm3)
    counts = {"reader_volumes": len(readers_mm3), "reader_volumes_in_interval": within} if readers_mm3 else {}
    return {"volume_low_mm3": low, "volume_high_mm3": high, **counts}


def _window(reference: Reference, both: np.ndarray) -> Box:
    """The slices that hold either mask, and in them a patch about the label, grown to hold both."""
    box = bounding_box(both)
    low, high = corner_of(box), np.array([part.stop - 1 for part in box])
    first = np.array([(part.start + part.stop - WINDOW_PX) // 2 for part in reference.box[1:]])
    low[1:], high[1:] = np.minimum(low[1:], first), np.maximum(high[1:], first + WINDOW_PX - 1)
    return box_around(low, high, both.shape)


def _against_readers(outline: np.ndarray, readers: list[np.ndarray], voxel_mm3: float) -> dict[str, float]:
    if not readers:
        return {}
    own = np.flatnonzero(outline)
    voxels = np.unique(np.concatenate([own, *readers]))
    masks = np.stack([np.isin(voxels, reader) for reader in readers])
    mean_mm3 = float(masks.sum(axis=1).mean() * voxel_mm3)
    return {"readers_mean_volume_mm3": mean_mm3, **reader_scores(np.isin(voxels, own), masks)}
