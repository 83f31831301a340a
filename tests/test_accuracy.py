"""The shipped weights keep what the docs say of them, on real scans."""

import numpy as np
import pytest

import monai_lung
from benchmarks.accuracy import found_in_scans, outlines_in_crops, outlines_in_scans, tumour_dice
from monai_lung.workflows.models import FINDER, OUTLINER, load_model, shipped_bundle

pytestmark = pytest.mark.real_data


def shipped(name):
    return load_model(shipped_bundle(name), name)


def test_outlines_in_whole_scans(real_data):
    rows = outlines_in_scans(real_data, "test", shipped(OUTLINER))
    assert min(row["volume_mm3"] for row in rows) > 0
    assert np.mean([row["dice"] for row in rows if row["readers"] > 1]) >= 0.82


def test_outlines_in_crops_and_that_unsure_ones_are_worse(real_data):
    scores, unsure = outlines_in_crops(real_data, "validation", shipped(OUTLINER))
    assert scores.mean() >= 0.84 and scores.min() > 0.5
    assert scores[unsure].mean() < scores[~unsure].mean() - 0.05


def test_a_mass_is_followed_to_its_edge_from_any_inner_point(real_data):
    assert min(tumour_dice(real_data, shipped(OUTLINER), points=3)) >= 0.82


def test_every_luna16_nodule_is_found_with_few_false_positives(real_data):
    scans = found_in_scans(real_data, "test", shipped(OUTLINER), shipped(FINDER))
    assert [int((scan.hits > 0).sum()) for scan in scans] == [1, 1, 1]
    assert np.mean([len(scan.false_positives) for scan in scans]) <= 4


def test_a_point_in_the_mediastinum_is_no_nodule(real_data):
    result = monai_lung.segment(real_data / "scans/LIDC-IDRI-0008", [(0, 0, -150)])
    assert [nodule.status for nodule in result.nodules] == ["nothing at this point"]
