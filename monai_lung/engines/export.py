"""Exporting a bundle's network to ONNX, for use without torch."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from monai.bundle import ConfigParser

from monai_lung.bundle_folder import BundleFolder, export_stamp
from monai_lung.engines.weights import load_weights
from monai_lung.files import sha256_of, written_whole
from monai_lung.inferers.adapters import nodule_probability

# A trace can freeze a size unnoticed, so the export is tried on another batch, height and width.
TRACED_SHAPE = (2, 64, 64)
TRIED_SHAPE = (3, 48, 80)
PROBABILITY_TOLERANCE = 1e-3


class _Probabilities(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return nodule_probability(self.network(image))


def export_onnx(bundle: BundleFolder, path: Path) -> None:
    """Write the network as images (batch, channel, row, column) -> nodule probabilities (batch, row, column)."""
    config = bundle.config("inference")
    stamp = export_stamp(sha256_of(bundle.existing_weights()), config["network_def"])
    parser = ConfigParser(config)
    network = parser.get_parsed_content("network_def")
    load_weights(network, bundle.weights)
    model = _Probabilities(network).eval()
    channels = next(module.in_channels for module in network.modules() if isinstance(module, torch.nn.Conv2d))
    channels = parser.get_parsed_content("network_def#in_channels", default=channels)
    generator = torch.Generator().manual_seed(0)
    traced, tried = (torch.rand(n, channels, *size, generator=generator) for n, *size in (TRACED_SHAPE, TRIED_SHAPE))

    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model,
            (traced,),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["pred"],
            dynamic_axes={"image": {0: "batch", 2: "row", 3: "column"}, "pred": {0: "batch", 1: "row", 2: "column"}},
            opset_version=17,
            dynamo=False,
        )
        expected = model(tried).numpy()
    exported = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(exported, stamp)
    content = exported.SerializeToString()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    (actual,) = onnxruntime.InferenceSession(content, options).run(None, {"image": tried.numpy()})
    if actual.shape != expected.shape or not np.allclose(actual, expected, rtol=0, atol=PROBABILITY_TOLERANCE):
        raise RuntimeError(f"The ONNX export of {bundle.weights} does not compute what the network computes.")
    with written_whole(path) as temporary:
        temporary.write_bytes(content)
