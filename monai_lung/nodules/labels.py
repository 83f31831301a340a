"""The nodules in a label, and points inside them."""

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import bounding_box, corner_of
from monai_lung.ct.grid import Box
from monai_lung.errors import InputError

TOUCHING = np.ones((3, 3, 3), bool)
# Pieces of one value that lie further apart than this are different nodules.
MAX_GAP_MM = 20.0


def split_nodules(label: np.ndarray) -> list[tuple[int, Box, np.ndarray]]:
    """Each nodule's number, box and mask in that box.

    A label with one value, such as 0/1 or 0/255, is split into its connected parts; any other by value.
    """
    label = label.astype(np.min_scalar_type(int(label.max())), copy=False)
    if len(np.unique(label[label > 0])) == 1:
        label, _ = ndimage.label(label, TOUCHING)
    return [(value, box, label[box] == value) for value, box in enumerate(ndimage.find_objects(label), 1) if box]


def refuse_distant_pieces(mask: np.ndarray, spacing_mm: np.ndarray, name: object, advice: str) -> None:
    """Measured as one, a nodule and a stray voxel would be as wide as the distance between them."""
    gap_mm = max(
        (np.diff(np.unique(indices)).max(initial=1) - 1) * step
        for indices, step in zip(mask.nonzero(), spacing_mm, strict=True)
    )
    if gap_mm > MAX_GAP_MM:
        raise InputError(f"{name} gives one value to regions {gap_mm:.0f} mm apart. {advice}")


def inner_point(mask: np.ndarray, spacing_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random voxel among the half of the mask's voxels that lie deepest inside it."""
    box = bounding_box(mask)
    depth_mm = ndimage.distance_transform_edt(np.pad(mask[box], 1), sampling=spacing_mm)[1:-1, 1:-1, 1:-1]
    return corner_of(box) + rng.choice(np.argwhere(depth_mm >= np.median(depth_mm[depth_mm > 0])))


def centre_and_width(voxels: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, float]:
    """The voxel nearest the centroid, and the diameter in mm of the axial circle about it that holds them all."""
    centre = voxels[np.linalg.norm((voxels - voxels.mean(axis=0)) * spacing_mm, axis=1).argmin()]
    return centre, 2 * float(np.linalg.norm(((voxels - centre) * spacing_mm)[:, 1:], axis=1).max())
