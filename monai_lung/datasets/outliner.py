"""The outliner's training views."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.data import Dataset
from monai.transforms import Compose, RandomizableTrait

from monai_lung.datasets.cache import DiskCache
from monai_lung.nodules.views_training import TrainingNodule


class NoduleViews(Dataset):
    """What a `CacheDataset` would give, with the cut nodules kept on disk.

    Args:
        data: datalist items.
        transform: `CutNodulesd` is its last step before the first random one.
        cache_dir: a folder for this data and this transform alone.
    """

    def __init__(self, data: Sequence[Mapping[str, Any]], transform: Compose, cache_dir: Path | str) -> None:
        super().__init__(data, transform)
        self.first_random = transform.get_index_of_first(lambda step: isinstance(step, RandomizableTrait))
        self.cache = DiskCache(cache_dir, TrainingNodule, self._cut)

    def fill_cache(self) -> None:
        for index in range(len(self)):
            self.cache[index]

    def _cut(self, index: int) -> list[TrainingNodule]:
        return self.transform(self.data[index], end=self.first_random)["nodules"]

    def _transform(self, index: int) -> Any:
        item = {"nodules": self.cache[index]}
        for step in self.transform.transforms[self.first_random :]:  # Compose's own loop costs as much as the disk
            item = step(item)
        return item
