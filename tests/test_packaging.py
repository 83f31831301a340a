import re
import shutil
import subprocess
import sys
import zipfile
from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parents[1]
NEW_FILES = ("monai_lung/nodules/new/__init__.py", "monai_lung/new/templates/page.html", "bundles/new/models/model.pt")
PRIVATE_FILES = ("bundles/new/runs/train/models/model.pt", "bundles/new/eval/test_nodules.csv")


def test_the_wheel_holds_every_file_and_new_folders_too_but_no_run(tmp_path):
    for folder in ("monai_lung", "bundles"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", "runs", "eval"))
    for file in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    for file in (*NEW_FILES, *PRIVATE_FILES):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/**/[!.]*") if path.is_file()}

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {re.sub("^bundles/", "monai_lung/bundles/", file) for file in files - set(PRIVATE_FILES)}


def test_every_requirement_has_a_lower_bound_in_the_form_that_the_makefile_reads():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    requirements = setup["options"]["install_requires"].strip().splitlines()
    assert [line for line in requirements if not re.fullmatch(r"[\w-]+>=[0-9.]+(,<[0-9.]+)?", line)] == []
