import pytest

UNSEEN = (DeprecationWarning, ResourceWarning)  # Python hides these from users


@pytest.fixture(autouse=True)
def silent(capfd, recwarn, caplog):
    """Whatever the input, the libraries under the reader say nothing."""
    yield
    assert capfd.readouterr() == ("", "")
    assert not [str(warning.message) for warning in recwarn if not issubclass(warning.category, UNSEEN)]
    assert not [record for record in caplog.get_records("call") if record.levelname in ("WARNING", "ERROR")]
