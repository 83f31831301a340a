"""The describer's loss."""

import torch
from torch import nn


class RatingLoss(nn.Module):
    """Cross entropy against ratings scaled to 0..1, of which NaN is unknown.

    The first is the texture. Few nodules are sub-solid, so theirs counts `sub_solid_weight` times.
    """

    def __init__(self, sub_solid_weight: float = 4.0, solid_from: float = 0.625) -> None:
        super().__init__()
        self.sub_solid_weight, self.solid_from = sub_solid_weight, solid_from

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        weights = (~target.isnan()).float()
        weights[target[:, 0] < self.solid_from, 0] = self.sub_solid_weight
        return nn.functional.binary_cross_entropy_with_logits(logits.float(), target.nan_to_num(), weights)
