"""Readying a whole scan for a bundle's inference."""

from collections.abc import Mapping
from typing import Any

from monai.transforms import Transform

from monai_lung.errors import InputError
from monai_lung.nodules.find import WIDEST_CROP_MM
from monai_lung.transforms.conversion import to_scan


class CheckPointsd(Transform):
    """Refuse points outside the scan, and an image without points that is too wide to be a crop about one nodule."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan = to_scan(data["image"])
        for point in data.get("points", ()):
            scan.voxel_at(point)
        width_mm = (scan.grid.spacing_mm * scan.grid.shape).max()
        if "points" not in data and width_mm > WIDEST_CROP_MM:
            raise InputError(
                f"{scan.info.path} spans {width_mm:.0f} mm. Only a crop of up to {WIDEST_CROP_MM:g} mm is "
                "outlined from its centre; give --points."
            )
        return dict(data)
