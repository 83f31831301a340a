import json

import numpy as np
import pytest

from monai_lung.errors import InputError
from monai_lung.results import Results
from monai_lung.results.reshaping import loosen, paint, tighten
from monai_lung.workflows.segment import segment_scans
from tests.results.study import CENTRES, cube, scan_of
from tests.threshold_models import BALL_MM, crop_labels, crop_scan, outliner, save


def whole(finding, scan):
    mask = np.zeros(scan.hu.shape, bool)
    mask[finding.outline.box] = finding.outline.mask
    return mask


@pytest.mark.parametrize("step", [tighten, loosen])
def test_a_step_goes_where_the_stored_probabilities_are_in_doubt(tmp_path, step):
    """On the patient's left the ball is faint, or has a haze about it."""
    scan, ball = crop_scan(), crop_labels() == 1
    left = np.indices(ball.shape)[2] > 20
    scan.hu[left & (ball if step == tighten else ~ball)] = -350 if step == tighten else -500
    segment_scans([save(scan, tmp_path / "a.nii")], tmp_path / "out", BALL_MM, bundle=outliner())
    with Results(tmp_path / "out").edit("a") as findings:
        findings.accept(1)
    assert len(json.loads((tmp_path / "out/a/record.json").read_text())["probabilities"]) == 1
    assert not (tmp_path / "out/a/probability.nii.gz").exists()
    drawn = whole((findings := Results(tmp_path / "out").findings("a"))[1], scan)
    step(findings, 1, scan)
    changed = whole(findings[1], scan) ^ drawn
    assert set(drawn[changed]) == {step == tighten} and left[changed].mean() > 0.6  # the shape alone gives half


def test_an_outline_with_no_probabilities_shrinks_and_grows_evenly(study):
    scan = scan_of()
    for step, inner, outer in ((tighten, cube(0, 1), cube(0)), (loosen, cube(0), cube(0, 3))):
        step(findings := study.results.findings("a"), 1, scan)
        mask = whole(findings[1], scan)
        assert inner.sum() < mask.sum() < outer.sum() and mask[inner].all() and outer[mask].all()
        assert np.argwhere(mask).mean(axis=0) == pytest.approx(CENTRES[0])
        assert findings[1].nodule.decision == "corrected"


def test_strokes_leave_other_findings_alone_and_never_empty_an_outline(study):
    scan, findings = scan_of(), study.results.findings("a")
    paint(findings, 1, np.array([(4, 5, column) for column in range(6, 18)]), scan)
    assert (findings[1].outline.size, findings[2].outline.size) == (125 + 6, 125)
    loosen(findings, 1, scan)
    assert not findings[1].outline.overlap(findings[2].outline)
    with pytest.raises(InputError, match="reject it"):
        paint(findings, 2, np.argwhere(cube(1)), scan, erase=True)
    with pytest.raises(InputError, match="mm apart"):
        paint(findings, 1, np.array([(4, 5, 47)]), scan)
    new = findings[paint(findings, None, np.argwhere(cube(2)), scan)]
    assert (new.label, new.nodule.origin, new.nodule.decision, new.outline.size) == (3, "mask", "accepted", 125)
