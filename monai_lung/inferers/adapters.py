"""From what MONAI hands an inferer to what the pipeline takes."""

from collections.abc import Callable

import numpy as np
import torch
from monai.data import MetaTensor

from monai_lung.nodules.model import Predict

Network = Callable[..., torch.Tensor]


def only_image(inputs: torch.Tensor) -> MetaTensor:
    if not isinstance(inputs, MetaTensor) or inputs.ndim != 5 or len(inputs) != 1:
        raise ValueError(f"Expected one scan as a MetaTensor (1, 1, X, Y, Z), got the shape {tuple(inputs.shape)}.")
    image = inputs[0]
    assert isinstance(image, MetaTensor)
    return image


def nodule_probability(logits: torch.Tensor) -> torch.Tensor:
    """One channel of logits goes through a sigmoid; of two, the second is the nodule's."""
    return (logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]).sigmoid()


def predict_with(network: Network, device: torch.device) -> Predict:
    def predict(images: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            logits = network(torch.from_numpy(images).to(device, memory_format=torch.channels_last)).float()
        return nodule_probability(logits).cpu().numpy()

    return predict
