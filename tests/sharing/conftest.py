import logging
import runpy
import sys

import pytest

from tests.bundle_runs import edited_json, write_dataset


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """Another directory than any bundle's, no team's MLflow server, and nothing left of a bundle's logging.conf."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr("monai_lung.workflows.models.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(logging.getLogger(), "handlers", logging.getLogger().handlers[:])


@pytest.fixture
def monai_bundle(monkeypatch):
    """`python -m monai.bundle ...`, in this process to save importing MONAI each time."""

    def command(*words, **options):
        flags = [word for key, value in options.items() for word in (f"--{key}", str(value))]
        monkeypatch.setattr(sys, "argv", ["monai.bundle", *words, *flags])
        runpy.run_module("monai.bundle", run_name="__main__")

    return command


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Private patients, and one of LIDC-IDRI."""
    folder = write_dataset(tmp_path_factory.mktemp("dataset"))
    with edited_json(folder / "datalist.json") as datalist:
        datalist["training"][0]["patient"] = "LIDC-IDRI-0002"
        for item in datalist["training"] + datalist["validation"]:
            item["all_nodules_labelled"] = True
    return folder
