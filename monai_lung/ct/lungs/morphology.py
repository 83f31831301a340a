"""Morphology in millimetres. SciPy's own is many times slower for balls of these sizes."""

import numpy as np

from monai_lung.ct.grid import Box

_BEYOND = 127  # squared distances are scaled to stay below this, so that two of them add up within a byte


def dilate(mask: np.ndarray, radius_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    """Dilation by a ball, as a distance transform taken one axis at a time. An infinite spacing skips an axis."""
    squared = (~mask).view(np.uint8) * np.uint8(_BEYOND)
    for axis, step_mm in enumerate(spacing_mm):
        source, squared = squared, squared.copy()
        nearest = squared.swapaxes(0, axis)
        for shift in range(1, int(radius_mm / step_mm) + 1):
            moved = (source + np.uint8(round((_BEYOND - 1) * (shift * step_mm / radius_mm) ** 2))).swapaxes(0, axis)
            np.minimum(nearest[shift:], moved[:-shift], out=nearest[shift:])
            np.minimum(nearest[:-shift], moved[shift:], out=nearest[:-shift])
    return squared < _BEYOND


def erode(mask: np.ndarray, radius_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    """Erosion by a ball. The array's faces do not erode."""
    return ~dilate(~mask, radius_mm, spacing_mm)


def close(mask: np.ndarray, radius_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    """Fill what a ball rolling around the mask cannot reach. The ball may leave the array in plane."""
    rows, columns = np.ceil(radius_mm / spacing_mm[1:]).astype(int)
    padded = np.pad(mask, ((0, 0), (rows, rows), (columns, columns)))
    return erode(dilate(padded, radius_mm, spacing_mm), radius_mm, spacing_mm)[:, rows:-rows, columns:-columns]


def bounding_box(mask: np.ndarray, margin: int = 0) -> Box:
    plane = mask.any(axis=0)
    spans = [np.flatnonzero(hit) for hit in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))]
    return tuple(slice(max(span[0] - margin, 0), span[-1] + 1 + margin) for span in spans)


def flood(markers: np.ndarray, hu: np.ndarray, levels_hu: np.ndarray) -> np.ndarray:
    """A watershed: labels spread through the voxels below each level in turn, so that they meet on thin walls."""
    labels = np.pad(markers, 1)
    height = np.pad(hu, 1, constant_values=levels_hu[-1]).ravel()
    flat = labels.ravel()
    steps = np.array(labels.strides) // labels.itemsize
    for level in levels_hu:
        free = (height < level) & (flat == 0)
        beside_free = np.zeros_like(free)
        for step in steps:
            beside_free[step:] |= free[:-step]
            beside_free[:-step] |= free[step:]
        front = np.flatnonzero(beside_free & (flat > 0))
        while front.size:
            reached = []
            for step in (*steps[::-1], *-steps[::-1]):
                source = front[free[front + step]]
                flat[source + step] = flat[source]
                free[source + step] = False
                reached.append(source + step)
            front = np.concatenate(reached)
    return labels[1:-1, 1:-1, 1:-1]
