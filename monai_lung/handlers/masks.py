"""Saving inference results where the command line saves them."""

import logging
from pathlib import Path

import numpy as np
from ignite.engine import Engine, Events

from monai_lung.ct.writing import write_volume
from monai_lung.errors import InputError
from monai_lung.files import sha256_of, written_whole
from monai_lung.transforms.conversion import SCAN_ID, grid_of, to_stored

logger = logging.getLogger(__name__)


class MaskSaver:
    """Writes each prediction's first channel to `output_dir`/<scan id>/`name`, on the input's grid.

    Without a `dtype` it is a label map, in the smallest type that holds it. A file that this handler did not write,
    or that was edited since, is kept, and named in an error once the other scans are done.
    """

    def __init__(self, output_dir: str, name: str = "nodules.nii.gz", dtype: str | None = None) -> None:
        self.output_dir = Path(output_dir)
        self.name = name
        self.dtype = dtype
        self._kept: list[str] = []

    def attach(self, evaluator: Engine) -> None:
        evaluator.add_event_handler(Events.STARTED, self._kept.clear)
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, self._save)
        evaluator.add_event_handler(Events.COMPLETED, self._raise_if_any_kept)

    def _save(self, evaluator: Engine) -> None:
        outputs: list[dict] = evaluator.state.output  # type: ignore[assignment]
        for output in outputs:
            path = self.output_dir / output["image"].meta[SCAN_ID] / self.name
            own_hashes = path.with_name(f".{self.name}.sha256")
            if path.exists() and not (own_hashes.exists() and sha256_of(path) in own_hashes.read_text()):
                self._kept.append(str(path))
                continue
            values = to_stored(output["pred"])[0]
            with written_whole(path) as temporary:
                dtype = self.dtype or np.min_scalar_type(int(values.max()))
                write_volume(temporary, values.astype(dtype), grid_of(output["image"]))
                with own_hashes.open("a") as file:
                    print(sha256_of(temporary), file=file)
            logger.info(f"Wrote {path}")

    def _raise_if_any_kept(self) -> None:
        if self._kept:
            title = "These were edited or written by something else, and are kept. Move them or change --output_dir:"
            raise InputError("\n  ".join([title, *self._kept]))
