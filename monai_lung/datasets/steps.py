"""Which of a data set's transforms run once for each item, and which for each sample."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from monai.transforms import Compose, RandomizableTrait
from monai.utils import convert_to_tensor

from monai_lung.errors import InputError
from monai_lung.transforms import CutNodulesd, LoadImageAsHUd, RandNoduleViewd, SegmentLungsd

NEED_THE_VOLUME = (LoadImageAsHUd, SegmentLungsd, CutNodulesd)
LARGEST_VALUE = 10  # far beyond any augmentation of a windowed image, and soon reached by one that is meant for HU


def steps_of(transform: Callable | None) -> Iterator[Any]:
    if type(transform) is Compose:
        yield from (step for each in transform.transforms for step in steps_of(each))
    elif transform is not None:
        yield transform


class Steps:
    """Fixed steps prepare an item for the cache. Random ones, wherever they are listed, change each sample."""

    __slots__ = ("augmentations", "fixed", "view")  # so that MONAI's `set_rnd` seeds the steps only once

    def __init__(self, transform: Callable) -> None:
        self.fixed: list[Callable] = []
        self.view: Any = None
        self.augmentations: list[Callable] = []
        for step in steps_of(transform):
            is_late = isinstance(step, RandomizableTrait) or self.view or self.augmentations
            if isinstance(step, RandNoduleViewd):
                self.view = step
            else:
                (self.augmentations if is_late and not isinstance(step, NEED_THE_VOLUME) else self.fixed).append(step)

    def prepared(self, item: Any) -> Any:
        for step in self.fixed:
            item = step(item)
        return item

    def augmented(self, sample: Any) -> dict[str, torch.Tensor]:
        """As plain tensors, since a batch of MetaTensors slows every step."""
        for step in self.augmentations:
            try:
                sample = step(sample)
                sample = {key: convert_to_tensor(sample[key], track_meta=False) for key in ("image", "label")}
                if isinstance(step, RandomizableTrait) and (largest := sample["image"].abs().max()) > LARGEST_VALUE:
                    raise ValueError(f"It gave a value of {largest:.0f}.")
            except Exception as error:  # transforms raise all sorts
                raise InputError(
                    f'{type(step).__name__} does not suit a training sample, which is one "image" and one "label" as '
                    f"the network takes them: already cut out, and windowed from HU to 0..1. {error}"
                ) from error
        return sample
