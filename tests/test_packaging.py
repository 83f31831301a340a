from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_setup_lists_every_package():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    present = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("monai_lung/**/__init__.py")}
    assert set(setup["options"]["packages"].split()) == present | {"monai_lung.bundles"}
