"""The finder's training patches."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from monai.transforms import Randomizable

from monai_lung.datasets.cache import DiskCache
from monai_lung.nodules.find import FindSettings, lungs_to_search, search_box
from monai_lung.nodules.model import Predict
from monai_lung.nodules.references import all_nodules_labelled, references_in
from monai_lung.nodules.slabs_training import FinderVolume, PatchSampler, prepare_volume
from monai_lung.transforms.conversion import to_axial, to_scan


class FinderPatches(Randomizable, torch.utils.data.Dataset):
    """`length` random patches an epoch from crops and whole scans.

    Args:
        data: datalist items.
        transform: loads an item, as `LoadImageAsHUd` does.
        settings: `FindSettings`.
        cache_dir: a folder for this data, this transform and these settings alone.
    """

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        transform: Callable[[Any], Any],
        settings: Mapping[str, Any],
        length: int,
        cache_dir: Path | str,
        patch_px: int = 40,
    ) -> None:
        self.data = data
        self.transform = transform
        self.settings = FindSettings(**settings)
        self.length = length
        self.patch_px = patch_px
        self.cache = DiskCache(cache_dir, FinderVolume, self._prepare)

    @cached_property
    def sampler(self) -> PatchSampler:
        volumes = [cast(FinderVolume, _CachedVolume(self.cache, index)) for index in range(len(self.data))]
        return PatchSampler(volumes, self.settings, self.patch_px)

    def fill_cache(self) -> None:
        _ = self.sampler

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        patch, weights = self.sampler.draw(self._generator())
        return {"image": torch.from_numpy(patch), "label": torch.from_numpy(weights.astype(np.float32))}

    def mine(self, predict: Predict, area_m2: float) -> None:
        """Search that area of slices for false alarms, on which the following patches dwell."""
        self.sampler.mine(predict, self._generator(), area_m2 * 1e6)

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.R.randint(2**31, size=2))

    def _prepare(self, index: int) -> list[FinderVolume]:
        return [_volume(self.transform(self.data[index]), self.settings)]


class _CachedVolume:
    """Stands for a `FinderVolume`, whose large arrays are mapped only while they are used."""

    def __init__(self, cache: DiskCache[FinderVolume], index: int) -> None:
        self._cache, self._index = cache, index
        (volume,) = cache[index]
        self.spacing_mm = volume.spacing_mm.copy()
        self.nodules = [centres.copy() for centres in volume.nodules]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # unpickling, in a loader process, asks before there is a cache
            raise AttributeError(name)
        return getattr(self._cache[self._index][0], name)


def _volume(item: Mapping[str, Any], settings: FindSettings) -> FinderVolume:
    scan = to_scan(item["image"])
    lungs = lungs_to_search(scan)
    box = search_box(scan.grid, lungs)
    label = to_axial(item["label"])[box]
    marked = np.any(
        [to_axial(item[key])[box] > 0 for key in ("label", "reader_bits", "other_nodules") if key in item], 0
    )
    return prepare_volume(
        scan.hu[box],
        scan.grid.spacing_mm.round(4),
        [(nodule.box, nodule.mask) for nodule in references_in(label, item)],
        marked,
        all_nodules_labelled(item),
        None if lungs is None else lungs[box].copy(),
        settings,
    )
