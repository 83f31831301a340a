"""The bundles' training samples, drawn from a cache on disk so that memory does not grow with the data."""

from monai_lung.datasets.check import CheckCubes
from monai_lung.datasets.describer import RatedNodules
from monai_lung.datasets.finder import FinderPatches
from monai_lung.datasets.outliner import ChestViews, NoduleViews

__all__ = ["CheckCubes", "ChestViews", "FinderPatches", "NoduleViews", "RatedNodules"]
