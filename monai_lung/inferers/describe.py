"""Describing the nodules at given points, as a MONAI inferer."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import list_data_collate
from monai.inferers import Inferer
from numpy.typing import ArrayLike

from monai_lung.inferers.adapters import Network, only_image, points_in, predict_with, scan_in_hu
from monai_lung.nodules.model import Model
from monai_lung.nodules.pipeline import Pipeline
from monai_lung.reports.nodule_table import nodule_row
from monai_lung.transforms.conversion import SCAN_ID, from_axial


class DescribeInferer(Inferer):
    """`outliner` outlines the nodule at each LPS point, or else at the image's centre, and the network describes it.

    It takes one scan in HU, and returns the label map (1, 1, X, Y, Z) on the same grid. `meta["nodules"]` has the rows
    of nodules.csv as JSON text.
    """

    def __init__(self, settings: Mapping[str, Any], outliner: Model) -> None:
        self.settings, self.outliner = dict(settings), outliner

    def __call__(self, inputs: torch.Tensor, network: Network, points: ArrayLike | None = None) -> torch.Tensor:
        image = only_image(inputs)
        scan = scan_in_hu(image)
        describer = Model(predict_with(network, inputs.device), self.settings, "", "", "", [])
        result = Pipeline({"outliner": self.outliner, "describer": describer})(scan, points_in(scan, points))
        labels = from_axial(result.labels.astype(np.float32), image)
        rows = [nodule_row(image.meta.get(SCAN_ID, ""), each) | {"origin": "point"} for each in result.nodules]
        labels.meta["nodules"] = json.dumps(rows)
        return list_data_collate([labels])
