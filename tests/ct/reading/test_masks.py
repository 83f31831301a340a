import highdicom as hd
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.codedict import codes

from monai_lung.ct.grid import Grid
from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.ct.scan import Scan
from monai_lung.ct.writing import write_volume
from monai_lung.errors import InputError
from tests.dicom_series import GRID, SHAPE, make_slices, marked_hu, random_storage, save_slices, stored_as, write_series

SCAN = Scan.from_stored(marked_hu(), GRID)
LABELS = np.zeros(SHAPE, np.uint8)
LABELS[1:3, 8:11, 25:30] = 1
LABELS[5, 20:22, 3:6] = 2


@pytest.mark.parametrize("seed", range(18))
def test_the_same_voxels_in_any_axis_order(tmp_path, seed):
    stored, grid, axial = random_storage(np.random.default_rng(seed), LABELS)
    path = tmp_path / f"mask{('.nii.gz', '.nrrd', '.mha')[seed % 3]}"
    write_volume(path, stored, grid)
    assert np.array_equal(read_mask(path, Scan.from_stored(marked_hu(), axial)), LABELS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.int64, np.uint16])
def test_whole_numbers_of_any_type(tmp_path, dtype):
    write_volume(tmp_path / "mask.nii", LABELS.astype(dtype) * 255, GRID)
    mask = read_mask(tmp_path / "mask.nii", SCAN)
    assert mask.dtype == np.uint16
    assert np.array_equal(mask, LABELS.astype(int) * 255)


@pytest.mark.parametrize(
    "values",
    [
        LABELS * 0.4,
        LABELS * 1e-4,
        LABELS * -1e-4,
        marked_hu(),
        np.where(LABELS, np.nan, 0),
        np.where(LABELS, np.inf, 0),
    ],
)
def test_values_that_are_no_labels(tmp_path, values):
    write_volume(tmp_path / "mask.mha", values, GRID)
    with pytest.raises(InputError, match="is not a mask"):
        read_mask(tmp_path / "mask.mha", SCAN)


@pytest.mark.parametrize(
    "grid",
    [
        Grid.axial(SHAPE, (1, 1, 1)),
        Grid.axial(SHAPE, GRID.spacing_mm, GRID.to_mm((1, 0, 0))),
        Grid(SHAPE, GRID.affine * [1, -1, -1, 1]),
        Grid.axial((6, *SHAPE[1:]), GRID.spacing_mm, GRID.to_mm((0.5, 0, 0))),
        Grid.axial((3, *SHAPE[1:]), (5, 0.8, 0.6), GRID.to_mm((0, 0, 0))),
        Grid.axial(SHAPE, (2.5, 0.81, 0.6), GRID.to_mm((0, 0, 0))),
    ],
    ids=["geometry lost", "shifted", "mirrored", "between slices", "thicker", "other pixels"],
)
def test_another_grid(tmp_path, grid):
    write_volume(tmp_path / "mask.nii.gz", LABELS[-grid.shape[0] :], grid)
    with pytest.raises(InputError, match="another grid"):
        read_mask(tmp_path / "mask.nii.gz", SCAN)


@pytest.mark.parametrize("seed", range(6))
def test_a_label_map_that_covers_part_of_the_scan(tmp_path, seed):
    rng, box = np.random.default_rng(seed), np.s_[1:6, 8:22, 3:30]
    axial = random_storage(rng)[2]
    write_volume(tmp_path / "part.nrrd", *stored_as(LABELS[box], axial.crop(box), rng.permutation(3), [seed % 3]))
    assert np.array_equal(read_mask(tmp_path / "part.nrrd", Scan.from_stored(marked_hu(), axial)), LABELS)


@pytest.mark.parametrize("decimals", [2, 3])
def test_geometry_that_was_rounded(tmp_path, decimals):
    labels = np.resize(LABELS, (2, 512, 512))
    grid = Grid.axial(labels.shape, (0.625, 0.703125, 0.703125), (-166.123456, -171.699997, -340.0625))
    write_volume(tmp_path / "mask.nrrd", labels, Grid(grid.shape, grid.affine.round(decimals)))
    assert np.array_equal(read_mask(tmp_path / "mask.nrrd", Scan.from_stored(labels, grid)), labels)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_labels_that_nibabel_scaled(tmp_path, dtype):
    affine = np.diag([-1, -1, 1, 1]) @ GRID.affine[:, [2, 1, 0, 3]]
    nib.save(nib.Nifti1Image(LABELS.T.astype(np.float32), affine, dtype=dtype), tmp_path / "mask.nii")
    assert np.array_equal(read_mask(tmp_path / "mask.nii", SCAN), LABELS)
    nib.save(nib.Nifti1Image(np.choose(LABELS.T, [0, 0.9, 1]), affine, dtype=dtype), tmp_path / "mask.nii")
    with pytest.raises(InputError, match="is not a mask"):
        read_mask(tmp_path / "mask.nii", SCAN)


