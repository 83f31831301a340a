"""S³TU-Net's loss."""

import torch
from monai.losses import DiceLoss
from torch import nn
from torch.nn import functional as F


class BCEDiceLoss(nn.Module):
    """Binary cross-entropy plus the squared Dice loss (the paper's Eq. 15), on one channel of logits.

    Both are smallest where the prediction equals a soft target. Dice is taken over the batch, since a slice past a
    nodule's end has none of its own.
    """

    def __init__(self, bce_weight: float = 4.0) -> None:
        super().__init__()
        self.bce_weight = bce_weight
        self.dice = DiceLoss(sigmoid=True, squared_pred=True, batch=True, smooth_nr=1, smooth_dr=1)

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        logits = logits.float()
        return self.bce_weight * F.binary_cross_entropy_with_logits(logits, target) + self.dice(logits, target)
