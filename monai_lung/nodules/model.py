"""What a stage needs of a trained network, whichever runtime holds it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# float32 images (batch, channel, row, column) -> nodule probabilities (batch, row, column)
Predict = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Model:
    predict: Predict
    settings: dict[str, Any]
    name: str
    version: str
    weights_sha256: str
    figures: list[dict[str, Any]]  # measured for these very weights and settings; empty if they are unmeasured
    device: str | None = None  # the kind of torch device that runs it, if any

    @property
    def description(self) -> dict[str, Any]:
        """All but the network itself, as JSON values."""
        return {key: value for key, value in vars(self).items() if key != "predict"}
