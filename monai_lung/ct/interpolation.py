"""Linear interpolation along an axis, or at scattered places in planes. Beyond an array's edge, the edge repeats."""

import numpy as np
from numpy.typing import ArrayLike


def interpolate(array: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """A volume at these fractional positions along one axis."""
    below, weights = np.divmod(np.clip(np.round(positions, 6), 0, array.shape[axis] - 1), 1)

    def taken(indices: np.ndarray) -> np.ndarray:
        # Indexing, unlike take(), does not first copy a whole volume that is not contiguous.
        values = array[indices.astype(int)] if axis == 0 else array.take(indices.astype(int), axis)
        return values.astype(np.float32, copy=False)

    result = taken(below)
    if weights.any():
        rise = taken(np.minimum(below + 1, array.shape[axis] - 1))
        rise -= result
        rise *= weights.astype(np.float32).reshape(-1, *[1] * (2 - axis))
        result += rise
    return result


def corners_and_shares(positions: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The four pixels around each position, as indices into the flattened plane, and the share of each.

    `positions` is (2, ...) rows and columns, and `sizes`, the planes' rows and columns, broadcasts to it.
    """
    last = sizes - 1
    positions = np.minimum(np.maximum(positions, 0), last.astype(positions.dtype))
    low = np.floor(positions)
    down, across = (positions - low).astype(np.float32, copy=False)
    top, left = low.astype(np.intp)
    corners = np.empty((4, *top.shape), np.intp)
    corners[0] = top * sizes[1] + left
    corners[1] = corners[0] + (across > 0)
    corners[2:] = corners[:2] + (down > 0) * sizes[1]
    shares = np.array([1 - down, down])[:, None] * np.array([1 - across, across])
    return corners, shares.reshape(corners.shape)


class Sampler:
    """Reads planes of one `size` at the same (2, ...) positions."""

    def __init__(self, positions: np.ndarray, size: tuple[int, ...]) -> None:
        self.shape = positions.shape[1:]
        self.corners, self.shares = corners_and_shares(positions.reshape(2, -1), np.array(size)[:, None])

    def __call__(self, planes: np.ndarray, which: ArrayLike | None = None) -> np.ndarray:
        """`which` picks some planes without copying them. By default all are read."""
        if which is None:
            values = planes.reshape(len(planes), -1).take(self.corners, axis=1)
        else:
            values = np.array([planes[index].take(self.corners) for index in np.ravel(which).tolist()])
        return np.einsum("pcn,cn->pn", values.astype(np.float32), self.shares).reshape(-1, *self.shape)


def sample(planes: np.ndarray, positions: np.ndarray, which: ArrayLike | None = None) -> np.ndarray:
    return Sampler(positions, planes.shape[1:])(planes, which)
