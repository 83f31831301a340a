"""Which air is lung.

All air is divided into spaces along the walls that run through it, however faint: the trachea, a loop of bowel, the
table's foam, the room, each lung. Every space is then judged by what it looks like.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.lungs.coarse import AERATED_BELOW_HU, EDGE_BELOW_HU, Coarse
from monai_lung.ct.lungs.morphology import VOXEL, count_labels, darkest_neighbour, erode, flood, numbered_parts
from monai_lung.ct.parallel import together

FLOOD_LEVELS_HU = (-900, -800, -700, -600, -450, EDGE_BELOW_HU)
PADDING_BELOW_HU = -990
THINNEST_BODY_MM = 8.0  # table tops, clothes and cables are thinner
WALL_CONTRAST_HU = 150
SMALLEST_CORE_ML = 0.2

GAS_BELOW_HU = -900
DENSE_SHARE, WHOLLY_DENSE_SHARE = 0.33, 0.9
CUT_OFF_INSIDE_SHARE = 0.15  # a lung in a cardiac field of view has about 0.35
VESSEL_CONTRAST_HU = 80
VESSEL_RING_MM = 4.0
VESSEL_SHARE, SPARSE_VESSEL_SHARE = 0.006, 0.002  # of a space's interior; healthy lung has about 0.02
SMALLEST_LUNG_ML = 10.0
LARGE_SPACE_ML = 50.0  # more than the interior of any trachea
# The share of its surface that a space must have in common with lung to join it. Airways have up to 0.2.
GAS_CONTACT_SHARE, DENSE_CONTACT_SHARE = 0.35, 0.02


@dataclass(frozen=True, eq=False)
class Air:
    """A coarse scan's air, sorted, and the body around it."""

    lung: np.ndarray
    cores: np.ndarray  # air that is clear of any wall
    other_spaces: np.ndarray  # numbered from 1
    body: np.ndarray
    padding: np.ndarray  # one plane, for all slices


def sort_air(coarse: Coarse) -> Air:
    padding = _padding(coarse.hu)
    # Left as air, the padding and the blocks that it shares would join a cut-off lung to the room.
    rim = ndimage.maximum_filter(padding, 5, mode="constant", cval=padding.any())
    hu = np.where(rim, np.int16(0), coarse.hu)
    (cores, spaces), body, ring = together(
        lambda: _cores_and_spaces(hu, coarse), lambda: _body(coarse), lambda: _brightest_on_ring(hu, coarse.spacing_mm)
    )
    count = spaces.max() + 1
    is_lung, faces, dense = together(
        lambda: _looks_like_lung(spaces, hu, ring, body, coarse),
        lambda: _faces(spaces),
        lambda: _shares(spaces[cores], hu[cores] > GAS_BELOW_HU, count),
    )
    lung = _join_fragments(faces, is_lung, dense > 0.5)[spaces]
    spaces[lung] = 0
    return Air(lung, cores, spaces, body, padding)


def _cores_and_spaces(hu: np.ndarray, coarse: Coarse) -> tuple[np.ndarray, np.ndarray]:
    cores = erode((hu < AERATED_BELOW_HU) & (hu < darkest_neighbour(hu) + WALL_CONTRAST_HU), 1, VOXEL)
    return cores, flood(numbered_parts(cores, SMALLEST_CORE_ML / coarse.voxel_ml), hu, FLOOD_LEVELS_HU)


def _padding(hu: np.ndarray) -> np.ndarray:
    """The pixels outside the reconstructed circle, where every pixel has the same value."""
    padded = np.pad(hu, ((0, 0), (1, 0), (1, 0)), "reflect")
    flat = (hu < PADDING_BELOW_HU) & (hu == padded[:, :-1, 1:]) & (hu == padded[:, 1:, :-1])
    return flat.sum(axis=0, dtype=np.int16) > len(flat) / 2


def _body(coarse: Coarse) -> np.ndarray:
    radius_mm = THINNEST_BODY_MM / 2
    thick = erode(coarse.hu >= AERATED_BELOW_HU, radius_mm, np.minimum(coarse.spacing_mm, radius_mm))
    return numbered_parts(thick, thick.sum() / 5) > 0


