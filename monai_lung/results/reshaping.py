"""Small corrections of an outline: a step tighter or looser, and strokes of a brush."""

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import box_around, corner_of
from monai_lung.ct.grid import Box
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError
from monai_lung.results.findings import Finding, Findings
from monai_lung.results.regions import Region

STEP_SHARE = 0.15  # of the volume, or half of the outermost layer if that is less
SMOOTHING_PIXELS = 1.5


def tighten(findings: Findings, label: int, scan: Scan) -> None:
    """Give up the rim's least likely voxels."""
    box, mask, likelihood = _surroundings(findings[label], scan)
    tighter = mask & ~_first(mask & ~ndimage.binary_erosion(mask), likelihood, mask)
    findings.correct(label, tighter, scan, box)


def loosen(findings: Findings, label: int, scan: Scan) -> None:
    """Take in the most likely voxels around the rim."""
    box, mask, likelihood = _surroundings(findings[label], scan)
    around = Region(box, ndimage.binary_dilation(mask)).without(findings.outlines.values())
    findings.correct(label, mask | _first(around, -likelihood, mask), scan, box)


def paint(findings: Findings, label: int | None, voxels: np.ndarray, scan: Scan, erase: bool = False) -> int:
    """Add rows of (slice, row, column) to an outline, or erase them. With no label they are a new finding.

    Other findings' voxels stay theirs. Returns the label.
    """
    if voxels.ndim != 2 or not len(voxels) or np.any((voxels < 0) | (voxels >= scan.hu.shape)):
        raise InputError("The stroke lies outside the scan.")
    own = None if label is None else _editable(findings[label]).outline
    corners = np.concatenate([voxels, _ends(own.box)]) if own else voxels
    box = box_around(corners.min(axis=0), corners.max(axis=0), scan.hu.shape)
    mask = _within(box, own.box, own.mask) if own else np.zeros(scan.hu[box].shape, bool)
    stroke = np.zeros_like(mask)
    stroke[tuple((voxels - corner_of(box)).T)] = True
    painted = mask & ~stroke if erase else mask | Region(box, stroke).without(findings.outlines.values())
    if np.array_equal(painted, mask):
        raise InputError("The stroke changed nothing. It works on the selected finding, and leaves the others alone.")
    if label is None:
        return findings.draw(painted, scan, box)
    findings.correct(label, painted, scan, box)
    return label


def _editable(finding: Finding) -> Finding:
    if finding.is_rejected or finding.same_as:
        raise InputError(f"Finding {finding.label} is {'rejected' if finding.is_rejected else finding.nodule.status}.")
    return finding


def _surroundings(finding: Finding, scan: Scan) -> tuple[Box, np.ndarray, np.ndarray]:
    """A box, the outline in it, and how likely each voxel is to belong: by the outline's shape and by the network."""
    if (own := _editable(finding).outline) is None:
        raise InputError(f"Finding {finding.label} has no outline. Paint one.")
    low, high = _ends(own.box)
    box, spacing_mm = box_around(low - 1, high + 1, scan.hu.shape), scan.grid.spacing_mm
    mask = _within(box, own.box, own.mask)
    likelihood = ndimage.gaussian_filter(
        mask.astype(float), SMOOTHING_PIXELS * spacing_mm.min() / spacing_mm, mode="constant"
    )
    if drawn := next((each.probabilities for each in (finding, *finding.earlier) if each.probabilities), None):
        likelihood += 2 * _within(box, *drawn)
    return box, mask, likelihood.round(6)  # so that equal voxels go together


def _first(layer: np.ndarray, order: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """One step's worth of the layer's voxels."""
    if not layer.any():
        raise InputError("The outline has no room to grow.")
    return layer & (order <= np.quantile(order[layer], min(STEP_SHARE * mask.sum() / layer.sum(), 0.5)))


def _ends(box: Box) -> np.ndarray:
    return np.array([(part.start, part.stop - 1) for part in box]).T


def _within(box: Box, source: Box, values: np.ndarray) -> np.ndarray:
    """`values` of the box `source`, as seen in `box`."""
    seen = np.zeros([part.stop - part.start for part in box], values.dtype)
    if shared := Region(box, seen).shared_with(Region(source, values)):
        seen[shared[0]] = values[shared[1]]
    return seen
