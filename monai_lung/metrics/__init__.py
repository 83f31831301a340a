"""Scoring outlines against labels."""

from monai_lung.metrics.nodules import NoduleDice, NoduleScores
from monai_lung.metrics.references import PickPointsd

__all__ = ["NoduleDice", "NoduleScores", "PickPointsd"]
