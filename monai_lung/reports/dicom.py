"""Writing the DICOM SEG and SR together, since one refers to the other."""

import warnings
from pathlib import Path

from monai_lung.errors import InputError
from monai_lung.files import written_whole
from monai_lung.nodules.result import Result
from monai_lung.reports.dicom_seg import build_segmentation
from monai_lung.reports.dicom_sources import source_planes
from monai_lung.reports.dicom_sr import build_measurement_report


def write_seg_and_sr(seg_path: Path, sr_path: Path, result: Result) -> None:
    """For a DICOM scan with at least one outline. InputError, and no file, if its headers cannot be referred to."""
    # The libraries' warnings and errors quote header values, the patient's name among them.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            sources, planes = source_planes(result.scan, result.labels)
            segmentation = build_segmentation(result, sources, planes)
            report = build_measurement_report(result, sources, segmentation)
            with written_whole(seg_path) as seg_temporary, written_whole(sr_path) as sr_temporary:
                segmentation.save_as(seg_temporary)
                report.save_as(sr_temporary)
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError("the CT's headers break the DICOM standard; dciodvfy shows where") from error
