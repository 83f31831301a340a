import numpy as np
import pytest
import SimpleITK as sitk

from monai_lung.ct.writing import SINGLE_FILE_SUFFIXES, write_volume
from tests.dicom_series import GRID, MARKER, MARKER_HU, marked_hu, random_storage
from tests.full_disk import file_size_limit


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("seed", range(8))
def test_a_mask_lands_on_the_marker(tmp_path, seed, suffix):
    stored, grid, axial = random_storage(np.random.default_rng(seed))
    write_volume(tmp_path / f"mask{suffix}", stored == MARKER_HU, grid)
    image = sitk.ReadImage(tmp_path / f"mask{suffix}")
    assert image.GetSize() == stored.shape[::-1]
    assert image[image.TransformPhysicalPointToIndex(axial.to_mm(MARKER).tolist())] == 1
    assert [path.name for path in tmp_path.iterdir()] == [f"mask{suffix}"]


@pytest.mark.parametrize("suffix", SINGLE_FILE_SUFFIXES)
@pytest.mark.parametrize("volume", [marked_hu(), marked_hu() == MARKER_HU, marked_hu() / 7], ids=["CT", "mask", "map"])
def test_a_write_cut_short_anywhere_fails_and_keeps_the_earlier_file(tmp_path, suffix, volume):
    path = tmp_path / f"volume{suffix}"
    write_volume(path, volume, GRID)
    size = path.stat().st_size
    path.write_bytes(b"earlier")
    for limit in (0, 3, size // 3, size // 2, size - 9, size - 4, size - 1):
        with pytest.raises(OSError, match="could not be written"), file_size_limit(limit):
            write_volume(path, volume, GRID)
        assert path.read_bytes() == b"earlier"
        assert list(tmp_path.iterdir()) == [path]
    with file_size_limit(size):
        write_volume(path, volume, GRID)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), volume)


def test_an_array_of_another_shape_is_refused(tmp_path):
    with pytest.raises(ValueError, match="does not fit"):
        write_volume(tmp_path / "ct.nii", marked_hu().T, GRID)
