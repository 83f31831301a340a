"""Laying LIDC-IDRI's annotations on the scan that they were drawn on."""

from collections.abc import Sequence

import numpy as np

from monai_lung.ct.grid import Grid, Reorientation
from monai_lung.ct.scan import Scan
from monai_lung.data.contours import box_around, rasterise
from monai_lung.data.labelled import LabelledScan, OutlinedNodule
from monai_lung.data.lidc import READERS_PER_SCAN, Annotation, LidcSeries, cluster_annotations
from monai_lung.errors import InputError

SLICE_TOLERANCE_MM = 0.1
PIXEL_TOLERANCE = 0.01
SLICE_SHAPE = (512, 512)


def label_scan(scan: Scan, series: LidcSeries, min_readers: int) -> LabelledScan:
    """Nodules with too few outlines are doubtful, as are groups with more outlines than readers or an empty vote."""
    stored = scan.stored_grid
    if stored.shape[1:] != SLICE_SHAPE or not np.allclose(stored.spacing_mm[1:], series.pixel_mm, PIXEL_TOLERANCE):
        raise InputError(f"{scan.info.path} was cropped or resampled, so the contours do not fit. Use the original.")
    nodules, doubtful = [], []
    for number, annotations in enumerate(cluster_annotations(series), 1):
        nodule = _place(scan, series, number, annotations)
        is_sure = min_readers <= len(annotations) <= READERS_PER_SCAN and nodule.consensus.any()
        if is_sure:
            nodules.append(nodule)
        else:
            doubtful.append(nodule)
    return LabelledScan(scan, nodules, doubtful, all_nodules_labelled=True)


def _place(scan: Scan, series: LidcSeries, number: int, annotations: Sequence[Annotation]) -> OutlinedNodule:
    """Contours give a z position and stored rows and columns; the nodule is wanted on the axial grid."""
    box = box_around([contour for annotation in annotations for contour in annotation.contours])
    outlines = np.stack([rasterise(annotation.contours, box) for annotation in annotations])

    stored = scan.stored_grid
    wanted_z_mm = series.slice_z_mm[box[0]]
    stored_z_mm = stored.to_mm(np.outer(np.arange(stored.shape[0]), (1, 0, 0)))[:, 2]
    slices = np.abs(stored_z_mm - wanted_z_mm[:, None]).argmin(axis=1)
    if np.abs(stored_z_mm[slices] - wanted_z_mm).max() > SLICE_TOLERANCE_MM or np.ptp(slices) + 1 != len(slices):
        raise InputError(
            f"{scan.info.path} lacks the slices from z = {wanted_z_mm[0]:g} to {wanted_z_mm[-1]:g} mm as a nodule was "
            "outlined on them. Download the series again."
        )
    part: Grid = stored.crop((slice(slices.min(), slices.max() + 1), *box[1:]))
    turn = Reorientation.of(stored)
    axial = np.stack([turn.to_axial(outline[np.argsort(slices)]) for outline in outlines])
    corner = scan.voxel_at(turn.axial_grid(part).to_mm((0, 0, 0)))
    axial_box = tuple(slice(int(start), int(start) + size) for start, size in zip(corner, axial.shape[1:], strict=True))

    ratings = [(each.diameter_mm(series.pixel_mm), each.texture, each.malignancy) for each in annotations]
    means = np.mean(ratings, axis=0).round(2).tolist()
    return OutlinedNodule(
        number, axial_box, axial, dict(zip(("diameter_mm", "texture", "malignancy"), means, strict=True))
    )
