"""The stage that searches a scan for candidates."""

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import bounding_box, box_around, corner_of
from monai_lung.ct.grid import Box, Grid
from monai_lung.ct.lungs import NoLungsError, segment_lungs
from monai_lung.ct.lungs.coarse import AERATED_BELOW_HU
from monai_lung.ct.lungs.thinned import CoarseLungs
from monai_lung.ct.scan import Scan
from monai_lung.nodules.find.peaks import Peak, peaks
from monai_lung.nodules.find.slabs import FindSettings, channels_at, resample_planes, to_slabs
from monai_lung.nodules.model import Model, Predict
from monai_lung.nodules.nodule import Candidate
from monai_lung.nodules.result import Result

__all__ = ["RULES", "FindSettings", "find", "find_candidates"]

RULES = 1  # rises with every change to this stage, or to the lung mask, that can change a candidate
CONTEXT_MM = 12.0  # shown around the lungs, so that the pleura is seen with its chest wall
LUNG_TOLERANCE_MM = 3.0
SLICES_PER_BATCH = 4
WIDEST_CROP_MM = 160.0
AERATED_HU = (-950, AERATED_BELOW_HU)
LEAST_AERATED_SHARE = 0.01


def find(result: Result, model: Model) -> None:
    lungs = lungs_to_search(result.scan)
    result.candidates = find_candidates(result.scan, lungs, model.predict, FindSettings(**model.settings))
    result.lungs = CoarseLungs.of(result.scan, lungs)


def find_candidates(scan: Scan, lungs: np.ndarray | None, predict: Predict, settings: FindSettings) -> list[Candidate]:
    """Candidates at or above the threshold, most probable first. With no `lungs`, the whole image is searched."""
    spacing_mm, box = scan.grid.spacing_mm.round(4), search_box(scan.grid, lungs)
    slabs = to_slabs(scan.hu[box], spacing_mm[0], settings)
    probability, steps = search(slabs, spacing_mm, None if lungs is None else lungs[box], predict, settings)
    candidates = []
    for peak in peaks(probability, steps * spacing_mm, settings.threshold):
        voxel = (peak.centre * steps).round().astype(int) + corner_of(box)
        if lungs is None or near_lung(lungs, voxel, spacing_mm):
            x, y, z = scan.grid.to_mm(voxel).tolist()
            candidates.append(Candidate((x, y, z), peak.probability, *_on_scan(peak, steps, box)))
    return candidates


def candidate_rows(candidates: list[Candidate]) -> np.ndarray:
    """Rows of x, y, z and probability."""
    return np.reshape([(*each.point_mm, each.probability) for each in candidates], (-1, 4))


def near_lung(lungs: np.ndarray, voxel: np.ndarray, spacing_mm: np.ndarray) -> bool:
    reach = LUNG_TOLERANCE_MM // spacing_mm
    return bool(lungs[box_around(voxel - reach, voxel + reach, lungs.shape)].any())


def _on_scan(peak: Peak, steps: np.ndarray, searched: Box) -> tuple[Box, np.ndarray]:
    low, high = peak.voxels.min(axis=0), peak.voxels.max(axis=0)
    blob = np.zeros(high - low + 1, np.uint8)
    blob[tuple((peak.voxels - low).T)] = 1
    corner = corner_of(searched)
    box = box_around(corner + (low - 0.5) * steps, corner + (high + 0.5) * steps, tuple(part.stop for part in searched))
    offset, shape = (corner_of(box) - corner) / steps - low, [part.stop - part.start for part in box]
    return box, ndimage.affine_transform(blob, 1 / steps, offset, shape, order=0, mode="grid-constant") > 0


def search_box(grid: Grid, lungs: np.ndarray | None) -> Box:
    if lungs is None:
        return tuple(slice(0, size) for size in grid.shape)
    box, reach = bounding_box(lungs), CONTEXT_MM / grid.spacing_mm.round(4)
    return box_around(corner_of(box) - reach, np.array([part.stop - 1 for part in box]) + reach, grid.shape)


def search(
    slabs: np.ndarray, spacing_mm: np.ndarray, lungs: np.ndarray | None, predict: Predict, settings: FindSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The network's probabilities on its own grid, and that grid's steps in voxels of `slabs`."""
    stride = max(round(settings.slab_mm / spacing_mm[0] - 0.2), 1)
    steps = np.array([stride, *(settings.pixel_mm / spacing_mm[1:])])
    shape = ((np.array(slabs.shape) - 1) // steps + 1).astype(int)
    offsets = settings.channel_offsets(spacing_mm[0])
    probability = np.zeros(shape, np.float32)
    for start in range(0, shape[0], SLICES_PER_BATCH):
        indices = np.arange(start, min(start + SLICES_PER_BATCH, shape[0])) * stride
        rows, columns = slice(0, shape[1]), slice(0, shape[2])
        if lungs is not None:
            shadow = lungs[indices].any(axis=0)
            if not shadow.any():
                continue
            box, reach = bounding_box(shadow), CONTEXT_MM / settings.pixel_mm
            stop = np.array([part.stop for part in box])
            rows, columns = box_around(corner_of(box) / steps[1:] - reach, stop / steps[1:] + reach, tuple(shape[1:]))
        needed, places = np.unique(indices[:, None] + offsets, return_inverse=True)
        planes = resample_planes(channels_at(slabs, needed), np.r_[rows] * steps[1], np.r_[columns] * steps[2]) / 255
        probability[start : start + len(indices), rows, columns] = predict(planes[places.reshape(len(indices), -1)])
    return probability, steps


def is_crop(grid: Grid) -> bool:
    """Whether an image is too small for a lung mask: a region about a nodule, or a single slice."""
    return bool((grid.spacing_mm * grid.shape).max() <= WIDEST_CROP_MM or grid.shape[0] == 1)


def lungs_to_search(scan: Scan) -> np.ndarray | None:
    """The lung mask, or None for a crop, all of which is searched."""
    if not is_crop(scan.grid):
        return segment_lungs(scan)
    if ((scan.hu > AERATED_HU[0]) & (scan.hu < AERATED_HU[1])).mean() < LEAST_AERATED_SHARE:
        raise NoLungsError(f"{scan.info.path or 'The image'} shows no lungs, so there is nothing to search.")
    return None
