"""What earlier releases stored, frozen: a version's folder is never edited. 0.2.0/make.py says what its zips hold."""

import hashlib
import json
import shutil
from pathlib import Path

STORED = Path(__file__).parent
MADE_IN = "/tmp/study"


def unpack(folder, *names):
    """Unpack some of 0.2.0's zips (results, data, outliner_run, finder_run, shared), as if they had been moved here."""
    for name in names:
        shutil.unpack_archive(STORED / f"0.2.0/{name}.zip", folder)
    return folder


def unpack_results_in_place(folder):
    """The results and their inputs as 0.2.0 would have left them, had it run in `folder`."""
    unpack(folder, "results")
    for path in [*folder.glob("results/*/record.json"), folder / "results/scans.csv"]:
        path.write_bytes(path.read_bytes().replace(MADE_IN.encode(), bytes(folder.resolve())))
        ledger = json.loads(path.with_name(".monai-lung.json").read_text())
        ledger["sha256"][path.name] = [hashlib.sha256(path.read_bytes()).hexdigest()]
        path.with_name(".monai-lung.json").write_text(json.dumps(ledger))
    return folder
