import subprocess
import sys

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

from monai_lung.bundle_folder import BundleFolder
from monai_lung.errors import InputError
from monai_lung.workflows.models import FINDER, OUTLINER, load_model
from tests.bundle_runs import edited_json

IMAGES = np.random.default_rng(0).random((5, 4, 24, 40), np.float32)


def assert_predicts_as_torch(bundle):
    network = ConfigParser(BundleFolder(bundle).config("inference")).get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(bundle / "models/model.pt", weights_only=True))
    expected = network(torch.from_numpy(IMAGES))[:, 0].sigmoid().detach().numpy()
    np.testing.assert_allclose(load_model(bundle, OUTLINER).predict(IMAGES), expected, atol=1e-4)


def test_the_export_takes_any_batch_and_size(trained, tmp_path):
    assert_predicts_as_torch(trained)
    assert not (tmp_path / "cache").exists()


def test_loading_imports_no_torch(trained):
    code = (
        "import sys; from monai_lung.workflows.models import *; "
        "load_model(sys.argv[1], OUTLINER); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, trained], check=True)


@pytest.mark.parametrize("change", ["weights", "network", "damaged"])
def test_a_stale_export_is_replaced_in_the_cache_and_only_once(trained_copy, tmp_path, monkeypatch, change):
    if change == "weights":
        weights = torch.load(trained_copy / "models/model.pt", weights_only=True)
        torch.save(weights | {"head.bias": weights["head.bias"] + 3}, trained_copy / "models/model.pt")
    elif change == "network":
        with edited_json(trained_copy / "configs/inference.json") as config:
            config["network_def"]["iterations"] = 3
    else:
        (trained_copy / "models/model.onnx").write_text("half")
    before = (trained_copy / "models/model.onnx").read_bytes()
    assert_predicts_as_torch(trained_copy)
    assert len(list((tmp_path / "cache").rglob("*.onnx"))) == 1
    assert (trained_copy / "models/model.onnx").read_bytes() == before
    monkeypatch.delattr("monai_lung.engines.export.export_onnx")
    assert_predicts_as_torch(trained_copy)


def test_unusable_bundles_are_refused_with_the_cause(trained_copy, tmp_path):
    with pytest.raises(InputError, match="a bundle that finds nodules"):
        load_model(trained_copy, FINDER)
    with pytest.raises(InputError, match="not a bundle"):
        load_model(tmp_path, OUTLINER)
    (trained_copy / "models/model.pt").unlink()
    with pytest.raises(InputError, match=r"model\.pt is missing"):
        load_model(trained_copy, OUTLINER)
