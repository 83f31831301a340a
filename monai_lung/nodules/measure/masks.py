"""Measuring a user's own mask."""

import numpy as np
from scipy import ndimage

from monai_lung.ct.lungs.thinned import CoarseLungs
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError
from monai_lung.nodules.labels import refuse_distant_pieces, split_nodules
from monai_lung.nodules.measure.sizes import measure_nodule
from monai_lung.nodules.nodule import MASK
from monai_lung.nodules.provenance import with_origin
from monai_lung.nodules.result import Result

MOST_NODULES = 1000
HIGHEST_LABEL = 65535
BINARY_VALUES = (1, 255)
PIECES_ADVICE = "Erase any stray voxels, or give each nodule a value of its own."


def measure_mask(scan: Scan, mask: np.ndarray, name: str = "The mask") -> Result:
    """Measure an axial mask. Each value is a nodule and its label, but 0/1 or 0/255 is split into connected parts."""
    highest = int(mask.max())
    if mask.shape != scan.hu.shape:
        raise InputError(f"{name} has the shape {mask.shape}, but the scan has {scan.hu.shape}.")
    if highest > HIGHEST_LABEL:
        raise InputError(f"{name} holds the value {highest}; labels go up to {HIGHEST_LABEL}.")
    labels = mask.astype(np.uint16)
    boxes = {value: box for value, box in enumerate(ndimage.find_objects(labels), 1) if box}
    if len(boxes) == 1 and highest in BINARY_VALUES:
        marked = labels[boxes[highest]]
        marked[...] = 0
        for value, box, part in split_nodules(mask[boxes[highest]])[: MOST_NODULES + 1]:
            marked[box][part] = value
        boxes = dict(enumerate(ndimage.find_objects(labels), 1))
    if len(boxes) > MOST_NODULES:
        raise InputError(f"{name} holds more than {MOST_NODULES} nodules. Give a mask of nodules, not an image.")
    for value, box in boxes.items():
        refuse_distant_pieces(labels[box] == value, scan.grid.spacing_mm, name, f"It is {value}. {PIECES_ADVICE}")
    lungs = CoarseLungs.of(scan)
    nodules = [measure_nodule(scan, value, box, labels[box] == value, lungs) for value, box in boxes.items()]
    return with_origin(Result(nodules, scan, labels, lungs), MASK)
