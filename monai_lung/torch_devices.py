"""Choosing a device. It needs no MONAI, so a wrong name is refused before that slow import."""

import os
import re

import torch

from monai_lung.errors import InputError


def torch_device(name: str | None = None) -> torch.device:
    """By default a GPU if there is one. Under torchrun, a bare "cuda" gives each process a GPU of its own."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", name)
    if not match:
        raise InputError(f"The device is cuda, cuda:N or cpu, not {name!r}.")
    if name == "cpu":
        return torch.device(name)
    if not torch.cuda.is_available():
        cause = "torch finds no GPU" if torch.version.cuda else f"torch {torch.__version__} was built without CUDA"
        raise InputError(f"The device {name} cannot be used: {cause}. Leave the device out to run on the CPU.")
    count = torch.cuda.device_count()
    index = int(match[1]) if match[1] else int(os.environ.get("LOCAL_RANK", 0)) % count
    if index >= count:
        raise InputError(f"There is no device {name}: the last GPU is cuda:{count - 1}.")
    return torch.device("cuda", index)
