"""The blobs in a probability map."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import box_around, corner_of
from monai_lung.nodules.labels import TOUCHING

HILL_SHARE = 0.7  # a blob reaches down to this share of its peak
SAME_BLOB_MM = 5.0
LARGEST_BLOB_MM = 50.0


@dataclass(frozen=True, eq=False)
class Peak:
    centre: np.ndarray
    probability: float
    voxels: np.ndarray


def peaks(probability: np.ndarray, spacing_mm: np.ndarray, lowest: float) -> list[Peak]:
    """The blobs that reach `lowest`, highest first. Peaks close together or joined by a high ridge are one blob.

    Raising `lowest` only drops blobs from the end of the list.
    """
    found: list[Peak] = []
    centres_mm = np.empty((0, 3))
    taken = np.zeros(probability.shape, bool)
    reach = LARGEST_BLOB_MM / 2 / spacing_mm
    for top in _local_maxima(probability, lowest):
        if taken[tuple(top)]:
            continue
        box, height = box_around(top - reach, top + reach, probability.shape), float(probability[tuple(top)])
        hills, _ = ndimage.label(probability[box] >= HILL_SHARE * height, TOUCHING)
        hill = hills == hills[tuple(top - corner_of(box))]
        is_new = not taken[box][hill].any()
        taken[box] |= hill
        if is_new:
            voxels = np.argwhere(hill) + corner_of(box)
            middle = np.average(voxels, axis=0, weights=probability[box][hill] ** 4)
            centre = voxels[np.linalg.norm((voxels - middle) * spacing_mm, axis=1).argmin()]
            if not (np.linalg.norm(centres_mm - centre * spacing_mm, axis=1) < SAME_BLOB_MM).any():
                found.append(Peak(centre, height, voxels))
                centres_mm = np.vstack([centres_mm, centre * spacing_mm])
    return found


def _local_maxima(probability: np.ndarray, lowest: float) -> np.ndarray:
    """Highest first. Only voxels that reach `lowest` are looked at, and those are few."""
    voxels = np.argwhere(probability >= lowest)
    values = probability[tuple(voxels.T)]
    for step in np.argwhere(TOUCHING) - 1:
        neighbours = np.clip(voxels + step, 0, np.array(probability.shape) - 1)
        highest = values >= probability[tuple(neighbours.T)]
        voxels, values = voxels[highest], values[highest]
    return voxels[np.argsort(-values, kind="stable")]
