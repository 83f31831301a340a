"""Outlining from points, as a MONAI inferer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import list_data_collate
from monai.inferers import Inferer
from numpy.typing import ArrayLike

from monai_lung.inferers.adapters import Network, only_image, points_in, predict_with, scan_in_hu
from monai_lung.nodules.outline import OutlineSettings, outline_points
from monai_lung.transforms.conversion import from_axial


class OutlineInferer(Inferer):
    """Outline the nodule at each LPS point, or else at the image's centre.

    It takes one scan in HU, in any orientation, and returns (1, 2, X, Y, Z) on the same grid: the label map, whose
    values are the points' places from 1, and the probability.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = OutlineSettings(**settings)

    def __call__(self, inputs: torch.Tensor, network: Network, points: ArrayLike | None = None) -> torch.Tensor:
        image = only_image(inputs)
        scan = scan_in_hu(image)
        result = outline_points(scan, points_in(scan, points), predict_with(network, inputs.device), self.settings)
        assert result.outlines
        channels = np.stack([result.labels, result.outlines.probability_map()], dtype=np.float32)
        return list_data_collate([from_axial(channels, image)])
