"""Where a result's nodules came from, and what a reader must know of the scan that they were measured on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from monai_lung.ct.grid import Box
from monai_lung.ct.scan import Scan
from monai_lung.nodules.nodule import Nodule
from monai_lung.nodules.result import Result

THICKEST_MM = 3


def outlining(models: Mapping[str, Any]) -> dict[str, Any]:
    """Of models by role, those that decide what is found and drawn."""
    return {role: model for role, model in models.items() if role != "describer"}


def with_origin(result: Result, origin: str) -> Result:
    """Each nodule then carries its own history, and so can stand beside those of other runs."""
    drawn_by = outlining(result.models)
    nodules = [
        replace(with_slice_cautions(each, result.scan), origin=origin, drawn_by=drawn_by) for each in result.nodules
    ]
    return replace(result, nodules=nodules)


def with_slice_cautions(nodule: Nodule, scan: Scan) -> Nodule:
    across_gap = scan.gap_mm_at(nodule.box) is not None if nodule.box else None
    return replace(nodule, thick_slices=has_thick_slices(scan, nodule.box), across_gap=across_gap)


def has_thick_slices(scan: Scan, box: Box | None = None) -> bool:
    """Throughout, or at `box`, where slices may be missing."""
    return round(max(slice_mm(scan), (box and scan.gap_mm_at(box)) or 0), 1) > THICKEST_MM


def scan_notes(scan: Scan) -> list[str]:
    """Whole sentences that hold whatever is found in the scan."""
    thick = (
        f"The slices are {slice_mm(scan):.1f} mm thick or apart. Over {THICKEST_MM} mm, "
        "sizes are less reliable and small nodules are easily missed."
    )
    return [*scan.info.notes, *([thick] if has_thick_slices(scan) else [])]


def slice_mm(scan: Scan) -> float:
    """Along any axis, since a scan may have been stored as coronal or sagittal slices."""
    return max(float(scan.grid.spacing_mm.max()), scan.info.slice_thickness_mm or 0)
