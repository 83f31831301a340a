import csv
import json
import shutil
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from monai.bundle import ConfigParser

from monai_lung.cli import main
from monai_lung.errors import InputError
from monai_lung.scoring.comparison import main_scores
from monai_lung.workflows.compare import compare, count_parameters
from monai_lung.workflows.compare import jobs as compare_jobs
from monai_lung.workflows.compare.variants import read_variants
from tests.bundle_runs import write_dataset

VARIANTS = sorted((Path(__file__).parents[2] / "benchmarks" / "variants").glob("*.json"))
STEPS = {"epochs": 1, "steps_per_epoch": 20, "batch_size": 4, "learning_rate": 0.03}
ODD_NAME = "=$\\nope$ | @UNet++"


def unet_plus_plus(in_channels, out_channels):
    sizes = {"in_channels": in_channels, "out_channels": out_channels, "features": [4] * 6, "norm": "batch"}
    return {"_target_": "BasicUNetPlusPlus", "spatial_dims": 2, **sizes}


def write_variants(folder, rows, bundle="outliner", **recipe):
    path = folder / "variants.json"
    path.write_text(json.dumps({"bundle": bundle, "recipe": STEPS | recipe, "rows": rows}))
    return path


def read_results(output):
    with (output / "results.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"))


def test_outliners_with_a_failing_row_and_a_resume(dataset, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    plain = {f"network_def#{idea}": False for idea in ("structured_convs", "super_tokens", "shift_links")}
    rows = [
        {"name": "Plain", "overrides": plain | {"network_def#features": [4, 8]}, "seeds": [0, 1]},
        {"name": "Mistyped", "overrides": {"learning_rat": 1}},
        {"name": ODD_NAME, "network": unet_plus_plus(5, 1)},
    ]
    recipe = {"settings#view_px": 20, "steps_per_epoch": 70}  # enough to get past all-or-nothing outlines
    variants, output = write_variants(tmp_path, rows, **recipe), tmp_path / "out"
    command = ["compare", str(variants), "--dataset", str(dataset), "--output", "out"]
    assert main(command) == 1

    first, second, mistyped, last = results = read_results(output)
    assert "Did you mean --learning_rate" in mistyped["error"] and not mistyped["dice"]
    assert not first["dice_difference"] and len({row["dice"] for row in (first, second, last)}) > 1
    assert len({path.read_bytes() for path in output.glob("runs/plain-*/models/model.pt")}) == 2
    for row in (second, last):
        assert float(row["dice_difference"]) == pytest.approx(float(row["dice"]) - float(first["dice"]), abs=1e-5)
        assert float(row["dice_difference_low"]) <= float(row["dice_difference"]) <= float(row["dice_difference_high"])
        assert int(row["parameters"]) > 0 and float(row["ms_per_slice"]) > 0 and row["slice_px"] == "20"
    assert last["name"] == f"'{ODD_NAME}"
    assert r"| =\$\\nope\$ \| @UNet++ | 0 |" in (output / "results.md").read_text()
    assert (output / "results.png").read_bytes().startswith(b"\x89PNG")

    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{output / 'mlflow.db'}")
    logged = client.search_runs([client.get_experiment_by_name("monai_lung compare").experiment_id])
    assert sorted(("train_loss" in run.data.metrics, "dice" in run.data.metrics) for run in logged) == (
        [(False, True)] * 3 + [(True, False)] * 3
    )
    assert list(tmp_path.rglob("mlflow.db")) == [output / "mlflow.db"] and not (tmp_path / "mlruns").exists()

    write_variants(tmp_path, [rows[0], rows[2]], **recipe)
    monkeypatch.setattr(compare_jobs, "run_configs", None)
    assert main(command) == 0
    assert [row["dice"] for row in read_results(output)] == [row["dice"] for row in results if not row["error"]]
    with pytest.raises(InputError, match="other settings or input: data, split"):
        compare(variants, dataset, output, split="validation")


def test_finders_are_paired_by_cpm(tmp_path, monkeypatch):
    monkeypatch.setattr("monai_lung.workflows.compare.FINDER_SLICE_PX", 32)
    dataset = write_dataset(tmp_path / "data")
    text = (dataset / "datalist.json").read_text()
    (dataset / "datalist.json").write_text(text.replace('"readers"', '"all_nodules_labelled": true, "readers"'))
    datalist = json.loads((dataset / "datalist.json").read_text())
    second = shutil.copytree(dataset, tmp_path / "second")
    (second / "datalist.json").write_text(json.dumps({"test": [datalist["test"].pop()]}))
    (dataset / "datalist.json").write_text(json.dumps(datalist))
    small = {"network_def#features": [4, 8], "network_def#groups": 2}
    rows = [
        {"name": "IGSM", "overrides": small},
        {"name": "Untrained", "overrides": small | {"learning_rate": 0}},
        {"name": "One class", "network": unet_plus_plus(5, 1)},
    ]
    first, untrained, one_class = compare(
        write_variants(tmp_path, rows, "finder"), dataset, tmp_path / "out", scans=second, mlflow=False
    )
    assert (first.error, untrained.error) == (None, None)
    assert first.figures["crops/sensitivity"]["patients"] == 3
    difference = untrained.figures["crops/cpm"]["value"] - first.figures["crops/cpm"]["value"]
    assert untrained.differences["crops/cpm"]["value"] == pytest.approx(difference)
    assert "shaped (2, 2, 40, 40)" in one_class.error


def test_a_false_alarm_above_every_hit_costs_its_share_of_the_cpm(tmp_path):
    def scores(false_positives):
        images = {"scans": [[patient, [0.8], false_positives] for patient in "ab"]}
        (tmp_path / "test_candidates.json").write_text(json.dumps({"images": images}))
        (tmp_path / "test_nodules.csv").write_text("patient,kind,found\na,scans,1\nb,scans,1\nc,crops,0\nd,crops,1\n")
        return main_scores(tmp_path, "test")

    clean, noisy = scores([]), scores([0.9])
    assert noisy["scans/cpm"].minus(clean["scans/cpm"]).estimate()["interval"] == pytest.approx([-3 / 7, -3 / 7])
    assert clean["crops/sensitivity"].estimate()["value"] == 0.5


@pytest.mark.parametrize("path", VARIANTS, ids=lambda path: path.stem)
def test_every_published_row_builds_and_learns(path):
    bundle, runs = read_variants(path)
    definitions = []
    for run in (run for run in runs if run.seed == 0):
        assert count_parameters(bundle, run) > 10_000
        parser = ConfigParser(bundle.config("train"))
        parser.update(deepcopy(run.overrides) | {"device": "cpu"})
        definitions.append(json.dumps(parser["network_def"], sort_keys=True))
        network = parser.get_parsed_content("network")
        images = torch.rand(2, parser["network_def#in_channels"], 21, 35)
        network(images.contiguous(memory_format=torch.channels_last)).square().mean().backward()
        assert next(network.parameters()).grad.any(), run.name
    assert len(set(definitions)) == len(definitions)


@pytest.mark.parametrize("path", VARIANTS, ids=lambda path: path.stem)
def test_every_published_row_has_a_paper_size(path):
    bundle, runs = read_variants(path, paper=True)
    for run in (run for run in runs if run.seed == 0):
        assert run.overrides["epochs"] == bundle.config("paper")["epochs"]
        with torch.device("meta"):
            parser = ConfigParser(bundle.config("train"))
            parser.update(deepcopy(run.overrides))
            assert sum(each.numel() for each in parser.get_parsed_content("network_def").parameters()) > 3e6, run.name


def test_an_edited_row_gets_another_folder(tmp_path):
    names = set()
    for row in ({"name": "UNet"}, {"name": "UNet++"}, {"name": "UNet", "overrides": {"learning_rate": 1}}):
        bundle, (run,) = read_variants(write_variants(tmp_path, [row]))
        names.add(run.folder_name(bundle))
    assert len(names) == 3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], 'needs "rows"'),
        (["a"], "row 1 must be an object"),
        ([{"name": "a"}, {"name": "a"}], "row 2: an earlier row"),
        ([{"name": "a", "overides": {}}], '"overides" is none of'),
        ([{"name": "a", "seeds": [1, 1]}], "different whole numbers"),
        ([{"name": "a", "network": {"channels": 1}}], 'needs a "_target_"'),
        ([{"name": "a", "overrides": {"epochs": 2}}], "the same for every row"),
        ([{"name": "a", "overrides": {"dataset_dir": "other"}}], "cannot be overridden"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        compare(write_variants(tmp_path, rows), tmp_path / "absent", tmp_path / "out")
    assert not (tmp_path / "out").exists()
