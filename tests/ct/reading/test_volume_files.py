import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from monai_lung.ct.grid import Grid
from monai_lung.ct.reading import find_scans, read_scan
from monai_lung.ct.writing import write_volume
from monai_lung.errors import InputError
from tests.dicom_series import GRID, MARKER_MM, marked_hu, marker_mm, random_storage, write_series

RAS_AFFINE = np.array([[-0.6, 0, 0, -11], [0, -0.8, 0, 52], [0, 0, 2.5, -130], [0, 0, 0, 1]])


def convert(source, target, compress=False):
    sitk.WriteImage(sitk.ReadImage(source), target, compress)
    return target


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".nhdr"])
@pytest.mark.parametrize("padding", [-2000, -3024])
def test_every_format_gives_what_the_dicom_gives(tmp_path, suffix, padding):
    hu = marked_hu()
    hu[:, :3, :5] = padding
    paths = write_series(tmp_path / "dicom", hu)
    path = tmp_path / f"é 肺{suffix}"
    sitk.WriteImage(sitk.ReadImage([str(path) for path in paths]), path)
    scan, dicom = read_scan(path), read_scan(tmp_path / "dicom")
    assert np.array_equal(scan.hu, np.where(hu == padding, -1000, hu))
    assert np.array_equal(scan.hu, dicom.hu)
    assert scan.stored_grid.matches(dicom.stored_grid)
    assert marker_mm(scan) == pytest.approx(MARKER_MM, abs=1e-4)
    assert (scan.info.id, scan.hu.dtype) == ("é 肺", np.int16)
    assert len(find_scans([path])[0].files) == (2 if suffix in (".mhd", ".nhdr") else 1)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
@pytest.mark.parametrize("seed", range(12))
def test_any_orientation_reads_as_axial_and_goes_back(tmp_path, seed, suffix):
    stored, grid, axial = random_storage(np.random.default_rng(seed))
    write_volume(tmp_path / f"ct{suffix}", stored, grid)
    scan = read_scan(tmp_path)
    assert np.array_equal(scan.hu, marked_hu())
    assert np.allclose(scan.grid.affine, axial.affine, atol=1e-3)
    assert np.array_equal(scan.to_stored(scan.hu), stored)
    assert np.allclose(scan.stored_grid.affine, grid.affine, atol=1e-3)


@pytest.mark.parametrize("form", ["float", "scaled", "trailing axis", "big endian", "NIfTI-2", "metres", "qform only"])
def test_forms_of_nifti(tmp_path, form):
    hu = marked_hu().T
    data = {"float": hu.astype(float), "scaled": ((hu + 1024) * 2).astype(np.uint16), "trailing axis": hu[..., None]}
    kind = nib.Nifti2Image if form == "NIfTI-2" else nib.Nifti1Image
    header = nib.Nifti1Header(endianness=">") if form == "big endian" else None
    affine = np.diag([1e-3, 1e-3, 1e-3, 1]) @ RAS_AFFINE if form == "metres" else RAS_AFFINE
    image = kind(data.get(form, hu), affine, header)
    image.header.set_xyzt_units("meter" if form == "metres" else "mm", "sec")
    if form == "scaled":
        image.header.set_slope_inter(0.5, -1024)
    if form == "qform only":
        image.set_qform(affine, 1)
        image.set_sform(None, 0)
    nib.save(image, tmp_path / "CT.NII")
    scan = read_scan(tmp_path)
    assert scan.hu.dtype == np.int16
    assert np.array_equal(scan.hu, marked_hu())
    assert marker_mm(scan) == pytest.approx(MARKER_MM, abs=1e-3)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_one_slice(tmp_path, suffix):
    write_volume(tmp_path / f"ct{suffix}", marked_hu()[2:3], GRID.crop(np.s_[2:3, :, :]))
    scan = read_scan(tmp_path)
    assert marker_mm(scan) == pytest.approx(MARKER_MM, abs=1e-4)
    assert scan.grid.spacing_mm == pytest.approx(GRID.spacing_mm)


def test_unusable_nifti(tmp_path):
    hu, sheared = marked_hu().T, RAS_AFFINE.copy()
    sheared[1, 0] = 0.6 * np.tan(np.radians(10))
    for image, message in [
        (nib.Nifti1Image(hu, sheared), "sheared by 10.0 degrees"),
        (nib.Nifti1Image(hu, None), "no geometry"),
        (nib.Nifti1Image(hu, RAS_AFFINE * [1e-3, 1e-3, 1e-3, 1]), "no usable geometry"),
        (nib.Nifti1Image(np.stack([hu, hu], -1), RAS_AFFINE), "several volumes"),
        (nib.Nifti1Image(np.where(hu > 500, np.nan, hu), RAS_AFFINE), "NaN"),
    ]:
        nib.save(image, tmp_path / "ct.nii")
        with pytest.raises(InputError, match=f"ct.nii.*{message}"):
            read_scan(tmp_path)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
