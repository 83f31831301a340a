import numpy as np
import pytest

from monai_lung.ct.grid import Grid
from monai_lung.ct.reading import read_mask
from monai_lung.ct.writing import write_volume
from monai_lung.errors import InputError
from monai_lung.workflows.measure import measure, measure_scan
from monai_lung.workflows.segment import segment_scans
from tests.threshold_models import (
    BALL_MM,
    CROP_GRID,
    OTHER_BALL_MM,
    crop_labels,
    crop_scan,
    outliner,
    rows_of,
    save,
    write_points,
)


@pytest.fixture
def ct(tmp_path):
    return save(crop_scan(), tmp_path / "a.nii")


def segment_into(out, ct, point=BALL_MM):
    return segment_scans([ct], out, point, bundle=outliner())[0]


@pytest.mark.parametrize(
    ("values", "labels"), [((1, 1), [1, 2]), ((255, 255), [1, 2]), ((7, 3), [3, 7]), ((0, 3), [3]), ((0, 0), [])]
)
def test_labels_are_kept_and_a_binary_mask_is_split(values, labels):
    result = measure(crop_scan(), np.array([0, *values], np.uint8)[crop_labels()])
    assert [nodule.label for nodule in result.nodules] == labels == np.unique(result.labels)[1:].tolist()
    for nodule in result.nodules:
        assert nodule.volume_mm3 == pytest.approx(np.sum(result.labels == nodule.label) * CROP_GRID.voxel_mm3)


@pytest.mark.parametrize("kind", ["image", "specks"])
def test_what_is_no_mask_of_nodules_is_refused(kind):
    mask = np.zeros(CROP_GRID.shape, np.uint16)
    specks = mask[::2, ::2, ::2]
    specks[...] = np.arange(specks.size).reshape(specks.shape) if kind == "image" else 1
    with pytest.raises(InputError, match="more than 1000"):
        measure(crop_scan(), mask)


def test_an_untouched_mask_measures_as_it_did(tmp_path, ct):
    segment_into(tmp_path / "out", ct, [BALL_MM, OTHER_BALL_MM])
    measure_scan(ct, tmp_path / "out/a/nodules.nii.gz", tmp_path / "again")
    assert rows_of(tmp_path / "again/nodules.csv") == [
        row | {"unsure": "", "origin": "mask"} for row in rows_of(tmp_path / "out/nodules.csv")
    ]


@pytest.mark.parametrize("values", [(2, 0), (2, 1)])
def test_one_value_in_distant_pieces_is_refused_and_in_near_ones_is_named(tmp_path, ct, values):
    mask = np.array([0, *values], np.uint8)[crop_labels()]
    mask[6, 25, 69] = 2
    with pytest.raises(InputError, match=r"one value to regions \d+ mm apart. It is 2"):
        measure(crop_scan(), mask)
    mask[6, 25, 69], mask[6, 25, 35] = 0, 2
    write_volume(tmp_path / "mask.nii", mask, CROP_GRID)
    assert "Nodule 2 is in 2 separate pieces" in measure_scan(ct, tmp_path / "mask.nii", tmp_path / "out").message


def test_a_correction_that_needs_new_labels_is_kept_beside_them(tmp_path, ct):
    out = tmp_path / "out"
    segment_into(out, ct)
    mask = out / "a/nodules.nii.gz"
    write_volume(mask, crop_labels() > 0, CROP_GRID)
    corrected = mask.read_bytes()
    assert "corrected-1-nodules.nii.gz" in measure_scan(ct, mask, out).message
    assert (out / "a/corrected-1-nodules.nii.gz").read_bytes() == corrected
    assert np.array_equal(read_mask(mask, crop_scan()), crop_labels())


def test_a_scan_keeps_the_id_that_its_batch_gave_it(tmp_path):
    first, _ = (save(crop_scan(), tmp_path / "scans" / name / "ct.nii") for name in "ab")
    out = tmp_path / "out"
    points = write_points(tmp_path / "p.csv", a_ct=[BALL_MM], b_ct=[BALL_MM])
    segment_scans([tmp_path / "scans"], out, points, bundle=outliner())
    write_volume(tmp_path / "mask.nii", crop_labels(), CROP_GRID)
    measure_scan(first, tmp_path / "mask.nii", out)
    assert [row["seriesuid"] for row in rows_of(out / "nodules.csv")] == ["a_ct", "a_ct", "b_ct"]
    with pytest.raises(InputError, match="2 scans"):
        measure_scan(tmp_path / "scans", tmp_path / "mask.nii", out)


def test_a_mask_on_another_grid_changes_nothing(tmp_path, ct):
    segment_into(tmp_path / "out", ct)
    write_volume(tmp_path / "mask.nii", crop_labels(), Grid.axial(CROP_GRID.shape, (1, 1, 1)))
    with pytest.raises(InputError):
        measure_scan(ct, tmp_path / "mask.nii", tmp_path / "out")
    assert segment_into(tmp_path / "out", ct).unchanged


@pytest.mark.real_data
def test_the_radiologists_mask_gives_the_reference_volumes(tmp_path, real_data):
    patient = "LIDC-IDRI-0007"
    measure_scan(real_data / "scans" / patient, real_data / "references" / patient / "nodules.nii.gz", tmp_path)
    references = [row for row in rows_of(real_data / "references/nodules.csv") if row["patient"] == patient]
    rows = rows_of(tmp_path / "nodules.csv")
    assert [row["side"] for row in rows] == ["right", "left"]
    for row, reference in zip(rows, references, strict=True):
        assert (row["seriesuid"], row["label"]) == (reference["seriesuid"], reference["label"])
        assert float(row["volume_mm3"]) == pytest.approx(float(reference["volume_mm3"]), abs=0.1)
        assert float(row["long_axis_mm"]) == pytest.approx(float(reference["diameter_mm"]), abs=1.5)
