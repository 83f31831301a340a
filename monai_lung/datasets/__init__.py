"""Data sets whose samples mix several items, which a transform cannot."""

from monai_lung.datasets.finder import FinderPatches

__all__ = ["FinderPatches"]
