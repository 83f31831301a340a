import numpy as np
import pytest
import torch
from monai.metrics import compute_hausdorff_distance, compute_roc_auc

from monai_lung.data.references import references_in
from monai_lung.scoring.bootstrap import estimate
from monai_lung.scoring.outlines import summarise
from monai_lung.scoring.overlap import auc, hd95_mm, overlap_scores, reader_scores


def block(box):
    mask = np.zeros((4, 10, 10), bool)
    mask[box] = True
    return mask


def test_overlap_scores_of_a_worked_example():
    # 16 labelled voxels on two slices; 12 outlined on one of them, 8 of those rightly.
    scores = overlap_scores(block(np.s_[1, 2:4, 2:8]), block(np.s_[1:3, 2:4, 2:6]))
    expected = {
        "dice": 16 / 28,
        "slice_dice": (16 / 20 + 0) / 2,
        "iou": 8 / 20,
        "mean_iou": (8 / 20 + 380 / 392) / 2,
        "accuracy": 388 / 400,
        "precision": 8 / 12,
        "sensitivity": 8 / 16,
        "specificity": 380 / 384,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("axis", "expected_mm"), enumerate((2.5, 0.7, 0.5)))
def test_hd95_is_in_millimetres_along_each_axis(axis, expected_mm):
    mask = block(np.s_[0:2, 2:6, 2:6])
    assert hd95_mm(np.roll(mask, 1, axis), mask, np.array([2.5, 0.7, 0.5])) == pytest.approx(expected_mm)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_hd95_agrees_with_monai():
    rng = np.random.default_rng(0)
    for _ in range(5):
        masks, spacing_mm = rng.random((2, 6, 9, 8)) < [[[[0.8]]], [[[0.05]]]], rng.uniform(0.5, 3, 3)
        tensors = (torch.from_numpy(np.pad(mask, 1))[None, None] for mask in masks)
        expected = compute_hausdorff_distance(*tensors, True, percentile=95, spacing=spacing_mm.tolist()).item()
        assert hd95_mm(*masks, spacing_mm) == pytest.approx(expected, rel=1e-5)


def test_auc_agrees_with_monai_despite_ties():
    rng = np.random.default_rng(0)
    truth = rng.random(300) < 0.2
    probability = (truth * 0.3 + rng.random(300)).round(1)
    assert auc(probability, truth) == pytest.approx(compute_roc_auc(torch.tensor(probability), torch.tensor(truth)))


def test_the_model_and_a_left_out_reader_face_the_same_reference():
    readers = np.arange(8) < np.array([[2], [4], [4], [6]])  # any three agree on the first four voxels
    scores = reader_scores(np.arange(8) < 3, readers)
    assert scores["left_out_reader_dice"] == pytest.approx((4 / 6 + 1 + 1 + 8 / 10) / 4)
    assert scores["left_out_model_dice"] == pytest.approx(6 / 7)
    assert scores["reader_to_reader_dice"] == pytest.approx((2 * 4 / 6 + 4 / 8 + 1 + 2 * 8 / 10) / 6)
    assert set(reader_scores(readers[0], readers[:3])) == {"reader_to_reader_dice", "model_to_reader_dice"}


def test_copies_of_a_patients_nodule_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=100)

    def interval(copies):
        repeated = np.repeat(values, copies)
        return estimate(np.repeat(range(100), copies), lambda counts: counts @ repeated / counts.sum(1))["interval"]

    assert interval(5) == pytest.approx(interval(1))
    assert np.ptp(interval(1)) == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)


def test_the_summary_weighs_nodules_slices_and_voxels_as_named():
    columns = ("dice", "slice_dice", "labelled_slices", "true_positives", "false_positives", "false_negatives")
    columns += ("volume_mm3", "reference_volume_mm3", "reference_diameter_mm", "patient", "texture")
    rows = [(0.9, 0.8, 3, 90, 20, 0, 110, 90, 6.5, "a", 1.5), (0.0, 0.0, 1, 0, 0, 10, 0, 10, 3, "b", None)]
    summary = summarise([dict(zip(columns, row, strict=True)) for row in rows])
    assert {name: figure["value"] for name, figure in summary.items()} == pytest.approx(
        {
            "dice": 0.45,
            "slice_dice": 0.6,
            "pooled_dice": 180 / 210,
            "empty_share": 0.5,
            "volume_against_consensus/bias_mm3": 5,
            "volume_against_consensus/lower_limit_mm3": 5 - 1.96 * np.std([20, -10], ddof=1),
            "volume_against_consensus/upper_limit_mm3": 5 + 1.96 * np.std([20, -10], ddof=1),
            "volume_against_consensus/bias_percent": -90,
            "volume_against_consensus/lower_limit_percent": -90 - 1.96 * np.std([20, -200], ddof=1),
            "volume_against_consensus/upper_limit_percent": -90 + 1.96 * np.std([20, -200], ddof=1),
            "dice_by_size/up to 6 mm": 0,
            "dice_by_size/6 to 10 mm": 0.9,
            "dice_by_texture/ground glass": 0.9,
            "dice_by_texture/sub-solid": 0.9,
        }
    )


@pytest.mark.parametrize(
    ("item", "count"), [({}, 2), ({"readers": 3}, 1), ({"readers": 3, "nodules": [{"label": 1}]}, 1)]
)
def test_a_label_in_two_parts_is_one_nodule_if_the_datalist_says_so(item, count):
    label = block(np.s_[0, :2, :2]) | block(np.s_[3, 7:, 7:])
    assert len(references_in(label.astype(np.float32), item)) == count
