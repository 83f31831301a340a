"""The describer's training samples."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable

from monai_lung.datasets.cache import DiskCache
from monai_lung.errors import InputError
from monai_lung.nodules.describe import RATINGS, DescribeSettings
from monai_lung.samples.describer import RatedNodule, scaled_ratings, varied_features
from monai_lung.transforms.points import to_case


class RatedNodules(Randomizable, torch.utils.data.Dataset):
    """`length` random samples an epoch. An "image" is a nodule's features, and a "label" its `RATINGS` from 0 to 1.

    Args:
        data: datalist items. A nodule may lack any of the ratings.
        transform: loads an item, as `LoadImageAsHUd` does.
        settings: `DescribeSettings`.
        cache_dir: a folder for this data, this transform and these settings alone.
        copies: how often each nodule is prepared, with another reader's outline or another scanner's look.
    """

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        transform: Callable[[Any], Any],
        settings: Mapping[str, Any],
        length: int,
        cache_dir: Path | str,
        copies: int = 8,
    ) -> None:
        self.data, self.transform, self.length, self.copies = data, transform, length, copies
        self.settings = DescribeSettings(**settings)
        self.cache = DiskCache(cache_dir, RatedNodule, self._prepare)

    @cached_property
    def _tensors(self) -> tuple[torch.Tensor, torch.Tensor]:
        known = [scaled_ratings(facts) for item in self.data for facts in item.get("nodules", [item])]
        for place, name in enumerate(RATINGS):
            if all(np.isnan(ratings[place]) for ratings in known):
                raise InputError(f'No training nodule has a "{name}". `monai-lung prepare lidc` writes the ratings.')
        # Copied at once, since a cached array holds its file open.
        nodules = (each for index in range(len(self.data)) for each in self.cache[index])
        features, ratings = zip(
            *((torch.tensor(each.features), torch.tensor(each.ratings)) for each in nodules), strict=True
        )
        return torch.stack(features), torch.stack(ratings)

    def fill_cache(self) -> None:
        _ = self._tensors

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        features, ratings = self._tensors
        nodule = self.R.randint(len(features))
        return {"image": features[nodule, self.R.randint(self.copies)], "label": ratings[nodule]}

    def _prepare(self, index: int) -> list[RatedNodule]:
        case = to_case(self.transform(self.data[index]))
        nodules = []
        for nodule, readers in zip(case.references, case.reader_outlines(), strict=True):
            outlines = [np.flatnonzero(nodule.on(case.scan.grid.shape)), *filter(len, readers)]
            features = varied_features(case.scan, outlines, self.copies, self.settings)
            nodules.append(RatedNodule(features, scaled_ratings(nodule.facts)))
        return nodules
