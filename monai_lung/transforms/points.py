"""The labelled nodules that outlines are scored against, and the points that the outlines start from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from monai.transforms import Transform
from scipy.spatial import KDTree

from monai_lung.ct.boxes import corner_of
from monai_lung.ct.grid import Grid
from monai_lung.data.references import Reference, references_in
from monai_lung.nodules.labels import inner_point
from monai_lung.transforms.conversion import to_axial, to_scan


def reader_outlines(bits: np.ndarray, references: list[Reference], spacing_mm: np.ndarray) -> list[list[np.ndarray]]:
    """For each nodule, each reader's outline as flat indices. A marked voxel belongs to the nodule nearest to it."""
    marked = np.flatnonzero(bits)
    values = bits.ravel()[marked].astype(int)
    marked_mm = np.column_stack(np.unravel_index(marked, bits.shape)) * spacing_mm
    trees = (KDTree((np.argwhere(nodule.mask) + corner_of(nodule.box)) * spacing_mm) for nodule in references)
    owners = np.argmin([tree.query(marked_mm)[0] for tree in trees], axis=0)
    outlines = []
    for place, reference in enumerate(references):
        own, own_values = marked[owners == place], values[owners == place]
        # A reader's outline can be empty, so the datalist's count comes before the highest bit.
        count = int(reference.facts.get("readers") or int(own_values.max()).bit_length()) if len(own) else 0
        outlines.append([own[own_values >> reader & 1 == 1] for reader in range(count)])
    return outlines


def readers_in(item: Mapping[str, Any], grid: Grid) -> list[list[np.ndarray]]:
    """`reader_outlines` for one of `PickPointsd`'s items, batched or not. Without "reader_bits" each list is empty."""
    if "reader_bits" not in item:
        return [[] for _ in item["references"]]
    bits = item["reader_bits"]
    return reader_outlines(to_axial(bits[0] if bits.ndim == 5 else bits), item["references"], grid.spacing_mm)


def reader_volumes_mm3(outlines: list[np.ndarray], grid: Grid) -> list[float]:
    """An outline too small to hold a voxel gives no volume."""
    return [len(outline) * grid.voxel_mm3 for outline in outlines if len(outline)]


class PickPointsd(Transform):
    """Add "references", and under "points" a random LPS point in the inner half of each. It follows `LoadImageAsHUd`.

    A nodule's point depends on `seed` and its own mask alone, so every model is scored from the same points.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        grid = to_scan(data["image"]).grid
        references = references_in(to_axial(data["label"]), data)
        points = []
        for reference in references:
            rng = np.random.default_rng([self.seed, *reference.mask.shape, int(reference.mask.sum())])
            points.append(
                grid.to_mm(corner_of(reference.box) + inner_point(reference.mask, grid.spacing_mm.round(4), rng))
            )
        return {**data, "references": references, "points": np.reshape(points, (-1, 3))}
