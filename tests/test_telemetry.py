"""Nothing contacts anyone unasked. Each job runs as a user's would, in a new home and with none of our switches set.

It runs in a network namespace of its own, so that a failure sends nothing either.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stored import unpack

ROOT = Path(__file__).parents[1]
ISOLATED = ["unshare", "--map-root-user", "--net"]
# The hook sees Python's sockets. The kernel's count of packets without a route sees those of compiled code too.
WATCHED = """
import json, runpy, sys
from pathlib import Path

tried = []
calls = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")
sys.addaudithook(lambda event, details: event in calls and tried.append(repr(details)))
try:
    exec(sys.argv.pop(1))
finally:
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    unrouted = int(counts[names.index("OutNoRoutes")])
    Path("watched.json").write_text(json.dumps({"tried": tried, "unrouted": unrouted}))
"""


@pytest.fixture
def run_watched(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace")
    home = unpack(tmp_path, "data", "shared") / "home"
    home.mkdir()

    def run(code, *words):
        """Check that no connection was tried, and return the names of the ids that were left in the home."""
        environment = {"HOME": str(home), "PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        command = [*ISOLATED, sys.executable, "-c", WATCHED, code, *words]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
        assert json.loads((tmp_path / "watched.json").read_text()) == {"tried": [], "unrouted": 0}
        return {path.name for path in home.rglob("*")} & {"deviceid", "telemetry.json"}

    return run


def as_module(name):
    return f"runpy.run_module({name!r}, run_name='__main__', alter_sys=True)"


def test_segment_leaves_no_id(run_watched):
    words = ["segment", "balls/image/Doe-test-0.nii.gz", "--output", "results"]
    assert run_watched(as_module("monai_lung"), *words) == set()


def test_any_import_of_ours_quietens_the_libraries_that_follow(run_watched):
    assert run_watched("import monai_lung.errors, highdicom, mlflow, onnxruntime") == set()


def test_training_through_monai_with_mlflow_and_an_export_tries_no_connection(run_watched, tmp_path):
    words = ["run", "--config_file", "shared/configs/train.json", "--dataset_dir", "balls", "--output_dir", "run"]
    ids = run_watched(as_module("monai.bundle"), *words, "--epochs", "1", "--steps_per_epoch", "1")
    assert (tmp_path / "run/mlflow.db").is_file() and (tmp_path / "run/models/model.onnx").is_file()
    assert ids <= {"telemetry.json"}  # MLflow writes it when MONAI imports it, before any code of ours runs


def test_a_runtime_that_the_user_imported_first_is_told_to_stop(run_watched):
    code = """
import onnxruntime
from unittest.mock import Mock
onnxruntime.disable_telemetry_events = stop = Mock(wraps=onnxruntime.disable_telemetry_events)
import monai_lung
stop.assert_called_once()
"""
    assert run_watched(code) <= {"deviceid"}  # from the user's own import
