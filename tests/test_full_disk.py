"""A command whose file is cut short fails, leaves no part of it, and writes it whole when it is run again."""

import gzip

import numpy as np
import pytest

from monai_lung.cli import main
from monai_lung.ct.grid import Grid
from monai_lung.ct.writing import write_volume
from monai_lung.data.phantom import make_phantom
from monai_lung.files import written_whole
from tests.full_disk import file_size_limit
from tests.stored import unpack
from tests.threshold_models import BALL_MM, crop_labels, crop_scan, save


def lungs(folder):
    save(make_phantom(0, (40, 96, 128)).scan, folder / "ct.nii.gz")
    return ["lungs", "ct.nii.gz"]


def segment(folder):
    """In a field so wide that the mask is a larger file than the record."""
    scan = crop_scan()
    hu = np.pad(scan.hu, ((0, 20), (0, 300), (0, 300)), constant_values=-850)
    write_volume(folder / "ct.nii.gz", hu, Grid(hu.shape, scan.grid.affine))
    unpack(folder, "shared")
    return ["segment", "ct.nii.gz", "--bundle", "shared", "--probability-map", "--point", *map(str, BALL_MM)]


def prepare(folder):
    scan = crop_scan()
    noise = np.random.default_rng(0).integers(-20, 20, scan.hu.shape, np.int16)
    write_volume(folder / "images/a.nii.gz", scan.hu + noise, scan.grid)
    write_volume(folder / "labels/a.nii.gz", crop_labels(), scan.grid)
    return ["prepare", "pairs", "images", "labels", "--workers", "1"]


def volumes_in(folder):
    """gzip raises on a file that ends early."""
    return {path.relative_to(folder): gzip.decompress(path.read_bytes()) for path in folder.rglob("*.nii.gz")}


@pytest.mark.parametrize("set_up", [lungs, segment, prepare])
def test_a_short_volume_is_no_result(tmp_path, monkeypatch, capsys, set_up):
    monkeypatch.chdir(tmp_path)
    words = set_up(tmp_path)
    assert main([*words, "--output", "whole"]) == 0
    largest = max(path.stat().st_size for path in (tmp_path / "whole").rglob("*.nii.gz"))

    with file_size_limit(largest - 1):
        status = main([*words, "--output", "out"])
    assert status == 1 and "could not be written" in capsys.readouterr().err
    assert volumes_in(tmp_path / "out").items() < volumes_in(tmp_path / "whole").items()

    assert main([*words, "--output", "out"]) == 0
    assert volumes_in(tmp_path / "out") == volumes_in(tmp_path / "whole")


def test_any_other_short_file_is_named_and_removed(tmp_path):
    with pytest.raises(OSError, match=r"table\.csv"), file_size_limit(5), written_whole(tmp_path / "table.csv") as path:
        path.write_text("more than five")
    assert list(tmp_path.iterdir()) == []
