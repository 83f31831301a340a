import os
from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    if not os.environ.get("MONAI_LUNG_DATA"):
        for item in items:
            if item.get_closest_marker("real_data"):
                item.add_marker(pytest.mark.skip(reason="MONAI_LUNG_DATA is not set"))


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds nodules/, scans/ and references/."""
    return Path(os.environ["MONAI_LUNG_DATA"])