def test_truncated_files(tmp_path, suffix, compress):
    write_volume(tmp_path / "whole.mha", marked_hu(), GRID)
    path = convert(tmp_path / "whole.mha", tmp_path / f"ct{suffix}", compress)
    whole = path.read_bytes()
    for length in (0, 60, len(whole) // 2, len(whole) - 40):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="truncated or unreadable"):
            read_scan(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd", ".mhd", ".nhdr"])
def test_a_changed_byte_in_compressed_voxels(tmp_path, suffix):
    write_volume(tmp_path / "whole.mha", marked_hu(), GRID)
    path = convert(tmp_path / "whole.mha", tmp_path / f"ct{suffix}", compress=True)
    assert np.array_equal(read_scan(path).hu, marked_hu())
    data_file = find_scans([path])[0].files[-1]
    whole = data_file.read_bytes()
    for place in range(1000, len(whole), 500):
        data_file.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        with pytest.raises(InputError, match="truncated or unreadable"):
            read_scan(path)


def test_a_header_without_its_data_file(tmp_path):
    write_volume(tmp_path / "whole.mha", marked_hu(), GRID)
    path = convert(tmp_path / "whole.mha", tmp_path / "ct.mhd")
    (tmp_path / "ct.raw").unlink()
    with pytest.raises(InputError, match="data file is missing"):
        read_scan(path)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("ct.nrrd", "NRRD0004\ntype: short\ndimension: 3\nsizes: 40 36 7\nendian: little\nencoding: raw\n\n"),
        ("ct.mha", "NDims = 3\nDimSize = 40 36 7\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"),
    ],
)
def test_text_headers_with_no_geometry_or_an_outsize_claim(tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode() + marked_hu().tobytes())
    assert "no geometry" in find_scans([tmp_path])[0].problem
    (tmp_path / name).write_text(header.replace("40 36 7", "30000 30000 30000") + "\0\0")
    assert "past the limit" in find_scans([tmp_path])[0].problem


@pytest.mark.parametrize("shape", [(512, 512, 5001), (2049, 2049, 2), (2000, 2000, 501)])
def test_an_outsize_nifti_header(tmp_path, shape):
    header = nib.Nifti1Image(marked_hu(), RAS_AFFINE).header
    header.set_data_shape(shape)
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(400)))
    with pytest.raises(InputError, match="past the limit"):
        read_scan(tmp_path)


@pytest.mark.parametrize("suffix", [".nii", ".mha", ".nrrd"])
def test_a_scanners_array_saved_without_its_geometry(tmp_path, suffix):
    path = tmp_path / f"ct{suffix}"
    image = sitk.GetImageFromArray(np.resize(marked_hu(), (2, 512, 512)))
    sitk.WriteImage(image, path)
    with pytest.raises(InputError, match=r"no geometry.*default voxels"):
        read_scan(path)
    sitk.WriteImage(image[:340, :340, :], path)
    assert read_scan(path).grid.spacing_mm == pytest.approx(1)


def test_a_nifti_that_gives_two_voxel_sizes(tmp_path):
    image = nib.Nifti1Image(marked_hu().T, np.eye(4))
    image.header.set_zooms((0.6, 0.8, 2.5))
    nib.save(image, tmp_path / "ct.nii")
    with pytest.raises(InputError, match=r"1 x 1 x 1 mm, but its pixdim 0\.6 x 0\.8 x 2\.5"):
        read_scan(tmp_path)
    image = nib.Nifti1Image(marked_hu().T, np.eye(4))
    image.set_sform(RAS_AFFINE)
    nib.save(image, tmp_path / "ct.nii")
    assert marker_mm(read_scan(tmp_path)) == pytest.approx(MARKER_MM, abs=1e-3)


@pytest.mark.parametrize("code", [1, 2])
@pytest.mark.parametrize("change", ["mirrored", "turned", "moved by a voxel"])
def test_an_sform_and_a_qform_that_disagree(tmp_path, change, code):
    other = {
        "mirrored": RAS_AFFINE * [-1, 1, 1, 1],
        "turned": RAS_AFFINE * [-1, -1, 1, 1],
        "moved by a voxel": RAS_AFFINE + np.outer(RAS_AFFINE[:, 0], [0, 0, 0, 1]),
    }[change]
    image = nib.Nifti1Image(marked_hu().T, RAS_AFFINE)
    image.header.set_sform(RAS_AFFINE, code)
    image.header.set_qform(other, 1)
    nib.save(image, tmp_path / "ct.nii")
    with pytest.raises(InputError, match=r"disagree.*the sform gives.*the qform"):
        read_scan(tmp_path)


