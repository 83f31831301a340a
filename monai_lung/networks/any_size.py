"""Letting any 2D network stand in for a bundle's own."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from monai_lung.networks.building import build_network


class AnySize(nn.Module):
    """Pads images to a multiple of `size_multiple` for the network, and takes the first of a list of outputs.

    `target` is what a config's `_target_` would say, and `arguments` are its own. They are not nested, because a
    bundle's `network_def` has to stay plain values.
    """

    def __init__(self, target: str, size_multiple: int = 16, **arguments: Any) -> None:
        super().__init__()
        self.size_multiple = size_multiple
        self.network = build_network({"_target_": target, **arguments})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        height, width, step = x.shape[2], x.shape[3], self.size_multiple
        padding = [0, (step - width % step) % step, 0, (step - height % step) % step]
        logits = self.network(F.pad(x, padding, mode="replicate"))
        if isinstance(logits, list | tuple):
            logits = logits[0]
        return logits[:, :, :height, :width]
