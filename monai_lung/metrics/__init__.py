"""Scoring outlines and found nodules against labels."""

from monai_lung.metrics.calibration import FinderCalibrator, OutlinerCalibrator
from monai_lung.metrics.descriptions import DescriptionScores
from monai_lung.metrics.finder import FinderPrecision, FinderScores
from monai_lung.metrics.nodules import NoduleDice, NoduleScores, NoduleVolumes
from monai_lung.metrics.slices import SliceScores
from monai_lung.transforms import FinderTargetsd, OffCentred, PickPointsd  # 0.2.0's stored configs name them here

__all__ = [
    "DescriptionScores",
    "FinderCalibrator",
    "FinderPrecision",
    "FinderScores",
    "FinderTargetsd",
    "NoduleDice",
    "NoduleScores",
    "NoduleVolumes",
    "OffCentred",
    "OutlinerCalibrator",
    "PickPointsd",
    "SliceScores",
]
