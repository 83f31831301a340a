"""Which nodule is which, and what lies at a nodule's place in a scan that lists none there."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import corner_of
from monai_lung.ct.scan import Scan
from monai_lung.nodules.nodule import Nodule

ToOther = Callable[[np.ndarray], np.ndarray]  # points in one scan to their places in the other

SLACK_MM = 3.5  # the registration's error stays within about 3 mm
LEAST_REMAINS = 0.6


def pairs_of(own: Sequence[Nodule], others: Sequence[Nodule], to_other: ToOther) -> dict[int, int]:
    """Labels, one to one. Likeness in size counts too, so that a mass is not paired with a speck beside it."""
    ranked = []
    for nodule in own:
        place_mm = to_other(np.array(nodule.centre_mm))
        for other in others:
            small, large = sorted(each.diameter_mm or 0 for each in (nodule, other))
            if (apart_mm := np.linalg.norm(place_mm - other.centre_mm)) <= large / 2 + SLACK_MM:
                ranked.append((apart_mm + (large - small) / 2, nodule.label, other.label))
    pairs: dict[int, int] = {}
    for _, label, other_label in sorted(ranked):
        if label not in pairs and other_label not in pairs.values():
            pairs[label] = other_label
    return pairs


def voxels_mm(nodule: Nodule, mask: np.ndarray, scan: Scan) -> np.ndarray:
    """Where the voxels of its outline lie, the innermost first, and at most a few thousand of them."""
    assert nodule.box
    depth = ndimage.distance_transform_edt(np.pad(mask, 1), scan.grid.spacing_mm)[1:-1, 1:-1, 1:-1][mask]
    voxels = np.argwhere(mask)[np.argsort(-depth, kind="stable")] + corner_of(nodule.box)
    return scan.grid.to_mm(voxels[:: len(voxels) // 2000 + 1])


def remains(points_mm: np.ndarray, scan: Scan, places_mm: np.ndarray, other: Scan) -> float:
    """How much of a nodule's density above the lung's is at its place in the other scan: 1 if all, 0 if none."""
    nudges_mm = SLACK_MM / 3 * (np.array(list(np.ndindex(3, 3, 3))) - 1)
    contrasts = []
    for points, each in ((points_mm, scan), (places_mm, other)):
        wide = points.mean(axis=0) + (points - points.mean(axis=0)) * 1.5 + 5 * nudges_mm[:, None]
        inside, around = (
            ndimage.map_coordinates(each.hu, each.grid.to_index(these).T, float, order=1, mode="nearest")
            for these in (points + nudges_mm[:, None], wide)
        )
        contrasts.append(inside.mean(axis=0).max() - np.percentile(around, 20))
    return float(contrasts[1] / max(contrasts[0], 1))
