import os
from pathlib import Path

import pytest

import monai_lung  # noqa: F401  (before any test imports ONNX Runtime or MLflow, so that their telemetry is off)

# A test is quick if its path below tests/ begins with one of these: the layers that train nothing, and the promises.
QUICK = (
    "cli/",
    "ct/",
    "data/",
    "nodules/",
    "reports/",
    "results/",
    "samples/",
    "scoring/",
    "transforms/",
    "stored/test_data.py",
    "stored/test_names.py",
    "stored/test_results.py",
    "test_imports.py",
    "workflows/test_follow.py",
)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real_data"):
            if not os.environ.get("MONAI_LUNG_DATA"):
                item.add_marker(pytest.mark.skip(reason="MONAI_LUNG_DATA is not set"))
        elif item.nodeid.removeprefix("tests/").startswith(QUICK):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True)
def one_scan_at_a_time(monkeypatch):
    """Unless a test asks for workers, which would not see its stand-ins."""
    monkeypatch.setattr("monai_lung.workflows.batch.default_workers", lambda: 1)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds nodules/, scans/ and references/."""
    return Path(os.environ["MONAI_LUNG_DATA"])
