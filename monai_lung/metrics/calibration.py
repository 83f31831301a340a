"""Choosing the settings that belong to a set of weights, on validation patients."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from monai.data import Dataset

from monai_lung.data.references import all_nodules_labelled
from monai_lung.data.splits import patient_hash
from monai_lung.errors import InputError
from monai_lung.nodules.find import AERATED_HU, FindSettings, candidate_rows, find_candidates, lungs_to_search
from monai_lung.nodules.measure.volume_interval import fit_ratios
from monai_lung.nodules.model import Predict
from monai_lung.nodules.outline import OutlineSettings, outline_points
from monai_lung.scoring.bootstrap import estimate
from monai_lung.scoring.froc import score_image
from monai_lung.scoring.overlap import dice
from monai_lung.transforms.conversion import to_scan
from monai_lung.transforms.points import reader_volumes_mm3, readers_in

logger = logging.getLogger(__name__)

# From a network and the hashes of the patients that trained it, to the settings that change.
Calibrator = Callable[[Predict, Collection[str]], dict[str, Any]]

FEWEST_PATIENTS = 10
FEWEST_READ_NODULES = 20  # with fewer, the ends of a 90% interval are beyond the sample
LEAST_DICE_GAIN = 0.002
SCAN_LUNG_MM3 = 4.5e6
FINDER_THRESHOLDS = (0.25, 0.999)  # scoring looks at no fainter candidate than the first


@dataclass(frozen=True)
class Trial:
    """One nodule, outlined at each threshold."""

    patient: str
    readers_mm3: list[float]
    dice: list[float]
    volume_mm3: list[float]


class OutlinerCalibrator:
    """Chooses "threshold" among the current one and those `threshold_steps` away, then fits "volume_interval".

    `dataset` gives `PickPointsd`'s items. They are outlined as the command line would, mirrored views included.
    """

    def __init__(self, dataset: Dataset, settings: Mapping[str, Any], threshold_steps: Sequence[float] = ()) -> None:
        if not isinstance(threshold_steps, list | tuple) or any(isinstance(step, str) for step in threshold_steps):
            raise InputError(f'--threshold_steps must be a list such as "[-0.1,0.1]", not {threshold_steps!r}.')
        self.dataset = dataset
        self.settings = OutlineSettings(**settings)
        others = (round(self.settings.threshold + step, 4) for step in threshold_steps)
        self.thresholds = [self.settings.threshold, *(other for other in others if 0 < other < 1)]

    def __call__(self, predict: Predict, trained_on: Collection[str]) -> dict[str, Any]:
        places = _unseen(self.dataset, trained_on)
        patients = len({self.dataset.data[place]["patient"] for place in places})
        if patients < FEWEST_PATIENTS:
            logger.info(
                f"The threshold stays at {self.thresholds[0]:g}, and volumes get no interval: calibration needs "
                f"{FEWEST_PATIENTS} validation patients whom the weights were not trained on, and has {patients}."
            )
            return {"volume_interval": None}
        logger.info(f"Calibrating on {patients} validation patients.")
        trials = [trial for place in places for trial in self._trials(self.dataset[place], predict)]
        chosen = choose_threshold(trials, self.thresholds)
        return {"threshold": self.thresholds[chosen], "volume_interval": _interval(trials, chosen)}

    def _trials(self, item: Any, predict: Predict) -> Iterator[Trial]:
        scan, references, predict = to_scan(item["image"]), item["references"], _remembering(predict)
        readers = readers_in(item, scan.grid)
        label_maps = [
            outline_points(scan, item["points"].tolist(), predict, replace(self.settings, threshold=threshold)).labels
            for threshold in self.thresholds
        ]
        for place, (reference, outlines) in enumerate(zip(references, readers, strict=True), 1):
            masks, truth = [labels == place for labels in label_maps], reference.on(scan.grid.shape)
            yield Trial(
                item["patient"],
                reader_volumes_mm3(outlines, scan.grid),
                [dice(mask, truth) for mask in masks],
                [np.count_nonzero(mask) * scan.grid.voxel_mm3 for mask in masks],
            )


def choose_threshold(trials: Sequence[Trial], thresholds: Sequence[float]) -> int:
    """The place of the best threshold, or 0 unless its gain over the first is beyond chance and worth having."""
    scores = np.array([trial.dice for trial in trials])
    means = scores.mean(axis=0)
    best = int(means.argmax())
    gains = scores[:, best] - scores[:, 0]
    gain = estimate([trial.patient for trial in trials], lambda counts: counts @ gains / counts.sum(axis=1))
    chosen = best if gain["value"] >= LEAST_DICE_GAIN and gain["interval"][0] > 0 else 0
    tried = ", ".join(f"{mean:.4f} at {threshold:g}" for threshold, mean in sorted(zip(thresholds, means, strict=True)))
    logger.info(f"Mean Dice: {tried}. The threshold {'moves to' if chosen else 'stays at'} {thresholds[chosen]:g}.")
    return chosen


def _interval(trials: Sequence[Trial], chosen: int) -> list[float] | None:
    read = [trial for trial in trials if trial.readers_mm3 and trial.volume_mm3[chosen]]
    if len(read) < FEWEST_READ_NODULES:
        logger.info(
            f'Volumes get no interval: that needs {FEWEST_READ_NODULES} outlined validation nodules with "reader_bits",'
            f" and there are {len(read)}."
        )
        return None
    pairs = [(trial.volume_mm3[chosen], reader_mm3) for trial in read for reader_mm3 in trial.readers_mm3]
    low, high = fit_ratios(*np.transpose(pairs))
    logger.info(
        f"At 10 mm, a volume's 90% interval is {low:.2f} to {high:.2f} times the volume, "
        f"from {len(pairs)} single outlines of {len(read)} nodules."
    )
    return [low, high]


def _remembering(predict: Predict) -> Predict:
    """Thresholds mostly lead to the same views."""
    answers: dict[bytes, np.ndarray] = {}

    def remembered(images: np.ndarray) -> np.ndarray:
        if (key := images.tobytes()) not in answers:
            answers[key] = predict(images)
        return answers[key]

    return remembered


class FinderCalibrator:
    """Chooses the lowest "threshold" that keeps to `false_positives_per_scan` on the fully labelled images.

    Crops count by the lung they hold. False positives differ tenfold between patients, and crops bring many patients.
    `dataset` gives `FinderTargetsd`'s items.
    """

    def __init__(self, dataset: Dataset, settings: Mapping[str, Any], false_positives_per_scan: float = 3) -> None:
        if type(false_positives_per_scan) not in (int, float) or not 0 <= false_positives_per_scan < math.inf:
            raise InputError(f"--false_positives_per_scan must be 0 or more, not {false_positives_per_scan!r}.")
        self.dataset = dataset
        self.settings = FindSettings(**settings)
        self.false_positives_per_scan = false_positives_per_scan

    def __call__(self, predict: Predict, trained_on: Collection[str]) -> dict[str, Any]:
        places = [
            place for place in _unseen(self.dataset, trained_on) if all_nodules_labelled(self.dataset.data[place])
        ]
        searched = [self._search(self.dataset[place], predict) for place in places]
        scans = sum(share for share, _ in searched)
        if scans < 1:
            logger.info(
                f"The threshold stays at {self.settings.threshold:g}: choosing it needs a scan's worth of validation "
                "images in which all nodules are labelled, and which the weights were not trained on."
            )
            return {}
        false = np.concatenate([probabilities for _, probabilities in searched])
        threshold = lowest_threshold(false, self.false_positives_per_scan * scans)
        logger.info(
            f"The threshold is now {threshold:g}, which gives {(false >= threshold).sum()} false positives in "
            f"{scans:.1f} scans' worth of validation images; the limit is {self.false_positives_per_scan:g} per scan."
        )
        return {"threshold": threshold}

    def _search(self, item: Any, predict: Predict) -> tuple[float, np.ndarray]:
        """How many scans the image is worth, and its false positives' probabilities."""
        scan, settings = to_scan(item["image"]), replace(self.settings, threshold=FINDER_THRESHOLDS[0])
        lungs = lungs_to_search(scan)
        rows = candidate_rows(find_candidates(scan, lungs, predict, settings))
        share = 1.0 if lungs is not None else (scan.hu < AERATED_HU[1]).sum() * scan.grid.voxel_mm3 / SCAN_LUNG_MM3
        return share, score_image(item["patient"], rows, item["targets"], item["ignored"]).false_positives


def lowest_threshold(probabilities: np.ndarray, allowed: float) -> float:
    """The lowest, in thousandths, that at most `allowed` of the probabilities reach."""
    too_many = np.sort(probabilities)[::-1][math.floor(allowed + 1e-9) :]
    return float(np.clip((math.floor(too_many.max(initial=0) * 1000) + 1) / 1000, *FINDER_THRESHOLDS))


def _unseen(dataset: Dataset, trained_on: Collection[str]) -> list[int]:
    return [place for place, item in enumerate(dataset.data) if patient_hash(item["patient"]) not in trained_on]
