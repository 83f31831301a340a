"""The shipped weights on real CT. A gate helps to choose weights, so none of these reads a test patient."""

import numpy as np
import pytest

import monai_lung
from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.nodules.labels import inner_point
from monai_lung.scoring.overlap import dice
from monai_lung.workflows.evaluate import evaluate
from monai_lung.workflows.prepare_lidc import prepare_lidc

pytestmark = pytest.mark.real_data


def validation_values(dataset, output, **options):
    summary = evaluate(dataset, output, split="validation", development=True, **options)
    return {name: figure["value"] for name, figure in summary["figures"].items()}


def test_cubes(real_data, tmp_path):
    values = validation_values(real_data / "cubes", tmp_path)
    assert values["finding/crops/sensitivity"] >= 0.86
    assert values["finding/crops/false_positives_per_100"] <= 7
    assert values["outlining/crops/dice"] >= 0.83 and values["outlining/crops/pooled_dice"] >= 0.85
    assert 0 < values["outlining/crops/unsure_share"] <= 0.1


def test_outlines_in_crops(real_data, tmp_path):
    values = validation_values(real_data / "nodules", tmp_path, only="outlining")
    assert values["outlining/crops/dice"] >= 0.84 and values["outlining/crops/empty_share"] == 0


def test_a_whole_scan(real_data, tmp_path):
    prepare_lidc(real_data / "scans/LIDC-IDRI-0008", tmp_path / "data", whole_scans=True)
    values = validation_values(tmp_path / "data", tmp_path / "out", luna16_dir=real_data / "references")
    assert values["finding/scans/sensitivity"] == 1 and values["finding/scans/false_positives"] <= 3
    assert values["outlining/scans/dice"] >= 0.78


def test_a_mass_is_followed_to_its_edge_from_any_inner_point(real_data):
    scan, rng = read_scan(real_data / "scans/LUNG1-001"), np.random.default_rng(0)
    tumour = read_mask(real_data / "references/LUNG1-001/tumour.nii.gz", scan) > 0
    for _ in range(3):
        point_mm = scan.grid.to_mm(inner_point(tumour, scan.grid.spacing_mm, rng))
        assert dice(monai_lung.segment(scan, [point_mm]).labels > 0, tumour) >= 0.82


def test_a_point_in_the_mediastinum_is_no_nodule(real_data):
    result = monai_lung.segment(real_data / "scans/LIDC-IDRI-0008", [(0, 0, -150)])
    assert [nodule.status for nodule in result.nodules] == ["nothing at this point"]
