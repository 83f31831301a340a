"""What finding and outlining need of a network, whichever runtime holds it."""

from collections.abc import Callable

import numpy as np

# float32 images (batch, channel, row, column) -> nodule probabilities (batch, row, column)
Predict = Callable[[np.ndarray], np.ndarray]
