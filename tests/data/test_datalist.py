import codecs
import shutil

import pytest

from monai_lung.ct.grid import Grid
from monai_lung.data.datalist import Datalist
from monai_lung.errors import InputError
from tests.bundle_runs import GRID, ball, edited_json, write_dataset, write_item


@pytest.fixture
def folder(tmp_path):
    return write_dataset(tmp_path)


def checked(folder):
    return Datalist(folder, ["training", "validation"])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda items: items.pop("validation"), '"validation" split is empty'),
        (lambda items: items["training"][1].pop("label"), 'Item 2 of "training" has no "label"'),
        (lambda items: items["training"][0].update(reader_bits="gone.nii"), "gone.nii is missing"),
        (lambda items: items["test"][0].update(patient="Doe-training-2"), "two splits.*Doe-training-2.*Doe-test-0"),
        (lambda items: items["test"].append(items["training"][0]["image"]), "two splits"),
        (lambda items: items.update(training="image"), "must be a list"),
        (lambda items: items["training"][0].update(readers="four"), '"readers" must be a number'),
        (lambda items: items["training"][0].update(nodules=3), '"nodules" must be a list'),
    ],
)
def test_a_bad_list_is_refused(folder, edit, message):
    with edited_json(folder / "datalist.json") as datalist:
        edit(datalist)
    with pytest.raises(InputError, match=message):
        checked(folder)


def test_every_bad_file_is_named_at_once(folder):
    shifted = Grid.axial(GRID.shape, GRID.spacing_mm, (0, 0, 0))
    with edited_json(folder / "datalist.json") as datalist:
        datalist["training"][0]["label"] = write_item(folder, "shifted", ball((4, 9, 9), 4), shifted)["label"]
        datalist["training"].append(write_item(folder, "blank", ball((4.5, 0, 0), 0)))
    shutil.copyfile(folder / "image/Doe-training-1.nii.gz", folder / "image/Doe-validation-0.nii.gz")
    with pytest.raises(InputError, match=r"(?s)shifted\.nii.*blank\.nii\.gz is empty.*Doe-validation-0.*is a copy"):
        checked(folder)


def test_a_list_saved_by_notepad_reads_the_same(folder):
    path, clean = folder / "datalist.json", checked(folder).fingerprint
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b", ", b",\r\n"))
    assert checked(folder).fingerprint == clean


def test_nan_means_unknown(folder):
    with edited_json(folder / "datalist.json") as datalist:
        datalist["training"][0]["readers"] = float("nan")
    assert "readers" not in checked(folder)["training"][0]


def test_broken_json_is_located(folder):
    (folder / "datalist.json").write_text('{"training": [\n{},]}')
    with pytest.raises(InputError, match=r"not valid JSON.*line 2"):
        checked(folder)
