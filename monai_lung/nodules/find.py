"""Find nodule candidates in a scan."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.grid import Box, Grid, Point
from monai_lung.ct.scan import Scan
from monai_lung.nodules.labels import TOUCHING, box_around, box_of, corner_of
from monai_lung.nodules.model import Predict
from monai_lung.nodules.slabs import FindSettings, channels_at, to_slabs
from monai_lung.nodules.views import sample

__all__ = ["Candidate", "FindSettings", "find_candidates"]

LOWEST_PROBABILITY = 0.05
CONTEXT_MM = 12.0  # shown around the lungs, so that the pleura is seen with its chest wall
LUNG_TOLERANCE_MM = 3.0
SAME_CANDIDATE_MM = 5.0
SLICES_PER_BATCH = 4


@dataclass(frozen=True)
class Candidate:
    point_mm: Point
    probability: float


def find_candidates(scan: Scan, lungs: np.ndarray | None, predict: Predict, settings: FindSettings) -> list[Candidate]:
    """Candidates at or above the threshold, most probable first. With no `lungs`, the whole image is searched."""
    spacing_mm, box = scan.grid.spacing_mm.round(4), search_box(scan.grid, lungs)
    slabs = to_slabs(scan.hu[box], spacing_mm[0], settings)
    probability, steps = search(slabs, spacing_mm, None if lungs is None else lungs[box], predict, settings)
    found = peaks(probability, steps * spacing_mm, min(LOWEST_PROBABILITY, settings.threshold))
    candidates = []
    for peak, score in found:
        voxel = np.minimum((peak * steps).round().astype(int), np.array(slabs.shape) - 1) + corner_of(box)
        reach = LUNG_TOLERANCE_MM // spacing_mm
        in_lung = lungs is None or lungs[box_around(voxel - reach, voxel + reach, lungs.shape)].any()
        if in_lung and score >= settings.threshold:
            x, y, z = scan.grid.to_mm(voxel).tolist()
            candidates.append(Candidate((x, y, z), score))
    return candidates


def search_box(grid: Grid, lungs: np.ndarray | None) -> Box:
    if lungs is None:
        return tuple(slice(0, size) for size in grid.shape)
    box, reach = box_of(lungs > 0), CONTEXT_MM / grid.spacing_mm.round(4)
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
            box, reach = box_of(shadow), CONTEXT_MM / settings.pixel_mm
            stop = np.array([part.stop for part in box])
            rows, columns = box_around(corner_of(box) / steps[1:] - reach, stop / steps[1:] + reach, tuple(shape[1:]))
        needed, places = np.unique(indices[:, None] + offsets, return_inverse=True)
        planes = sample(channels_at(slabs, needed), np.mgrid[rows, columns] * steps[1:, None, None]) / 255
        probability[start : start + len(indices), rows, columns] = predict(planes[places])
    return probability, steps


def peaks(probability: np.ndarray, spacing_mm: np.ndarray, lowest: float) -> list[tuple[np.ndarray, float]]:
    """Each blob's central voxel and highest probability, best first. Peaks joined by a high ridge are one blob."""
    found = []
    parts, _ = ndimage.label(probability >= lowest, TOUCHING)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        values = probability[box] * (parts[box] == number)
        taken = np.zeros(values.shape, bool)
        while (free := values * ~taken).max() >= lowest:
            top = np.unravel_index(free.argmax(), free.shape)
            hills, _ = ndimage.label(values >= 0.6 * values[top], TOUCHING)
            hill = hills == hills[top]
            voxels = np.argwhere(hill)
            if not taken[hill].any():
                middle = np.average(voxels, axis=0, weights=values[hill] ** 4)
                centre = voxels[np.linalg.norm((voxels - middle) * spacing_mm, axis=1).argmin()]
                found.append((centre + corner_of(box), float(values[top])))
            taken |= hill
    kept: list[tuple[np.ndarray, float]] = []
    centres_mm = np.empty((0, 3))
    for centre, score in sorted(found, key=lambda peak: -peak[1]):
        if not (np.linalg.norm(centres_mm - centre * spacing_mm, axis=1) < SAME_CANDIDATE_MM).any():
            kept.append((centre, score))
            centres_mm = np.vstack([centres_mm, centre * spacing_mm])
    return kept
