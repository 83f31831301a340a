"""The files that `segment` and `measure` write for one scan."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from monai_lung.ct.parallel import together
from monai_lung.ct.scan import Scan
from monai_lung.ct.writing import write_volume
from monai_lung.errors import InputError
from monai_lung.nodules.result import Result
from monai_lung.reports.html import write_report
from monai_lung.reports.nodule_table import nodule_row
from monai_lung.results.folder import Layout, Record

MASK, PROBABILITY, REPORT, SEG, SR = "nodules.nii.gz", "probability.nii.gz", "report.html", "seg.dcm", "sr.dcm"
THICKEST_SEARCHED_MM = 3
SMALLEST_LEARNT_MM = 3
NODULE_LAYOUT = Layout(
    record="record.json",
    files=(MASK, PROBABILITY, REPORT, SEG, SR),
    scan_table="scans.csv",
    scan_columns=("seriesuid", "path", "status", "nodules", "slice_thickness_mm", "kernel", "outlines", "message"),
    nodule_table="nodules.csv",
)


def import_writers(scan: Scan) -> None:
    """Their libraries are slow to import, and that takes one core, so it is best done beside other work."""
    import_module("SimpleITK")
    if scan.info.dicom_files:
        import_module("monai_lung.reports.dicom")


def write_outputs(result: Result, folder: Path, probability_map: bool = False) -> Record:
    """Write the files, and return the scan's rows of the two tables and the models that made them."""
    scan, message = result.scan, ""
    together(lambda: write_report(folder / REPORT, result), lambda: _write_volumes(result, folder, probability_map))
    if scan.info.dicom_files and result.outlined:
        from monai_lung.reports.dicom import write_seg_and_sr  # highdicom is slow to import

        try:
            write_seg_and_sr(folder / SEG, folder / SR, result)
        except InputError as error:
            message = f"No {SEG} or {SR} was written: {error}."
    return {
        "scan": {
            "nodules": len(result.outlined),
            "slice_thickness_mm": scan.info.slice_thickness_mm,
            "kernel": scan.info.kernel,
            "outlines": "found" if "finder" in result.models else "points" if result.models else "mask",
            "message": " ".join(filter(None, [*_remarks(result), message])),
        },
        "nodules": [nodule_row(scan.info.id, nodule) for nodule in result.nodules],
    }


def _write_volumes(result: Result, folder: Path, probability_map: bool) -> None:
    scan = result.scan
    smallest_type = np.min_scalar_type(max((nodule.label for nodule in result.outlined), default=0))
    write_volume(folder / MASK, scan.to_stored(result.labels.astype(smallest_type)), scan.stored_grid)
    if probability_map and result.outlines:
        write_volume(folder / PROBABILITY, scan.to_stored(result.outlines.probability_map()), scan.stored_grid)


def _remarks(result: Result) -> Iterator[str]:
    slice_mm = result.scan.grid.spacing_mm[0]
    if "finder" in result.models and round(slice_mm, 1) > THICKEST_SEARCHED_MM:
        yield f"The slices are {slice_mm:.1f} mm apart, so the finder may miss small nodules."
    for nodule in result.nodules:
        if nodule.diameter_mm is None:
            yield f"Point {nodule.label}: {nodule.status}."
        elif nodule.cut_by_edge:
            yield f"Nodule {nodule.label} is cut by the edge of the scan or of the network's view."
        elif result.models and nodule.diameter_mm < SMALLEST_LEARNT_MM:
            yield f"Nodule {nodule.label} is under {SMALLEST_LEARNT_MM} mm, and may be a vessel."
        if nodule.unsure:
            yield f"The network is unsure of nodule {nodule.label}'s outline: check it."
