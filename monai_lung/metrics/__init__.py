"""Scoring outlines and found nodules against labels."""

from monai_lung.metrics.calibration import FinderCalibrator, OutlinerCalibrator
from monai_lung.metrics.finder import FinderPrecision, FinderScores
from monai_lung.metrics.nodules import NoduleDice, NoduleScores
from monai_lung.metrics.references import PickPointsd
from monai_lung.metrics.targets import FinderTargetsd, OffCentred

__all__ = [
    "FinderCalibrator",
    "FinderPrecision",
    "FinderScores",
    "FinderTargetsd",
    "NoduleDice",
    "NoduleScores",
    "OffCentred",
    "OutlinerCalibrator",
    "PickPointsd",
]
