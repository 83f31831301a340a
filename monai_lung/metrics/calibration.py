"""Calibration on a MONAI data set of validation items."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from monai.data import Dataset

from monai_lung.ct.scan import Scan
from monai_lung.data.references import all_nodules_labelled, is_model_labelled
from monai_lung.data.splits import patient_hash
from monai_lung.errors import InputError
from monai_lung.inferers import CheckInferer, FindInferer
from monai_lung.nodules.find import lungs_to_search
from monai_lung.nodules.model import Model, Predict
from monai_lung.nodules.outline import OutlineSettings
from monai_lung.scoring.calibration import calibrate_outliner, calibrate_search, rough_findings
from monai_lung.transforms.conversion import to_scan
from monai_lung.transforms.points import to_case

logger = logging.getLogger(__name__)

# From a network and the hashes of the patients that trained it, to the settings that change.
Calibrator = Callable[[Predict, Collection[str]], dict[str, Any]]

FEWEST_PATIENTS = 10


class OutlinerCalibrator:
    """Chooses "threshold" among the current one and those `threshold_steps` away, then fits the other settings.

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
        places = [
            place for place in _unseen(self.dataset, trained_on) if not is_model_labelled(self.dataset.data[place])
        ]
        patients = len({self.dataset.data[place]["patient"] for place in places})
        if patients < FEWEST_PATIENTS:
            logger.info(
                f"The threshold stays at {self.thresholds[0]:g}, and volumes get no interval: calibration needs "
                f"{FEWEST_PATIENTS} validation patients whom the weights were not trained on, and has {patients}."
            )
            return {"volume_interval": None}
        logger.info(f"Calibrating on {patients} validation patients.")
        cases = ((to_case(item), item["points"]) for item in map(self.dataset.__getitem__, places))
        return calibrate_outliner(cases, predict, self.settings, self.thresholds)


class FinderCalibrator:
    """Chooses the lowest "threshold" that keeps to `false_positives_per_scan` in `FinderTargetsd`'s items.

    With a `finder`, the network and the settings are those of the check that follows it.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: Mapping[str, Any],
        false_positives_per_scan: float = 3,
        finder: Model | None = None,
    ) -> None:
        if type(false_positives_per_scan) not in (int, float) or not 0 <= false_positives_per_scan < math.inf:
            raise InputError(f"--false_positives_per_scan must be 0 or more, not {false_positives_per_scan!r}.")
        self.dataset = dataset
        self.settings = settings
        self.finder = finder
        self.false_positives_per_scan = false_positives_per_scan

    def __call__(self, predict: Predict, trained_on: Collection[str]) -> dict[str, Any]:
        places = [
            place for place in _unseen(self.dataset, trained_on) if all_nodules_labelled(self.dataset.data[place])
        ]
        images = ((to_scan(item["image"]), item["targets"]) for item in map(self.dataset.__getitem__, places))

        def search(scan: Scan, threshold: float) -> np.ndarray:
            settings = {**self.settings, "threshold": threshold}
            inferer = CheckInferer(settings, self.finder) if self.finder else FindInferer(settings)
            return rough_findings(inferer.candidates(scan, lungs_to_search(scan), predict))

        return calibrate_search(images, search, self.settings["threshold"], self.false_positives_per_scan)


def _unseen(dataset: Dataset, trained_on: Collection[str]) -> list[int]:
    return [place for place, item in enumerate(dataset.data) if patient_hash(item["patient"]) not in trained_on]
