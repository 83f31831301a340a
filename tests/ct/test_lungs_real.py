import csv

import numpy as np
import pytest

from monai_lung.ct.lungs import LEFT, RIGHT, NoLungsError, segment_lungs
from monai_lung.ct.reading import read_mask, read_scan
from tests.lung_masks import assert_same_lungs, cropped, dice, in_circle, with_hu

pytestmark = pytest.mark.real_data

LEAST_DICE = {"LIDC-IDRI-0010": 0.98, "LUNG1-001": 0.97}


@pytest.mark.parametrize("patient", [*(f"LIDC-IDRI-{n:04d}" for n in (2, 4, 8, 10)), "LUNG1-001"])
def test_the_mask_agrees_with_the_references_and_holds_every_nodule(real_data, patient):
    scan = read_scan(real_data / "scans" / patient)
    references = real_data / "references" / patient
    mask = segment_lungs(scan)
    right_x, left_x = (scan.grid.to_mm(np.argwhere(mask[::4, ::4, ::4] == side) * 4)[:, 0] for side in (RIGHT, LEFT))
    assert np.percentile(right_x, 90) < np.percentile(left_x, 10)
    assert 0.5 < len(right_x) / len(left_x) < 2

    lesions = read_mask(references / ("tumour.nii.gz" if patient == "LUNG1-001" else "nodules.nii.gz"), scan)
    labels, covered = lesions[lesions > 0], mask[lesions > 0] > 0
    assert min(covered[labels == label].mean() for label in np.unique(labels)) >= 0.95
    with (real_data / "references" / "nodules.csv").open() as file:
        points = [[float(row[f"coord{a}"]) for a in "XYZ"] for row in csv.DictReader(file) if row["patient"] == patient]
    assert len(points) == (0 if patient == "LUNG1-001" else labels.max())
    assert all(mask[tuple(scan.voxel_at(point))] for point in points)

    if patient in LEAST_DICE:
        scored = lesions == 0 if patient == "LUNG1-001" else True
        truth = read_mask(references / "lungs.nii.gz", scan) > 0
        assert dice((mask > 0) & scored, truth & scored) >= LEAST_DICE[patient]


@pytest.fixture(scope="module")
def whole(real_data):
    scan = read_scan(real_data / "scans" / "LIDC-IDRI-0008")
    return scan, segment_lungs(scan)


def test_a_cardiac_field_of_view(whole):
    scan, mask = whole
    box = np.s_[45:90, 120:360, 150:390]
    small, seen = in_circle(cropped(scan, box), (120, 120), 120)
    assert_same_lungs(segment_lungs(small), mask[box] * seen, 0.93)


@pytest.mark.parametrize("box", [np.s_[115:, :, :], np.s_[:, :, :215], np.s_[:, :, 310:]], ids=str)
def test_part_of_the_chest(whole, box):
    scan, mask = whole
    assert_same_lungs(segment_lungs(cropped(scan, box)), mask[box], 0.95)


def test_a_field_of_view_aimed_at_one_lung_keeps_the_edge_of_the_other_apart(real_data):
    scan = cropped(read_scan(real_data / "scans" / "LIDC-IDRI-0002"), np.s_[:, 120:400, 220:500])
    mask = segment_lungs(in_circle(scan, (140, 140), 140)[0])
    assert (mask[:, :, :20] == RIGHT).sum() > 0.95 * (mask[:, :, :20] > 0).sum() > 0
    assert not (mask[:, :, 80:] == RIGHT).any()


def test_one_lung(whole):
    scan, mask = whole
    assert_same_lungs(segment_lungs(with_hu(scan, mask == RIGHT, 20)), mask * (mask == LEFT), 0.99)


@pytest.mark.parametrize(
    "box", [np.s_[:29, :, :], np.s_[128:, :, :], np.s_[:, 400:, :]], ids=["abdomen", "neck", "table"]
)
def test_no_lungs(whole, box):
    with pytest.raises(NoLungsError):
        segment_lungs(cropped(whole[0], box))