def _shares(owners: np.ndarray, sign: np.ndarray, count: int) -> np.ndarray:
    """For each space, the share of its voxels in `owners` that have the sign."""
    return count_labels(owners[sign], count) / np.maximum(count_labels(owners, count), 1)


def _looks_like_lung(
    spaces: np.ndarray, hu: np.ndarray, ring: np.ndarray, body: np.ndarray, coarse: Coarse
) -> np.ndarray:
    """Lung lies inside the body, is denser than gas, and has vessels running through it.

    A small space must show all three. A large one may be as dark as gas (emphysema), lie mostly beyond the body
    (cut off by the field of view), or show no vessels (blurred).
    """
    # Only voxels with air all around are judged, so that walls and folds do not pass for density or vessels.
    interior = (ring < AERATED_BELOW_HU) & (spaces > 0)
    owners, count = spaces[interior], spaces.max() + 1
    enclosed, dense, vessels = (
        _shares(owners, sign[interior], count)
        for sign in (_convex_outline(body), hu > GAS_BELOW_HU, hu > ring + VESSEL_CONTRAST_HU)
    )
    interior_ml = count_labels(owners, count) * coarse.voxel_ml
    inside, is_dense, has_vessels = enclosed > 0.5, dense > DENSE_SHARE, vessels > VESSEL_SHARE
    typical = inside & is_dense & has_vessels
    emphysematous = inside & (vessels > SPARSE_VESSEL_SHARE)
    cut_off = (enclosed > CUT_OFF_INSIDE_SHARE) & is_dense & has_vessels
    blurred = inside & (dense > WHOLLY_DENSE_SHARE)
    large = interior_ml >= LARGE_SPACE_ML
    return (typical & (interior_ml >= SMALLEST_LUNG_ML)) | (large & (emphysematous | cut_off | blurred))


def _convex_outline(body: np.ndarray) -> np.ndarray:
    """Each slice's convex hull, near enough: what lies behind the body's tangents in a few dozen directions."""
    rows, columns = np.arange(body.shape[1]), np.arange(body.shape[2])
    tilts = np.tan(np.linspace(-1.55, 1.55, 25))[:, None] * columns

    def first_row(mask: np.ndarray) -> np.ndarray:
        surface = np.where(mask.any(axis=1), mask.argmax(axis=1), np.inf)[:, None]
        return ((surface - tilts).min(axis=2, keepdims=True) + tilts).max(axis=1, keepdims=True)

    return (rows[:, None] >= first_row(body)) & (rows[::-1, None] >= first_row(body[:, ::-1]))


def _brightest_on_ring(hu: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The highest HU at eight places around each voxel in its slice."""
    down, across = np.maximum(np.rint(VESSEL_RING_MM / spacing_mm[1:]), 1).astype(int)
    padded = np.pad(hu, ((0, 0), (down, down), (across, across)))
    ring = np.full_like(hu, hu.min())
    for row, column in np.ndindex(3, 3):
        if (row, column) != (1, 1):
            np.maximum(ring, padded[:, row * down :, column * across :][:, : hu.shape[1], : hu.shape[2]], out=ring)
    return ring


def _faces(spaces: np.ndarray) -> np.ndarray:
    """The numbers on the two sides of every voxel face between different spaces, as two rows."""
    pairs = []
    for axis in range(3):
        one, other = (spaces[(slice(None),) * axis + (part,)] for part in (np.s_[1:], np.s_[:-1]))
        face = one != other
        pairs.append((one[face], other[face]))
    return np.concatenate(pairs, axis=1)


def _join_fragments(faces: np.ndarray, is_lung: np.ndarray, is_dense: np.ndarray) -> np.ndarray:
    """Add the spaces that open into lung: bullae, and pieces cut off by scars, fissures or vessels."""
    one, other = faces
    own, facing = np.concatenate([one, other]), np.concatenate([other, one])
    needed = np.where(is_dense, DENSE_CONTACT_SHARE, GAS_CONTACT_SHARE)
    needed[0] = np.inf
    while (joining := ~is_lung & (_shares(own, is_lung[facing], len(is_lung)) > needed)).any():
        is_lung = is_lung | joining
    return is_lung
