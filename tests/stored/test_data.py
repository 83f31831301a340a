"""The data sets that 0.2.0 prepared open whole, and `prepare` goes on in their folders."""

import numpy as np
import pytest

from monai_lung.cli import main
from monai_lung.data.datalist import Datalist
from tests.prepared import items_in, volumes_of
from tests.stored import unpack

OPTIONS = {"crops": [], "whole": ["--whole-scans", "--all-nodules-labelled"]}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_data_set_passes_the_checks_before_training(tmp_path, name):
    splits = ("training", "validation", "test")
    datalist = Datalist(unpack(tmp_path, "data") / name, splits)
    assert [len(datalist.with_nodules(split)) for split in splits] == [4, 1, 3]


@pytest.mark.parametrize("name", OPTIONS)
def test_prepare_resumes_it_with_the_same_patients_splits_and_voxels(tmp_path, monkeypatch, name):
    monkeypatch.chdir(unpack(tmp_path, "data"))
    folder = tmp_path / name
    before = [(item, volumes_of(folder, item)) for item in items_in(folder)]
    (folder / before[0][0]["label"]).unlink()

    options = ["--patients", "patients.csv", "--workers", "1", "--output", name, *OPTIONS[name]]
    assert main(["prepare", "pairs", "balls/image", "balls/label", *options]) == 0

    for (old, (old_scan, old_masks)), item in zip(before, items_in(folder), strict=True):
        assert all(item[key] == old[key] for key in ("patient", "split", "image", "label"))
        scan, masks = volumes_of(folder, item)
        assert np.array_equal(scan.hu, old_scan.hu) and np.array_equal(masks["label"], old_masks["label"])
