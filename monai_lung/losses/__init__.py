"""Losses that the bundles name."""

from monai_lung.losses.adapter import AnyLoss
from monai_lung.losses.bce_dice import BCEDiceLoss
from monai_lung.losses.finder import WeightedFocalLoss
from monai_lung.losses.ratings import RatingLoss

__all__ = ["AnyLoss", "BCEDiceLoss", "RatingLoss", "WeightedFocalLoss"]
