"""The finder's training patches."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data.utils import set_rnd
from monai.transforms import Randomizable

from monai_lung.data.references import all_nodules_labelled, references_in
from monai_lung.datasets.cache import DiskCache
from monai_lung.datasets.steps import Steps
from monai_lung.nodules.find import FindSettings, lungs_to_search, search_box
from monai_lung.nodules.model import Predict
from monai_lung.samples.finder.sampler import PatchSampler
from monai_lung.samples.finder.volumes import FinderVolume, prepare_volume
from monai_lung.transforms.conversion import marked_voxels, to_axial, to_scan

DRAWN_AT_ONCE = 32  # each holds a file open


class FinderPatches(Randomizable, torch.utils.data.Dataset):
    """`length` random patches an epoch from crops and whole scans.

    A "label" is each pixel's worth as background and as nodule, in the order of the logits.

    Args:
        data: datalist items.
        transform: loads an item, as `LoadImageAsHUd` does. Its random steps are applied to each patch.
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
        self.steps = Steps(transform)
        self.settings = FindSettings(**settings)
        self.length = length
        self.patch_px = patch_px
        self.cache = DiskCache(cache_dir, FinderVolume, self._prepare)

    @cached_property
    def sampler(self) -> PatchSampler:
        return PatchSampler(self._cached, len(self.data), self.settings, self.patch_px)

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> "FinderPatches":
        super().set_random_state(seed, state)
        if seed is not None:
            set_rnd(self.transform, seed + 1)
        return self

    def fill_cache(self) -> None:
        _ = self.sampler

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, torch.Tensor]]:
        """A `DataLoader` asks for a batch this way."""
        samples: list[dict[str, torch.Tensor]] = []
        while count := min(len(indices) - len(samples), DRAWN_AT_ONCE):
            patches, worths = map(torch.from_numpy, self.sampler.draw(count, self._generator()))
            samples += [{"image": image, "label": label} for image, label in zip(patches, worths.flip(1), strict=True)]
        return [self.steps.augmented(sample) for sample in samples]

    def mine(self, predict: Predict, area_m2: float) -> None:
        """Search that area of slices for false alarms, on which the following patches dwell."""
        self.sampler.mine(predict, self._generator(), area_m2 * 1e6)

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.R.randint(2**31, size=2))

    def _cached(self, index: int) -> FinderVolume:
        return self.cache[index][0]

    def _prepare(self, index: int) -> list[FinderVolume]:
        return [_volume(self.steps.prepared(self.data[index]), self.settings)]


def _volume(item: Mapping[str, Any], settings: FindSettings) -> FinderVolume:
    scan = to_scan(item["image"])
    lungs = to_axial(item["lungs"]) if "lungs" in item else lungs_to_search(scan)
    box = search_box(scan.grid, lungs)
    label = to_axial(item["label"])[box]
    return prepare_volume(
        scan.hu[box],
        scan.grid.spacing_mm.round(4),
        [(nodule.box, nodule.mask) for nodule in references_in(label, item)],
        marked_voxels(item)[box],
        all_nodules_labelled(item),
        None if lungs is None else lungs[box].copy(),
        settings,
    )
