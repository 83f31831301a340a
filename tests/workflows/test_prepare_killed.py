import os
import select
import signal
import subprocess
import sys
from pathlib import Path

STUCK_WORKERS = """
import os, signal
from monai_lung.workflows.prepare import in_parallel

def work(_):
    os.write(1, b"working\\n")
    signal.pause()

if __name__ == "__main__":
    in_parallel(work, range(4), 2, None)
"""


def test_no_worker_outlives_a_parent_that_is_killed(tmp_path):
    (tmp_path / "job.py").write_text(STUCK_WORKERS)
    command, environment = [sys.executable, tmp_path / "job.py"], os.environ | {"PYTHONPATH": Path(__file__).parents[2]}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == [b"working\n"] * 2
        parent.kill()
        # The pipe ends once every process that inherited it is gone.
        ended, _, _ = select.select([parent.stdout], [], [], 60)
        if not ended:
            os.killpg(parent.pid, signal.SIGKILL)
        assert ended and parent.stdout.read() == b""
