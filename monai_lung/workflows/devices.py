"""A bundle's checkpoint, run by torch on the device that a user names."""

import os
import re

import numpy as np
import torch

from monai_lung.bundle_folder import BundleFolder
from monai_lung.errors import InputError
from monai_lung.nodules.model import Predict


def torch_device(name: str) -> torch.device:
    """Under torchrun, a bare "cuda" gives each process a GPU of its own."""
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


def predict_on_device(bundle: BundleFolder, name: str) -> Predict:
    """In mixed precision on CUDA, and in float32 on the CPU."""
    device = torch_device(name)  # refused before MONAI's slow import
    from monai.bundle import ConfigParser

    from monai_lung.engines.weights import trained_network
    from monai_lung.inferers.adapters import predict_with

    untrained = ConfigParser(bundle.config("inference")).get_parsed_content("network_def")
    predict = predict_with(trained_network(untrained, str(bundle.root), device).eval(), device)
    return in_mixed_precision(predict, device.type) if device.type == "cuda" else predict


def in_mixed_precision(in_float32: Predict, device_type: str) -> Predict:
    def predict(images: np.ndarray) -> np.ndarray:
        with torch.autocast(device_type, torch.float16):
            probabilities = in_float32(images)
        # float16 overflows early, and a NaN would pass for "no nodule".
        return probabilities if np.isfinite(probabilities).all() else in_float32(images)

    return predict