@pytest.mark.parametrize("shear", [3e-4, 1.9e-3, 0.2])
def test_our_own_mask_and_the_users_fit_a_sheared_scan(tmp_path, shear):
    hu, labels = np.resize(marked_hu(), (150, *SHAPE[1:])), np.resize(LABELS, (150, *SHAPE[1:]))
    affine = np.diag([-1, -1, 1, 1]) @ GRID.affine[:, [2, 1, 0, 3]]
    affine[1, 2] = 2.5 * shear
    for name, volume in {"ct": hu, "users": labels}.items():
        nib.save(nib.Nifti1Image(volume.T, affine), tmp_path / f"{name}.nii")
    scan = read_scan(tmp_path / "ct.nii")
    mask = read_mask(tmp_path / "users.nii", scan)
    assert np.array_equal(scan.source_slices.labels_from_grid(mask), labels)
    write_volume(tmp_path / "ours.nii.gz", scan.to_stored(mask), scan.stored_grid)
    assert np.array_equal(read_mask(tmp_path / "ours.nii.gz", scan), mask)


def test_a_seg_of_a_slice_that_has_gone_missing(tmp_path):
    slices = make_slices()
    save_slices(slices, tmp_path)[2].unlink()
    assert np.array_equal(read_mask(write_seg(tmp_path / "seg.dcm", slices, LABELS), read_scan(tmp_path)), LABELS)


def write_slicer(path, layers, grid, segments):
    """The header that 3D Slicer writes, with a leading list axis if there are several layers."""
    several = len(layers) > 1
    vectors = [f"({x},{y},{z})" for x, y, z in grid.affine[:3, [2, 1, 0, 3]].T]
    lines = [
        "NRRD0004",
        "type: unsigned char",
        f"dimension: {3 + several}",
        "space: left-posterior-superior",
        f"sizes: {f'{len(layers)} ' * several}{' '.join(map(str, grid.shape[::-1]))}",
        f"space directions: {'none ' * several}{' '.join(vectors[:3])}",
        f"kinds: {'list ' * several}domain domain domain",
        "encoding: raw",
        f"space origin: {vectors[3]}",
        "Segmentation_MasterRepresentation:=Binary labelmap",
    ]
    for n, (layer, value) in enumerate(segments):
        lines += [f"Segment{n}_ID:=Segment_{n}", f"Segment{n}_Layer:={layer}", f"Segment{n}_LabelValue:={value}"]
    path.write_bytes("\n".join([*lines, "", ""]).encode() + np.stack(layers, -1).astype(np.uint8).tobytes())
    return path


def test_slicer_segmentation_cropped_to_its_segments(tmp_path):
    box = np.s_[1:6, 8:22, 3:30]
    stored, grid = stored_as(LABELS[box] * 3, GRID.crop(box), (0, 1, 2), (1, 2))
    path = write_slicer(tmp_path / "a.seg.nrrd", [stored], grid, [(0, 6), (0, 3)])
    assert np.array_equal(read_mask(path, SCAN), LABELS * 3)


def test_slicer_layers_keep_their_segments_apart(tmp_path):
    path = write_slicer(tmp_path / "a.seg.nrrd", [LABELS == 1, LABELS == 2], GRID, [(0, 1), (1, 1)])
    assert np.array_equal(read_mask(path, SCAN), LABELS)
    write_slicer(path, [LABELS == 1, LABELS > 0], GRID, [(0, 1), (1, 1)])
    with pytest.raises(InputError, match="segments 1 and 2 overlap"):
        read_mask(path, SCAN)


@pytest.mark.parametrize("step", [0.5, 2])
def test_slicer_segmentation_at_another_resolution(tmp_path, step):
    grid = Grid((3, 3, 3), GRID.affine * [step, step, step, 1])
    with pytest.raises(InputError, match="another grid"):
        read_mask(write_slicer(tmp_path / "a.seg.nrrd", [np.ones(grid.shape)], grid, [(0, 1)]), SCAN)


def test_a_label_map_that_only_inherited_slicers_fields_loses_no_label(tmp_path):
    image = sitk.ReadImage(write_slicer(tmp_path / "a.seg.nrrd", [LABELS], GRID, [(0, 1)]))
    sitk.WriteImage(image, tmp_path / "edited.nrrd")
    assert np.array_equal(read_mask(tmp_path / "edited.nrrd", SCAN), LABELS)


