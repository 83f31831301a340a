"""Turning LIDC-IDRI's contours into masks, voxel for voxel as pylidc does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monai_lung.ct.grid import Box


@dataclass(frozen=True, eq=False)
class Contour:
    """A closed line of (row, column) pixels in one slice, around a nodule or around a hole in it."""

    slice_index: int
    pixels: np.ndarray
    is_hole: bool = False


def fill_polygon(vertices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels inside a polygon of whole (row, column) vertices, by the even-odd rule along each column."""
    start, step = vertices, np.roll(vertices, -1, axis=0) - vertices
    widths = np.abs(step[:, 1])
    edge = np.repeat(np.arange(len(vertices)), widths)
    start, step = start[edge], step[edge]
    # An edge crosses the columns between its ends, the right end's included, so a shared vertex counts once.
    across = np.arange(len(edge)) - (np.cumsum(widths) - widths)[edge] + 1 + np.minimum(step[:, 1], 0)
    down, remainder = np.divmod(across * step[:, 0], step[:, 1])
    # A pixel exactly on an edge lies before the crossing only if the edge runs to the right.
    first_row_after = start[:, 0] + down + ((remainder != 0) | (step[:, 1] > 0))
    crossings = np.zeros((shape[0] + 1, shape[1]), np.uint8)
    np.bitwise_xor.at(crossings, (first_row_after, start[:, 1] + across), 1)
    return np.bitwise_xor.accumulate(crossings, axis=0)[:-1].astype(bool)


def contour_voxels(contours: Sequence[Contour]) -> np.ndarray:
    """The (slice, row, column) index of every pixel on the lines."""
    slices = np.repeat([contour.slice_index for contour in contours], [len(contour.pixels) for contour in contours])
    return np.column_stack([slices, np.concatenate([contour.pixels for contour in contours])])


def box_around(contours: Sequence[Contour]) -> Box:
    voxels = contour_voxels(contours)
    return tuple(slice(int(low), int(high) + 1) for low, high in zip(voxels.min(0), voxels.max(0), strict=True))


def rasterise(contours: Sequence[Contour], box: Box) -> np.ndarray:
    """One outline as a mask over `box`. The lines mark the first pixels outside the nodule, so they are left out."""
    mask = np.zeros([part.stop - part.start for part in box], bool)
    for contour in sorted(contours, key=lambda contour: contour.is_hole):
        plane = mask[contour.slice_index - box[0].start]
        pixels = contour.pixels - (box[1].start, box[2].start)
        plane[fill_polygon(pixels, plane.shape)] = not contour.is_hole
        plane[pixels[:, 0], pixels[:, 1]] = False
    return mask
