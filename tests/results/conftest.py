import pytest

from tests.results.study import Study


@pytest.fixture
def study(tmp_path, monkeypatch):
    study = Study(tmp_path, monkeypatch)
    study.add_scan()
    return study
