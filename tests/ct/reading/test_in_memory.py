import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.ct.writing import write_volume
from monai_lung.errors import InputError
from tests.dicom_series import GRID, SPACING_MM, marked_hu, random_storage

LOADERS = {
    "SimpleITK": sitk.ReadImage,
    "nibabel": nib.load,
    "nibabel, reoriented": lambda path: nib.as_closest_canonical(nib.load(path)),
    "nibabel, not NIfTI": lambda path: nib.MGHImage.from_image(nib.load(path)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loader", LOADERS)
def test_an_image_gives_what_its_file_gives(tmp_path, loader, seed):
    stored, grid, axial = random_storage(np.random.default_rng(seed))
    write_volume(tmp_path / "ct.nii", stored, grid)
    write_volume(tmp_path / "mask.nii", stored > 500, grid)
    scan = read_scan(LOADERS[loader](tmp_path / "ct.nii"))
    assert scan.hu.dtype == np.int16 and np.array_equal(scan.hu, marked_hu()) and scan.grid.matches(axial)
    assert np.array_equal(read_mask(LOADERS[loader](tmp_path / "mask.nii"), scan), marked_hu() > 500)


def test_an_array_with_its_spacing_is_read_and_left_as_it_was():
    hu = marked_hu()
    hu[:, 0] = -3024
    scan = read_scan(hu, spacing_mm=SPACING_MM)
    assert scan.grid.spacing_mm == pytest.approx(SPACING_MM)
    assert np.array_equal(scan.hu, np.where(hu == -3024, -1000, hu)) and hu.min() == -3024
    assert np.array_equal(read_mask(hu > 500, scan), hu > 500)
    with pytest.raises(InputError, match="has the shape"):
        read_mask((hu > 500).T, scan)


@pytest.mark.parametrize(
    ("image", "spacing_mm", "cause"),
    [
        (marked_hu(), None, "got ndarray without spacing_mm"),
        ("ct.nii", SPACING_MM, "got str with spacing_mm"),
        (sitk.GetImageFromArray(marked_hu()), SPACING_MM, "got Image with spacing_mm"),
        (marked_hu(), (0.7, 0.7, 2.5), r"look like \(x, y, z\)"),
        (np.resize(marked_hu(), (512, 512, 2)), (1, 1, 1), r"look like \(x, y, z\)"),
        (marked_hu(), (2.5, -1, 1), "three positive spacings"),
        (marked_hu()[0], SPACING_MM, "three axes"),
        (marked_hu(), (0.25, 0.08, 0.06), "centimetres"),
        (marked_hu() / 1000, SPACING_MM, "not CT in Hounsfield units"),
        (marked_hu() * np.nan, SPACING_MM, "NaN"),
        (sitk.GetImageFromArray(np.resize(marked_hu(), (2, 512, 512))), None, "default voxels"),
        (sitk.GetImageFromArray(marked_hu()[0]), None, "2D picture"),
        (nib.Nifti1Image(marked_hu(), None), None, "neither sform nor qform"),
        (nib.Nifti1Image(np.stack([marked_hu()] * 2, -1), GRID.affine), None, "several volumes"),
    ],
)
def test_the_checks_are_those_of_a_file(image, spacing_mm, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(image, spacing_mm=spacing_mm)
