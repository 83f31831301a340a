"""Saving inference results where the command line saves them."""

import logging
from pathlib import Path

import numpy as np
from ignite.engine import Engine, Events

from monai_lung.ct.writing import write_volume
from monai_lung.transforms.conversion import SCAN_ID, grid_of, to_stored

logger = logging.getLogger(__name__)


class MaskSaver:
    """Writes each prediction's first channel to `output_dir`/<scan id>/`name`, on the input's grid."""

    def __init__(self, output_dir: str, name: str = "nodules.nii.gz", dtype: str = "uint16") -> None:
        self.output_dir = Path(output_dir)
        self.name = name
        self.dtype = np.dtype(dtype)

    def attach(self, evaluator: Engine) -> None:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, evaluator: Engine) -> None:
        outputs: list[dict] = evaluator.state.output  # type: ignore[assignment]
        for output in outputs:
            path = self.output_dir / output["image"].meta[SCAN_ID] / self.name
            write_volume(path, to_stored(output["pred"])[0].astype(self.dtype), grid_of(output["image"]))
            logger.info(f"Wrote {path}")
