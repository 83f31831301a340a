"""What a released version stored still opens. Its files are in tests/stored, and were made from `write_dataset`."""

import json
import shutil
from pathlib import Path

from monai_lung.engines.weights import load_tensors
from tests.bundle_runs import run

STORED = Path(__file__).parents[1] / "stored"


def test_an_unfinished_run_of_0_1_0_is_scored_and_finished_with_its_own_configs(dataset, tmp_path):
    folder = shutil.copytree(STORED / "0.1.0/unfinished_outliner", tmp_path / "run")
    run(folder, ["train", "evaluate"], dataset_dir=dataset, output_dir=tmp_path / "eval", mlflow=False)
    assert json.loads((tmp_path / "eval/test_summary.json").read_text())["figures"]["dice"]["value"] > 0.7

    before = load_tensors(folder / "checkpoint.pt")["progress"]
    run(folder, ["train"], dataset_dir=dataset, output_dir=folder, mlflow=False)
    after = load_tensors(folder / "checkpoint.pt")["progress"]
    assert (before["epoch"], after["epoch"], after["finished"]) == (2, 3, True)
    assert after["key"] == before["key"] and after["history"][:2] == before["history"]
