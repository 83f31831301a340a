"""Scoring outlines against labels."""

from monai_lung.metrics.dice import NoduleDice
from monai_lung.metrics.references import PickPointsd

__all__ = ["NoduleDice", "PickPointsd"]
