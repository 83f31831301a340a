import numpy as np
import pytest
import SimpleITK as sitk

from monai_lung.ct.writing import write_volume
from tests.dicom_series import GRID, MARKER, MARKER_HU, marked_hu, random_storage


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("seed", range(8))
def test_a_mask_lands_on_the_marker(tmp_path, seed, suffix):
    stored, grid, axial = random_storage(np.random.default_rng(seed))
    write_volume(tmp_path / f"mask{suffix}", stored == MARKER_HU, grid)
    image = sitk.ReadImage(tmp_path / f"mask{suffix}")
    assert image.GetSize() == stored.shape[::-1]
    assert image[image.TransformPhysicalPointToIndex(axial.to_mm(MARKER).tolist())] == 1
    assert [path.name for path in tmp_path.iterdir()] == [f"mask{suffix}"]


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fail(image, name, **options):
        raise RuntimeError

    path = tmp_path / "ct.nii.gz"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(sitk, "WriteImage", fail)
    with pytest.raises(OSError, match="could not be written"):
        write_volume(path, marked_hu(), GRID)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_an_array_of_another_shape_is_refused(tmp_path):
    with pytest.raises(ValueError, match="does not fit"):
        write_volume(tmp_path / "ct.nii", marked_hu().T, GRID)
