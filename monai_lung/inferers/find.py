"""Finding nodules, with or without the check, as MONAI inferers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import list_data_collate
from monai.inferers import Inferer

from monai_lung.ct.scan import Scan
from monai_lung.inferers.adapters import Network, only_image, predict_with, scan_in_hu
from monai_lung.nodules.check import CheckSettings, check_candidates
from monai_lung.nodules.find import FindSettings, candidate_rows, find_candidates, lungs_to_search, rough_labels
from monai_lung.nodules.model import Model, Predict
from monai_lung.nodules.nodule import Candidate
from monai_lung.nodules.pipeline import proposing
from monai_lung.transforms.conversion import from_axial, to_axial


class FindInferer(Inferer):
    """Search a scan's lungs, masking them unless `lungs` is given, or all of a crop.

    It takes one scan in HU, in any orientation, and returns a label map (1, 1, X, Y, Z) on the same grid: the
    candidates' rough masks, numbered from the most probable. `meta["candidates"]` has their x, y, z and probability.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = FindSettings(**settings)

    def __call__(self, inputs: torch.Tensor, network: Network, lungs: torch.Tensor | None = None) -> torch.Tensor:
        image = only_image(inputs)
        scan = scan_in_hu(image)
        mask = lungs_to_search(scan) if lungs is None else to_axial(only_image(lungs))
        candidates = self.candidates(scan, mask, predict_with(network, inputs.device))
        result = from_axial(rough_labels(candidates, scan.grid).astype(np.float32), image)
        result.meta["candidates"] = candidate_rows(candidates)
        return list_data_collate([result])

    def candidates(self, scan: Scan, lungs: np.ndarray | None, predict: Predict) -> list[Candidate]:
        return find_candidates(scan, lungs, predict, self.settings)


class CheckInferer(FindInferer):
    """The same, where `finder` proposes the candidates and the network checks them."""

    def __init__(self, settings: Mapping[str, Any], finder: Model) -> None:
        self.check_settings = CheckSettings(**settings)
        self.finder = proposing(finder, settings)
        super().__init__(self.finder.settings)

    def candidates(self, scan: Scan, lungs: np.ndarray | None, predict: Predict) -> list[Candidate]:
        proposed = super().candidates(scan, lungs, self.finder.predict)
        return check_candidates(scan, proposed, predict, self.check_settings)
