import nibabel as nib
import numpy as np
import pytest

from monai_lung.ct.grid import Grid
from monai_lung.ct.lungs.thinned import CoarseLungs
from monai_lung.ct.reading import read_scan
from monai_lung.ct.writing import write_volume
from monai_lung.data.phantom import make_phantom
from monai_lung.errors import InputError
from tests.dicom_series import GRID, marked_hu, stored_as, write_series


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(0, (40, 96, 120), nodule_count=1)  # in the right lung


def side_of_nodule(scan, phantom):
    centre_mm = scan.stored_grid.to_mm(np.argwhere(phantom.nodules).mean(axis=0))
    return CoarseLungs.of(scan).side_of(centre_mm, 5)


def test_an_affine_of_spacings_alone_gives_the_same_lungs_but_no_side(tmp_path, phantom):
    assert side_of_nodule(phantom.scan, phantom) == "right"
    affine = np.diag([*phantom.scan.grid.spacing_mm[::-1], 1])
    nib.save(nib.Nifti1Image(phantom.scan.hu.T, affine), tmp_path / "ct.nii")
    scan = read_scan(tmp_path)
    assert np.array_equal(scan.to_stored(scan.hu), phantom.scan.hu)
    assert "spine at the patient's front" in scan.info.notes[0]
    assert side_of_nodule(scan, phantom) is None
    lungs = CoarseLungs.of(scan)
    assert np.mean(lungs.labels > 0) == pytest.approx(np.mean(phantom.lungs > 0), rel=0.15)


@pytest.mark.parametrize(
    ("turn", "place"), [(lambda hu: hu[:, ::-1], "front"), (lambda hu: hu.transpose(0, 2, 1), "side")]
)
def test_dicom_whose_pixels_do_not_follow_its_header(tmp_path, phantom, turn, place):
    hu = phantom.scan.hu[16:24].copy()
    for ribs in (hu[..., :50], hu[..., -50:]):  # the phantom's are far thicker than a person's
        ribs[ribs > 100] = 40
    hu = turn(hu)
    write_series(tmp_path, hu, Grid.axial(hu.shape, phantom.scan.grid.spacing_mm))
    info = read_scan(tmp_path).info
    assert not info.sides_known and f"patient's {place}" in info.notes[0]


def test_a_prone_patient_with_a_right_header_keeps_their_sides(tmp_path, phantom):
    write_series(tmp_path, *stored_as(phantom.scan.hu, phantom.scan.grid, (0, 1, 2), (1, 2)), PatientPosition="HFP")
    scan = read_scan(tmp_path)
    assert scan.info.notes == ()
    assert CoarseLungs.of(scan).side_of(phantom.points_mm[0], 5) == "right"


def test_a_coarse_chest_in_centimetres_is_refused_but_a_crop_as_fine_is_not(tmp_path, phantom):
    spacing_cm = phantom.scan.grid.spacing_mm / 10
    write_volume(tmp_path / "chest.nii", phantom.scan.hu, Grid.axial(phantom.scan.hu.shape, spacing_cm))
    with pytest.raises(InputError, match=r"too small for a person.*centimetres"):
        read_scan(tmp_path / "chest.nii")
    write_volume(tmp_path / "crop.nii", marked_hu(), Grid.axial(GRID.shape, spacing_cm))
    assert read_scan(tmp_path / "crop.nii").grid.spacing_mm == pytest.approx(spacing_cm)
