"""A scan's findings as the page shows them."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np

from monai_lung.ct.boxes import corner_of
from monai_lung.ct.scan import Scan
from monai_lung.nodules.nodule import FOUND, MASK, POINT
from monai_lung.reports.nodule_table import cautions_of, description_words, nodule_row
from monai_lung.results import Finding, Findings

Json = dict[str, Any]
ORIGINS = {FOUND: "found", POINT: "your point", MASK: "your outline"}
# What the selected finding shows, from the columns of nodules.csv. A line is left out if a column of it is empty.
FACTS = {
    "Volume": "{volume_mm3:.0f} mm³",
    "90% interval": "{volume_low_mm3:.0f} to {volume_high_mm3:.0f} mm³",
    "Type": "{type_words}",
    "Solid part": "{solid_part}",
    "Lung-RADS": "{lung_rads}, at a first screening",
    "Malignancy": "{malignancy_rating:.1f} of 5: readers’ impression, not a probability of cancer",
    "Axial axes": "{long_axis_mm:.1f} × {short_axis_mm:.1f} mm",
    "Longest in 3D": "{longest_3d_diameter_mm:.1f} mm",
    "Mean density": "{mean_hu:.0f} HU",
    "Probability": "{probability:.2f}",
}


def panel_of(findings: Findings, scan: Scan) -> Json:
    rejected = [each for each in findings if each.is_rejected]
    progress = findings.progress
    return {
        "revision": findings.revision,
        "findings": [_described(each, scan) for each in sorted([*findings.shown, *rejected], key=lambda f: f.label)],
        "candidates": list(_open_candidates(findings, scan)),
        "review": progress.sentence,
        "state": progress.state,
        "isEmpty": not progress.total,
        "notes": [note for note in findings.all_notes if note not in findings.notes.get("scan", ())],
    }


def _described(finding: Finding, scan: Scan) -> Json:
    nodule = finding.nodule
    row = {column: value for column, value in nodule_row("", nodule).items() if value is not None}
    row |= description_words(nodule)
    described = {
        "label": finding.label,
        "decision": nodule.decision,
        "type": nodule.type,
        "origin": ORIGINS[nodule.origin],
        "canUndo": bool(finding.earlier),
        "cautions": cautions_of(nodule),
        "facts": [(name, text) for name, form in FACTS.items() if (text := _filled(form, row))],
    }
    if not (nodule.box and finding.region):
        title = f"{nodule.status}. {nodule.reason}" if nodule.reason else nodule.status
        return described | {"title": title, "voxel": scan.voxel_at(nodule.centre_mm).tolist(), "sizeMm": 0}
    mask, corner = finding.region.mask, corner_of(finding.region.box)
    voxels = np.argwhere(mask)  # the centroid of a ring or a crescent is not in it
    middle = voxels[np.linalg.norm((voxels - voxels.mean(axis=0)) * scan.grid.spacing_mm, axis=1).argmin()]
    return described | {
        "title": f"{nodule.mean_diameter_mm or nodule.mean_axial_diameter_mm:.1f} mm"
        + (f", {nodule.side} lung" if nodule.side else ""),
        "voxel": (corner + middle).tolist(),
        "sizeMm": nodule.longest_3d_diameter_mm,
        "outline": {
            "corner": corner.tolist(),
            "shape": mask.shape,
            "bits": base64.b64encode(np.packbits(mask).tobytes()).decode(),
        },
    }


def _filled(form: str, row: Json) -> str | None:
    try:
        return form.format_map(row)
    except KeyError:
        return None


def _open_candidates(findings: Findings, scan: Scan) -> Iterator[Json]:
    """Those that no finding stands for, not even a rejected one."""
    given = {tuple(scan.voxel_at(each.point_mm)) for each in findings if each.point_mm}
    for number, candidate in enumerate(findings.faint, 1):
        voxel = scan.voxel_at(candidate.point_mm)
        if tuple(voxel) not in given and not any(each.region.holds(voxel) for each in findings if each.region):
            yield {"label": f"c{number}", "voxel": voxel.tolist(), "probability": candidate.probability}
