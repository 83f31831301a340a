"""Finding nodules, as a MONAI inferer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import list_data_collate
from monai.inferers import Inferer

from monai_lung.inferers.adapters import Network, only_image, predict_with, scan_in_hu
from monai_lung.nodules.find import FindSettings, candidate_rows, find_candidates, lungs_to_search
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
        candidates = find_candidates(scan, mask, predict_with(network, inputs.device), self.settings)
        labels = np.zeros(scan.hu.shape, np.float32)
        for label, candidate in reversed(list(enumerate(candidates, 1))):
            labels[candidate.box][candidate.mask] = label
        result = from_axial(labels, image)
        result.meta["candidates"] = candidate_rows(candidates)
        return list_data_collate([result])