def test_a_qform_that_only_rounds_the_sform(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(50):
        # A quaternion is least exact near half a turn, which is where an axial scan lies in RAS.
        affine = RAS_AFFINE.copy()
        affine[:3, :3] = Rotation.from_rotvec(rng.normal(0, 10 ** rng.uniform(-4, -2), 3)).as_matrix() @ affine[:3, :3]
        affine[1, 2] += 1e-3
        image = nib.Nifti1Image(marked_hu().T, affine)
        image.header.set_qform(affine, 1)
        nib.save(image, tmp_path / "ct.nii")
        assert np.allclose(read_scan(tmp_path).grid.affine[:3, 3], GRID.affine[:3, 3])


def write_with_units(path, units, mm_per_unit):
    steps, origin = np.array([0.6, 0.8, 2.5]) / mm_per_unit, GRID.affine[:3, 3] / mm_per_unit
    if path.suffix == ".nrrd":
        *directions, start = (f"({x},{y},{z})" for x, y, z in (*np.diag(steps), origin))
        header = (
            "NRRD0004\ntype: short\ndimension: 3\nspace: left-posterior-superior\nsizes: 40 36 7\nendian: little\n"
            f"encoding: raw\nspace directions: {' '.join(directions)}\nspace origin: {start}\nspace units: {units}\n\n"
        )
    else:
        header = (
            f"NDims = 3\nDimSize = 40 36 7\nElementSpacing = {' '.join(map(str, steps))}\nDistanceUnits = {units}\n"
            f"Offset = {' '.join(map(str, origin))}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
        )
    path.write_bytes(header.encode() + marked_hu().astype("<i2").tobytes())
    return path


@pytest.mark.parametrize(
    ("name", "units", "mm_per_unit"),
    [
        ("ct.nrrd", '"cm" "cm" "cm"', 10),
        ("ct.nrrd", '"microns" "Millimeters" "m"', np.array([0.001, 1, 1000])),
        ("ct.nrrd", '"" "" ""', 1),
        ("ct.mha", "cm", 10),
    ],
)
def test_stated_units_are_converted(tmp_path, name, units, mm_per_unit):
    scan = read_scan(write_with_units(tmp_path / name, units, mm_per_unit))
    assert scan.grid.spacing_mm == pytest.approx(GRID.spacing_mm)
    assert marker_mm(scan) == pytest.approx(MARKER_MM)


def test_an_unknown_unit(tmp_path):
    with pytest.raises(InputError, match=r"unit of length.*pixel"):
        read_scan(write_with_units(tmp_path / "ct.nrrd", '"pixel" "pixel" "pixel"', 1))


@pytest.mark.parametrize(
    ("side", "spacing_mm", "message"),
    [
        (8, (0.25, 0.08, 0.06), "centimetres"),
        (8, (49, 49, 49), "past the limit"),
        (8, (49, 0.8, 0.6), "past the limit"),
        (200, (25, 8, 6), "past the limit"),
    ],
)
def test_voxel_sizes_that_no_scan_has(tmp_path, side, spacing_mm, message):
    shape = (2, side, side)
    write_volume(tmp_path / "ct.nii", np.resize(marked_hu(), shape), Grid.axial(shape, spacing_mm))
    assert message in find_scans([tmp_path])[0].problem


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd", "ct.mha"])
def test_a_small_file_that_declares_a_large_volume(tmp_path, name):
    path = tmp_path / name
    if "nii" in name:
        header = nib.Nifti1Image(marked_hu(), RAS_AFFINE).header
        header.set_data_shape((1000, 1000, 900))
        path.write_bytes((gzip.compress if "gz" in name else bytes)(header.binaryblock + bytes(400)))
    else:
        write_with_units(path, '"mm" "mm" "mm"' if "nrrd" in name else "mm", 1)
        path.write_bytes(path.read_bytes().replace(b"40 36 7", b"1000 1000 900"))
    assert "cannot hold the 1,800,000,000 bytes" in find_scans([path])[0].problem


@pytest.mark.parametrize(
    ("suffix", "wrong"), [(".nii", ".nii.gz"), (".nii.gz", ".nii"), (".nrrd", ".nii"), (".mha", ".nrrd")]
)
def test_a_wrong_extension_is_named(tmp_path, suffix, wrong):
    write_volume(tmp_path / f"ct{suffix}", marked_hu(), GRID)
    with pytest.raises(InputError, match=f"wrong extension.*end in {suffix}.$"):
        read_scan((tmp_path / f"ct{suffix}").rename(tmp_path / f"ct{wrong}"))
