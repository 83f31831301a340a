"""What a search leaves in a results folder, and what a later one makes of it."""

import numpy as np
import pytest

from monai_lung.ct.scan import Scan
from monai_lung.nodules.measure.masks import measure_mask
from monai_lung.results.findings import Findings
from monai_lung.results.merging import add_search
from monai_lung.workflows.models import CHECK
from monai_lung.workflows.segment import segment_scans
from tests.threshold_models import CROP_GRID, chest_scan, ellipsoid, finder, load_stand_in, outliner, save


def test_the_report_names_the_finder_once_and_quotes_no_figure_of_it_alone(tmp_path):
    alone = {"name": "Sensitivity alone", "value": 0.5, "sample": "some"}
    models = {"bundle": outliner(), "detector": finder([alone]), "check": load_stand_in(None, CHECK, None)}
    segment_scans([save(chest_scan(), tmp_path / "ct.nii")], tmp_path / "out", **models)
    page = (tmp_path / "out/ct/report.html").read_text(encoding="utf-8")
    assert page.count("<h3>Finder") == page.count("only proposes") == 1 and alone["name"] not in page


@pytest.mark.parametrize(
    ("verb", "first_mm", "second_mm", "is_added"),
    [("reject", 6, 36, True), ("accept", 6, 36, True), ("reject", 6, 20, False), ("reject", 26, 36, False)],
)
def test_a_decision_about_a_speck_does_not_hide_a_mass_around_it(verb, first_mm, second_mm, is_added):
    scan, findings = Scan.from_stored(np.zeros(CROP_GRID.shape, np.int16), CROP_GRID), Findings()

    def search(diameter_mm):
        mask = ellipsoid(CROP_GRID, (-32, 6, -87), diameter_mm).astype(np.uint8)
        add_search(findings, measure_mask(scan, mask), {"probability_map": False})

    search(first_mm)
    getattr(findings, verb)(1)
    search(second_mm)
    assert [each.nodule.decision for each in findings] == [f"{verb}ed"] + ["none"] * is_added
