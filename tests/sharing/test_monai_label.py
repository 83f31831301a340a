"""The finder through MONAI Label's bundle inference task. docs/sharing.md says how to make an environment for it."""

import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.ct.writing import write_volume
from monai_lung.data.phantom import make_phantom
from monai_lung.nodules.find import FindSettings, find_candidates, lungs_to_search
from monai_lung.workflows.models import FINDER, load_model, shipped_bundle

pytestmark = pytest.mark.skipif(not find_spec("monailabel"), reason="monailabel is not installed")


@pytest.fixture
def task(monkeypatch):
    if not find_spec("torchvision"):
        # MONAI Label imports these two for a transform that saves debugging pictures, which no bundle runs.
        monkeypatch.setitem(sys.modules, "torchvision.utils", SimpleNamespace(make_grid=None, save_image=None))
    from monailabel.tasks.infer.bundle import BundleInferTask

    return BundleInferTask(str(shipped_bundle(FINDER)), {})


def labelled_by(task, path):
    """MONAI Label's mask, which has to be on the scan's grid and to hold what the command line's finder finds."""
    file, answer = task({"image": str(path), "device": "cpu"})
    scan = read_scan(path)
    mask = read_mask(Path(file), scan)
    Path(file).unlink()
    assert answer["label_names"] == {"nodule": 1}

    model, expected = load_model(shipped_bundle(FINDER), FINDER), np.zeros_like(mask)
    for candidate in find_candidates(scan, lungs_to_search(scan), model.predict, FindSettings(**model.settings)):
        expected[candidate.box] |= candidate.mask
    assert np.count_nonzero(mask != expected) < 0.01 * expected.sum()  # torch and ONNX Runtime round differently
    return mask


def test_the_mask_is_on_the_grid_of_a_scan_stored_upside_down(task, tmp_path):
    phantom = make_phantom(0, (70, 144, 192))
    turn = np.s_[::-1, ::-1, :]
    write_volume(tmp_path / "chest.nii.gz", phantom.scan.hu[turn], phantom.scan.grid.crop(turn))
    assert labelled_by(task, tmp_path / "chest.nii.gz")[phantom.nodules > 0].any()


@pytest.mark.real_data
def test_it_marks_a_real_nodule(task, real_data, tmp_path):
    scan = read_scan(real_data / "scans/LIDC-IDRI-0008")
    write_volume(tmp_path / "chest.nii.gz", scan.to_stored(scan.hu), scan.stored_grid)  # as its DICOMweb store does
    nodule = read_mask(real_data / "references/LIDC-IDRI-0008/nodules.nii.gz", scan) > 0
    assert labelled_by(task, tmp_path / "chest.nii.gz")[nodule].any()
