"""The score by which training picks its best weights."""

from typing import Any

import numpy as np
from ignite.engine import Engine
from ignite.metrics import Metric

from monai_lung.transforms.conversion import to_axial


class NoduleDice(Metric):
    """The mean over nodules of 3D Dice, for `PickPointsd`'s items and `OutlineInferer`'s output. Empty scores 0."""

    def reset(self) -> None:
        self._scores: list[float] = []

    def iteration_completed(self, engine: Engine) -> None:
        self.update((engine.state.output["pred"], engine.state.batch["references"]))  # type: ignore[index,call-overload]

    def update(self, output: Any) -> None:
        prediction, references = output
        labels = to_axial(prediction[0][:1])
        for place, reference in enumerate(references, 1):
            outline = labels == place
            shared = np.count_nonzero(outline[reference.box] & reference.mask)
            self._scores.append(2 * shared / (np.count_nonzero(outline) + np.count_nonzero(reference.mask)))

    def compute(self) -> float:
        return float(np.mean(self._scores))
