"""What the finder should find in an image, and the part of a crop that it searches."""

from collections.abc import Mapping
from typing import Any

from monai.transforms import Transform

from monai_lung.scoring.cases import SCANS, kind_of
from monai_lung.scoring.targets import TargetRules
from monai_lung.transforms.conversion import from_stored, to_scan
from monai_lung.transforms.points import to_case


class FinderTargetsd(Transform):
    """Add "targets", by `TargetRules`. It follows `LoadImageAsHUd`."""

    def __init__(self, min_readers: int = 3, luna16_dir: str | None = None) -> None:
        self.rules = TargetRules(min_readers, luna16_dir)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "targets": self.rules.targets_of(to_case(data))}


class OffCentred(Transform):
    """Cut a crop to `Case.searched_box`, turned to axial. Scans pass unchanged."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if kind_of(to_scan(data["image"]).grid) == SCANS:
            return dict(data)
        case = to_case(data)
        box, volumes = case.searched_box(self.seed), {"image": case.scan.hu, **case.masks}
        grid = case.scan.grid.crop(box)
        return {**data, **{key: from_stored(volume[box][None], data[key], grid) for key, volume in volumes.items()}}