def write_seg(path, slices, labels, kind="BINARY", syntax=uid.ExplicitVRLittleEndian):
    descriptions = [
        hd.seg.SegmentDescription(number, "Nodule", codes.SCT.Tissue, codes.SCT.Nodule, "MANUAL") for number in (1, 2)
    ]
    hd.seg.Segmentation(
        slices,
        labels,
        kind,
        descriptions,
        hd.UID(),
        2,
        hd.UID(),
        1,
        "test",
        "test",
        "1",
        "1",
        transfer_syntax_uid=syntax,
    ).save_as(path)
    return path


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ExplicitVRLittleEndian),
        ("BINARY", uid.ImplicitVRLittleEndian),
        ("FRACTIONAL", uid.RLELossless),
        ("LABELMAP", uid.JPEGLSLossless),
    ],
)
@pytest.mark.parametrize(("order", "flips"), [((0, 1, 2), ()), ((1, 0, 2), (1,))])
def test_dicom_seg(tmp_path, kind, syntax, order, flips):
    box = np.s_[:, :35, :39]  # frames of single bits then end inside a byte
    slices = make_slices(*stored_as(marked_hu()[box], GRID.crop(box), order, flips))
    save_slices(slices, tmp_path)
    path = write_seg(
        tmp_path / "seg.dcm", slices, stored_as(LABELS[box], GRID.crop(box), order, flips)[0], kind, syntax
    )
    scan = read_scan(tmp_path)
    assert np.array_equal(read_mask(path, scan), LABELS[box])
    assert np.array_equal(read_mask(path, Scan.from_stored(scan.hu, scan.grid)), LABELS[box])


def test_dicom_that_is_no_mask_of_this_scan(tmp_path):
    paths = write_series(tmp_path / "ct")
    path = write_seg(tmp_path / "seg.dcm", make_slices(), LABELS)
    with pytest.raises(InputError, match="drawn on another scan"):
        read_mask(path, read_scan(tmp_path / "ct"))
    with pytest.raises(InputError, match="another grid"):
        read_mask(path, Scan.from_stored(marked_hu(), Grid.axial(SHAPE, GRID.spacing_mm, GRID.to_mm((0.5, 0, 0)))))
    with pytest.raises(InputError, match="not a mask file but DICOM CT"):
        read_mask(paths[0], SCAN)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read_mask(path, SCAN)


def test_a_seg_of_thick_slices_is_not_spread_over_thin_ones(tmp_path):
    path = write_seg(tmp_path / "seg.dcm", make_slices(), LABELS)
    thin = Grid.axial((14, *SHAPE[1:]), (1.25, 0.8, 0.6), GRID.to_mm((0, 0, 0)))
    with pytest.raises(InputError, match=r"another grid.*2\.5 mm apart"):
        read_mask(path, Scan.from_stored(marked_hu().repeat(2, axis=0), thin))


def test_chosen_segments_may_lie_inside_others(tmp_path):
    layers = [LABELS > 0, LABELS == 2]
    write_volume(tmp_path / "map.nii", LABELS, GRID)
    for path in (
        write_seg(tmp_path / "seg.dcm", make_slices(), np.stack(layers, -1)),
        write_slicer(tmp_path / "a.seg.nrrd", layers, GRID, [(0, 1), (1, 1)]),
        tmp_path / "map.nii",
    ):
        assert np.array_equal(read_mask(path, SCAN, only=[2]), 2 * (LABELS == 2))


def write_fractional(path, first, second):
    seg = pydicom.dcmread(write_seg(path, make_slices(), LABELS, "FRACTIONAL"))
    numbers = [frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber for frame in seg[0x52009230]]
    peaks = np.choose(numbers, [0, first, second])[:, None, None]
    seg.PixelData = ((seg.pixel_array > 0) * peaks).astype(np.uint8).tobytes()
    seg.save_as(path)
    return path


def test_a_fractional_seg_of_zeros_and_ones(tmp_path):
    assert np.array_equal(read_mask(write_fractional(tmp_path / "seg.dcm", 1, 1), SCAN), LABELS)


def test_a_fractional_segment_too_faint_to_count_is_not_dropped(tmp_path):
    path = write_fractional(tmp_path / "seg.dcm", 200, 100)
    with pytest.raises(InputError, match="segment 2 reaches only 100 of 255"):
        read_mask(path, SCAN)
    assert np.array_equal(read_mask(path, SCAN, only=[1]), LABELS == 1)
