"""Letting any of MONAI's or torch's losses stand in for a bundle's own."""

import torch
from torch import nn

from monai_lung.errors import InputError

SURE_LOGIT = 20.0


class AnyLoss(nn.Module):
    """Hands `loss` the target in the form that it expects, for one channel of logits or for (background, nodule).

    A target is one channel, the probability of nodule, or two, each pixel's worth as background and as nodule. A loss
    that has `takes_worths` gets the worths. Any other gets classes, and learns nothing from a pixel that has no worth.
    """

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss
        parts = loss.modules() if isinstance(loss, nn.Module) else ()
        self.makes_one_hot = any(getattr(part, "to_onehot_y", False) for part in parts)

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if getattr(self.loss, "takes_worths", False):
            return self.loss(logits, target)
        if target.shape[1:2] == (2,):
            is_known, target = target.sum(1, keepdim=True) > 0, (target[:, 1:] > target[:, :1]).float()
            # Dice would count an unknown pixel as background. As background that is surely right, it adds nothing.
            logits = torch.where(is_known, logits, _as_logits(torch.zeros_like(target), logits.shape))
        if logits.shape[1:2] == (2,):
            target = (target > 0.5).float() if self.makes_one_hot else torch.cat([1 - target, target], 1)
        return self.loss(logits, target)

    def check(self, shape: torch.Size, device: torch.device) -> None:
        """Refuse a loss that would not lead such logits to the right answer, such as Dice without a sigmoid."""
        nodule = torch.zeros(shape[0], 1, *shape[2:], device=device)
        nodule[..., :4] = 1
        target = torch.cat([1 - nodule, nodule], 1)
        sure = _as_logits(nodule, shape)
        try:
            is_sound = self(sure, target) < self(sure.clamp(0, 1), target)
            cause = "It needs sigmoid=True for one channel, or softmax=True for two."
        except Exception as error:  # losses raise all sorts
            is_sound, cause = False, str(error)
        if not is_sound:
            raise InputError(f"{type(self.loss).__name__} does not suit logits shaped {tuple(shape)}. {cause}")


def _as_logits(nodule: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    logits = (2 * nodule - 1) * SURE_LOGIT
    return torch.cat([-logits, logits], 1) if shape[1:2] == (2,) else logits
