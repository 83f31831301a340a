"""Inferers that run the command line's pipeline on a torch network."""

from monai_lung.inferers.describe import DescribeInferer
from monai_lung.inferers.find import CheckInferer, FindInferer
from monai_lung.inferers.outline import OutlineInferer

__all__ = ["CheckInferer", "DescribeInferer", "FindInferer", "OutlineInferer"]
