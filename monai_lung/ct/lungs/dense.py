"""What belongs to a lung though it does not look like lung: vessels, nodules, consolidation, bullae and cavities."""

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import bounding_box
from monai_lung.ct.lungs.coarse import AERATED_BELOW_HU, BONE_ABOVE_HU, Coarse
from monai_lung.ct.lungs.morphology import VOXEL, close, count_labels, dilate, erode

VESSEL_BALL_MM = 6.0
# A large ball spans a large nodule, but merges a small one with any groove beside it, so a small ball goes first.
NODULE_BALLS_MM = (14.0, 35.0)
LONGEST_NODULE_MM = 50.0
MASS_DEPTH_MM, MASS_REACH_MM = 20.0, 15.0
SURROUNDED_SHARE = 0.7
BASE_MARGIN_MM = 7.0
FAT_HU = (-200, -30)
SMALLEST_FAT_ML = 0.5


def complete_lung(aerated: np.ndarray, other_spaces: np.ndarray, coarse: Coarse) -> np.ndarray:
    """One whole lung, from its aerated part and the numbered spaces of air that did not look like lung."""
    box = bounding_box(aerated, margin=3)
    air, spaces, hu, spacing_mm = aerated[box], other_spaces[box], coarse.hu[box], coarse.spacing_mm
    solid, bone = hu > FAT_HU[1], hu > BONE_ABOVE_HU

    lung = close(air, VESSEL_BALL_MM, spacing_mm)
    # A ball sags into a dent, and so shaves off the base of a nodule on the pleura. Margins put that back.
    bases = dilate(lung & solid, 1, VOXEL)
    nodules = np.zeros_like(lung)
    for radius_mm in NODULE_BALLS_MM:
        closed = close(lung, radius_mm, spacing_mm)
        # A film one voxel thick lies over every rib, and would join all dents into one.
        dents = erode(closed, 1, VOXEL) & ~lung
        nodules |= _like_nodules(dents, hu, spacing_mm)
        lung |= dilate(nodules, 1.5, VOXEL) & closed
    # Anything larger must reach deep into the lung, as tumours and consolidation do and the heart does not.
    dents &= ~lung
    deep = dents & erode(closed, MASS_DEPTH_MM, spacing_mm)
    lung |= _surrounded(dents & dilate(deep, MASS_REACH_MM, spacing_mm), lung)
    bases |= dilate(nodules & solid & erode(lung & ~air, 1, VOXEL), BASE_MARGIN_MM, spacing_mm) & ~bone

    # Air that the largest ball cannot reach is a cavity, a bulla or a bronchus in consolidation.
    sizes = count_labels(other_spaces, other_spaces.max() + 1)
    is_cavity = count_labels(spaces[closed], len(sizes)) > sizes / 2
    is_cavity[0] = False
    cavities = is_cavity[spaces] | (closed & (spaces == 0) & (hu < AERATED_BELOW_HU))
    # Small bronchi stay in the lung; the opening leaves only wide air, such as the main bronchi.
    wide_air = dilate(erode((spaces > 0) & ~cavities, 1, VOXEL), 1.5, VOXEL) & ~air
    whole = np.zeros_like(aerated)
    whole[box] = (lung | bases | cavities) & ~wide_air
    return whole


def _surrounded(masses: np.ndarray, lung: np.ndarray) -> np.ndarray:
    """The masses whose surface is mostly against lung."""
    parts, count = ndimage.label(masses)
    kept = np.zeros(count + 1, bool)
    for label, tight in enumerate(ndimage.find_objects(parts), start=1):
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in tight)
        mass = parts[box] == label
        kept[label] = lung[box][dilate(mass, 1, VOXEL) & ~mass].mean() >= SURROUNDED_SHARE
    return kept[parts]


def _like_nodules(dents: np.ndarray, hu: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The dents in a lung's surface that have a nodule's size and are not fat.

    That leaves out the long grooves of the aorta and the ribs, the heart, and the domes of the diaphragm.
    """
    parts, count = ndimage.label(dents)
    kept = np.zeros(count + 1, bool)
    for label, box in enumerate(ndimage.find_objects(parts), start=1):
        values = hu[box][parts[box] == label]
        # In a very small dent, solid tissue blurred with air has the HU of fat.
        is_fat = values.size * spacing_mm.prod() > SMALLEST_FAT_ML * 1000 and (
            np.mean((values > FAT_HU[0]) & (values < FAT_HU[1])) > 0.5
        )
        length_mm = max((side.stop - side.start) * step for side, step in zip(box, spacing_mm, strict=True))
        kept[label] = length_mm <= LONGEST_NODULE_MM and not is_fat
    return kept[parts]
