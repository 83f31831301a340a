"""Feeding a folder of scans to inference, so that one bad scan does not stop the others."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import Dataset, list_data_collate
from monai.transforms import Transform

from monai_lung.ct.points import points_for
from monai_lung.ct.reading import find_scans
from monai_lung.engines.config import input_error_in
from monai_lung.errors import InputError
from monai_lung.nodules.find import WIDEST_CROP_MM, lungs_to_search
from monai_lung.transforms.conversion import from_axial, to_scan

logger = logging.getLogger(__name__)


def scan_items(dataset_dir: str | None, points: str | None = None) -> list[dict[str, Any]]:
    """An item for each scan under `dataset_dir`. With a points file, scans that it does not name are passed over."""
    if not dataset_dir:
        raise InputError("Give --dataset_dir, the folder that holds the scans.")
    sources = find_scans([Path(dataset_dir)])
    if points is None:
        return [{"image": source} for source in sources]
    by_scan = points_for(Path(points), [source.id for source in sources])
    items: list[dict[str, Any]] = []
    for source in sources:
        if source.id in by_scan or source.problem:
            items.append({"image": source, "points": np.array(by_scan.get(source.id, []), float)})
        else:
            logger.warning(f"{points} has no point for {source.path}; passed over.")
    return items


class CheckPointsd(Transform):
    """Refuse points outside the scan, and an image without points that is too wide to be a crop about one nodule."""

    def __init__(self, widest_crop_mm: float = WIDEST_CROP_MM) -> None:
        self.widest_crop_mm = widest_crop_mm

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan = to_scan(data["image"])
        for point in data.get("points", ()):
            scan.voxel_at(point)
        width_mm = (scan.grid.spacing_mm * scan.grid.shape).max()
        if "points" not in data and width_mm > self.widest_crop_mm:
            raise InputError(
                f"{scan.info.path} spans {width_mm:.0f} mm. Only a crop of up to {self.widest_crop_mm:g} mm is "
                "outlined from its centre; give --points."
            )
        return dict(data)


class FindLungsd(Transform):
    """Add "lungs" to all but a crop. A scan without lungs thus fails here, where the other scans go on."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        lungs = lungs_to_search(to_scan(data["image"]))
        return dict(data) if lungs is None else {**data, "lungs": from_axial(lungs, data["image"])}


class UsableScans:
    """A data loader of single scans that reports each unusable one and goes on."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.problems: list[str] = []

    def __iter__(self) -> Iterator[Any]:
        self.problems = []
        for index in range(len(self.dataset)):
            try:
                item = self.dataset[index]
            except Exception as error:
                if not (cause := input_error_in(error)):
                    raise
                self.problems.append(str(cause))
            else:
                yield list_data_collate([item])

    def raise_if_any_failed(self) -> None:
        if self.problems:
            title = f"{len(self.problems)} of {len(self.dataset)} scans could not be used:"
            raise InputError("\n  ".join([title, *self.problems]))
