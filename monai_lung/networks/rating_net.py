"""A small network that rates a nodule from a vector of features."""

import torch
from torch import nn


class RatingNet(nn.Module):
    """(batch, in_channels) to (batch, out_channels) logits.

    Each feature is standardised and passed through `steps` soft thresholds, so that it can act differently along its
    range, and so that a value far beyond those of training counts no more than the highest that was seen.
    """

    def __init__(
        self, in_channels: int, out_channels: int, hidden: int = 128, steps: int = 5, dropout: float = 0.2
    ) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(in_channels, affine=False, momentum=0.02)
        self.register_buffer("thresholds", torch.arange(steps) - (steps - 1) / 2)
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(in_channels * steps, hidden),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, out_channels),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.layers((self.standardise(features).unsqueeze(-1) - self.thresholds).tanh())
