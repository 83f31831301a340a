"""Leaving out what a search found, but is too small to report."""

from dataclasses import replace

from monai_lung.nodules.result import Result

MIN_DIAMETER_MM = 3.0  # LIDC-IDRI's readers outlined nothing smaller


def drop_specks(result: Result, min_diameter_mm: float) -> None:
    """By the long axis as the table rounds it. The others keep their order, and are numbered without gaps."""
    found, result.nodules, result.min_diameter_mm = result.nodules, [], min_diameter_mm
    labels: dict[int, int] = {}
    for nodule in found:  # in the order of their labels, so no new label is still in use
        kept = round(nodule.long_axis_mm or 0, 2) >= min_diameter_mm
        if kept:
            labels[nodule.label] = len(labels) + 1
            result.nodules.append(replace(nodule, label=len(labels)))
        voxels = result.labels[nodule.box]
        voxels[voxels == nodule.label] = len(labels) if kept else 0
    if outlines := result.outlines:
        outlines.probabilities = {labels[old]: each for old, each in outlines.probabilities.items() if old in labels}
