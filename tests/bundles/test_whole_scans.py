"""Whole scans in the outliner's training."""

import json

import numpy as np
import pytest
from monai.data.utils import set_rnd
from monai.transforms import Compose

from monai_lung.ct.writing import write_volume
from monai_lung.data.datalist import Datalist
from monai_lung.data.phantom import make_phantom
from monai_lung.datasets import ChestViews, NoduleViews
from monai_lung.errors import InputError
from monai_lung.files import sha256_of
from monai_lung.transforms import CutNodulesd, LoadImageAsHUd, RandNoduleViewd
from tests.bundle_runs import train

LOAD = LoadImageAsHUd(label_keys=("label", "reader_bits"))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A chest with no labelled nodule, so that only `ChestViews` can use it, and a scan that shows no lungs."""
    folder, scan = tmp_path_factory.mktemp("scans"), make_phantom(0).scan
    write_volume(folder / "label.nii", np.zeros(scan.hu.shape, np.uint8), scan.grid)
    write_volume(folder / "chest.nii", scan.hu, scan.grid)
    write_volume(folder / "belly.nii", np.where(scan.hu.max(axis=0) > -500, 40, scan.hu).astype(np.int16), scan.grid)
    facts = {"label": "label.nii", "whole_scan": True, "all_nodules_labelled": True}
    items = [{"image": f"{name}.nii", **facts} for name in ("belly", "chest")]
    (folder / "datalist.json").write_text(json.dumps({"training": items}))
    return folder


def test_chests_take_their_share_of_the_views(dataset, scans, tmp_path):
    datalist = Datalist(dataset, ["training"], scans)
    chests = ChestViews(datalist["training"], LOAD, {"view_px": 24}, 0.3, tmp_path)
    steps = Compose([LOAD, CutNodulesd(), RandNoduleViewd({"view_px": 16})])
    views = NoduleViews(datalist.with_nodules("training"), steps, tmp_path, chests)
    set_rnd(views, 0)
    assert chests.usable == [1]
    assert np.mean([views[0]["image"].shape[-1] == 24 for _ in range(300)]) == pytest.approx(0.3, abs=0.08)


def test_a_scan_that_may_hold_an_unlabelled_mass_teaches_nothing(dataset, scans, tmp_path):
    items = [item | {"all_nodules_labelled": False} for item in Datalist(dataset, ["training"], scans)["training"]]
    assert ChestViews(items, LOAD, {}, 0.3, tmp_path).usable == []


def test_the_seed_decides_a_run_with_whole_scans(dataset, scans, tmp_path, no_export):
    first, again, without = (
        sha256_of(train(dataset, tmp_path / name, scans_dir=scans, whole_scan_share=share) / "models/model.pt")
        for name, share in (("first", 0.5), ("again", 0.5), ("without", 0))
    )
    assert first == again != without


def test_a_share_that_leaves_no_real_nodule_is_refused(dataset, tmp_path):
    with pytest.raises(InputError, match="whole_scan_share"):
        train(dataset, tmp_path / "out", whole_scan_share=1)
