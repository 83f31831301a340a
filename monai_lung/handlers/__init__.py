"""Ignite handlers for the bundles' trainers and evaluators."""

from monai_lung.handlers.calibration import FinalCalibration, calibrate_bundle
from monai_lung.handlers.epochs import BestModelSelector, EpochSeeder, LossProgress, RunCheckpointer
from monai_lung.handlers.evaluation import EvaluationReport
from monai_lung.handlers.froc import FROCPlot
from monai_lung.handlers.inverted import InvertedMaskSaver
from monai_lung.handlers.masks import MaskSaver
from monai_lung.handlers.mining import MistakeMiner
from monai_lung.handlers.overlays import OverlayPicture
from monai_lung.handlers.tracking import MLflowTracker

__all__ = [
    "BestModelSelector",
    "EpochSeeder",
    "EvaluationReport",
    "FROCPlot",
    "FinalCalibration",
    "InvertedMaskSaver",
    "LossProgress",
    "MLflowTracker",
    "MaskSaver",
    "MistakeMiner",
    "OverlayPicture",
    "RunCheckpointer",
    "calibrate_bundle",
]
