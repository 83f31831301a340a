"""The finder's loss."""

import torch
from torch import nn


class WeightedFocalLoss(nn.Module):
    """Focal loss on a two-class softmax, summed over a patch so that a small nodule is not drowned by background.

    The target's two channels are each pixel's worth as background and as nodule. Where both are zero, nothing is known.
    """

    takes_worths = True

    def __init__(self, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        log_right = logits.float().log_softmax(1)
        return (target * (1 - log_right.exp()) ** self.gamma * -log_right).sum() / len(logits)
