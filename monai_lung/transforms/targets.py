"""What the finder should find in an image, and what counts neither way."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Transform

from monai_lung.ct.boxes import bounding_box, corner_of
from monai_lung.ct.grid import Box, Grid
from monai_lung.ct.tables import read_table
from monai_lung.data.references import references_in
from monai_lung.nodules.find import is_crop
from monai_lung.nodules.labels import split_nodules
from monai_lung.scoring.froc import Ball
from monai_lung.transforms.conversion import from_stored, grid_of, to_axial, to_scan, to_stored

UNSIZED_FINDING_MM = 10.0  # LUNA16's diameter for an ignored finding that has none
CUT_SHARES = (0.4, 0.8)


class FinderTargetsd(Transform):
    """Add "targets" and "ignored", as balls of the labels' volumes. It follows `LoadImageAsHUd`.

    Nodules with fewer than `min_readers` outlines, where that is known, and "other_nodules" are ignored. A scan that
    the LUNA16 lists in `luna16_dir` name is scored by those instead; they also ignore what readers marked as under
    3 mm or as no nodule.
    """

    def __init__(self, min_readers: int = 3, luna16_dir: str | None = None) -> None:
        self.min_readers = min_readers
        self.listed: dict[str, dict[str, list[Ball]]] = defaultdict(lambda: {"targets": [], "ignored": []})
        if luna16_dir:
            for key, name in (("targets", "annotations.csv"), ("ignored", "annotations_excluded.csv")):
                path = next(Path(luna16_dir).glob(f"*{name}"), Path(luna16_dir, name))
                for row in read_table(path, ("seriesuid", "coordX", "coordY", "coordZ", "diameter_mm")):
                    centre_mm, diameter_mm = (
                        np.array([row.number(f"coord{a}") for a in "XYZ"]),
                        row.number("diameter_mm"),
                    )
                    ball = Ball(centre_mm, diameter_mm if diameter_mm > 0 else UNSIZED_FINDING_MM)
                    self.listed[row["seriesuid"]][key].append(ball)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        grid = to_scan(data["image"]).grid
        nodules = [
            _ball(grid, each.box, each.mask, each.facts) for each in references_in(to_axial(data["label"]), data)
        ]
        if not is_crop(grid) and data.get("seriesuid") in self.listed:
            listed = self.listed[data["seriesuid"]]
            targets = [_with_facts(ball, nodules) for ball in listed["targets"]]
            return {**data, "targets": targets, "ignored": listed["ignored"]}
        targets = [ball for ball in nodules if ball.facts.get("readers", self.min_readers) >= self.min_readers]
        ignored = [ball for ball in nodules if ball not in targets]
        if "other_nodules" in data:
            ignored += [
                _ball(grid, box, mask, {}) for _, box, mask in split_nodules(to_axial(data["other_nodules"]) > 0)
            ]
        return {**data, "targets": targets, "ignored": ignored}


def _ball(grid: Grid, box: Box, mask: np.ndarray, facts: Mapping[str, Any]) -> Ball:
    centre_mm = grid.to_mm(np.argwhere(mask).mean(axis=0) + corner_of(box))
    return Ball(centre_mm, float(np.cbrt(6 / np.pi * mask.sum() * grid.voxel_mm3)), dict(facts))


def _with_facts(listed: Ball, labelled: list[Ball]) -> Ball:
    same = [ball.facts for ball in labelled if listed.holds(ball.centre_mm[None])[0]]
    return Ball(listed.centre_mm, listed.diameter_mm, same[0] if same else {})


class OffCentred(Transform):
    """Cut most of the margin off two sides of a crop, so that its nodule's place tells nothing. Scans pass unchanged.

    The cut depends on `seed` and the label alone.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        label, grid = to_stored(data["label"])[0] > 0, grid_of(data["label"])
        if not is_crop(to_scan(data["image"]).grid) or not label.any():
            return dict(data)
        rng = np.random.default_rng([self.seed, int(label.sum())])
        box = [slice(None)] * 3
        slice_axis = np.abs(grid.affine[2, :3] / grid.spacing_mm).argmax()
        for axis, (part, size) in enumerate(zip(bounding_box(label), grid.shape, strict=True)):
            share = rng.uniform(*CUT_SHARES)
            sides = (slice(round(share * part.start), None), slice(size - round(share * (size - part.stop))))
            box[axis] = box[axis] if axis == slice_axis else sides[rng.integers(2)]
        keys = [key for key in ("image", "label", "reader_bits", "other_nodules") if key in data]
        cut = {key: from_stored(to_stored(data[key])[:, *box], data[key], grid.crop(tuple(box))) for key in keys}
        return {**data, **cut}
