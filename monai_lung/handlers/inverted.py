"""Saving the masks that `Invertd` returns."""

from functools import partial

import numpy as np
from ignite.engine import Engine, Events

from monai_lung.ct.grid import Grid
from monai_lung.ct.writing import write_volume
from monai_lung.handlers.masks import MaskSaver
from monai_lung.results.layouts import MASK_FILE
from monai_lung.transforms.conversion import SCAN_ID, grid_of, to_stored


class InvertedMaskSaver(MaskSaver):
    """Writes each "pred" on its own grid, and joins those of a scan that comes as several patches in a row.

    `SaveImaged` would give two DICOM folders of one name the same file, and replace a mask that the user has edited.
    """

    _open: tuple[str, np.ndarray, Grid] | None = None

    def attach(self, evaluator: Engine) -> None:
        evaluator.add_event_handler(Events.COMPLETED, self._write)
        super().attach(evaluator)

    def _save(self, evaluator: Engine) -> None:
        outputs: list[dict] = evaluator.state.output  # type: ignore[assignment]
        for prediction in (output["pred"] for output in outputs):
            scan_id, mask = prediction.meta[SCAN_ID], to_stored(prediction)[0] > 0
            if self._open and self._open[0] == scan_id:
                mask |= self._open[1]
            else:
                self._write()
            self._open = scan_id, mask, grid_of(prediction)

    def _write(self) -> None:
        if self._open:
            (scan_id, mask, grid), self._open = self._open, None
            write = partial(write_volume, array=mask.astype(np.uint8), grid=grid)
            self._replace(self.output_dir / scan_id / MASK_FILE, write)
