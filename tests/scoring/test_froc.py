import numpy as np
import pytest

from monai_lung.metrics.finder import summarise_found
from monai_lung.scoring.froc import Ball, Scored, average_precision, cpm, froc, score_image


def at(x, diameter_mm=10.0):
    return Ball(np.array([x, 0.0, 0.0]), diameter_mm)


def test_luna16_rules():
    candidates = np.array([(4.9, 0, 0, 0.6), (1, 0, 0, 0.9), (55.1, 0, 0, 0.8), (101, 0, 0, 0.7)])
    scored = score_image("a", candidates, [at(0), at(50)], ignored=[at(100)])
    assert scored.hits.tolist() == [0.9, 0]
    assert scored.false_positives.tolist() == [0.8]


IMAGES = [
    Scored("a", [at(0), at(50)], np.array([0.9, 0.5]), np.array([0.8, 0.6])),
    Scored("b", [at(0), at(50)], np.array([0.7, 0.0]), np.empty(0)),
]


def test_curve_cpm_and_average_precision_by_hand():
    thresholds, rates, sensitivities = froc(IMAGES)
    assert thresholds.tolist() == [np.inf, 0.9, 0.8, 0.7, 0.6, 0.5]
    assert rates.tolist() == [0, 0, 0.5, 0.5, 1, 1]
    assert sensitivities.tolist() == [0, 0.25, 0.25, 0.5, 0.5, 0.75]
    assert cpm(IMAGES) == pytest.approx((2 * 0.25 + 0.5 + 4 * 0.75) / 7)
    assert average_precision(IMAGES) == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)


def test_a_resample_counts_an_image_as_its_copies_would():
    assert cpm(IMAGES, np.array([[2, 1]]))[0] == pytest.approx(cpm([IMAGES[0], *IMAGES]))


def test_three_finds_out_of_three_claim_no_certainty():
    images = [Scored(name, [at(0)], np.array([0.9]), np.empty(0)) for name in "abc"]
    figures = dict(summarise_found(images, 0.5, "scans"))
    assert figures["sensitivity"]["interval"] == pytest.approx([0.025 ** (1 / 3), 1])
    assert figures["false_positives"]["interval"] == pytest.approx([0, -np.log(0.025) / 3])
