"""Losses that the bundles name."""

from monai_lung.losses.bce_dice import BCEDiceLoss
from monai_lung.losses.finder import WeightedFocalLoss

__all__ = ["BCEDiceLoss", "WeightedFocalLoss"]
