"""Everything that is known about one scan's nodules."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monai_lung.ct.scan import Scan
from monai_lung.nodules.nodule import Nodule
from monai_lung.nodules.pipeline import Outlines
from monai_lung.nodules.side import CoarseLungs


@dataclass(frozen=True, eq=False)
class Result:
    """`labels` is axial like `scan.hu`, and holds each nodule's label; `scan.to_stored` turns it as the input was."""

    nodules: list[Nodule]
    scan: Scan = field(repr=False)
    labels: np.ndarray = field(repr=False)
    lungs: CoarseLungs | None = field(default=None, repr=False)
    # "outliner" and, if the scan was searched, "finder": name, version, weights_sha256, settings, figures, device.
    # Empty for a user's own mask, as `outlines` is.
    models: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    outlines: Outlines | None = field(default=None, repr=False)

    @property
    def outlined(self) -> list[Nodule]:
        """The nodules that own voxels, without the points at which nothing new was found."""
        return [nodule for nodule in self.nodules if nodule.box is not None]
