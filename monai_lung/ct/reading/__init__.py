"""The one reader of CT and masks: DICOM, NIfTI, NRRD and MetaImage."""

from monai_lung.ct.reading.finding import find_scans
from monai_lung.ct.reading.masks import read_mask
from monai_lung.ct.reading.scans import only_scan, read_scan
from monai_lung.ct.reading.source import ScanSource

__all__ = ["ScanSource", "find_scans", "only_scan", "read_mask", "read_scan"]
