"""Tiny data sets and tiny training runs."""

import json
import logging
from contextlib import contextmanager

import numpy as np

from monai_lung.ct.grid import Grid
from monai_lung.ct.writing import write_volume
from monai_lung.workflows.models import OUTLINER, shipped_bundle

BUNDLE = shipped_bundle(OUTLINER)
GRID = Grid.axial((9, 26, 30), (2.0, 0.9, 0.8), (-10, 20, 5))
TINY = {
    "epochs": 3,
    "steps_per_epoch": 2,
    "batch_size": 4,
    "val_interval": 2,
    "network_def#features": [4, 8],
    "settings#view_px": 16,
    "mlflow": False,
}


def ball(centre, radius_mm, grid=GRID):
    offsets_mm = (np.moveaxis(np.indices(grid.shape), 0, -1) - centre) * grid.spacing_mm
    return np.linalg.norm(offsets_mm, axis=-1) <= radius_mm


def write_item(folder, name, label, grid=GRID, **masks):
    noise = np.random.default_rng(list(name.encode())).normal(0, 20, grid.shape)
    volumes = {"image": (np.where(label, 30, -850) + noise).astype(np.int16)}
    volumes |= {key: mask.astype(np.uint8) for key, mask in {"label": label, **masks}.items()}
    for key, volume in volumes.items():
        write_volume(folder / key / f"{name}.nii.gz", volume, grid)
    return {key: f"{key}/{name}.nii.gz" for key in volumes}


def write_dataset(folder, validation=1):
    """One off-centre ball for each patient, with four readers who differ in size."""
    rng = np.random.default_rng(0)
    datalist = {}
    for split, count in (("training", 4), ("validation", validation), ("test", 3)):
        datalist[split] = []
        for number in range(count):
            centre, radius_mm = rng.uniform((3, 11, 15), (5, 13, 17)), rng.uniform(4, 6)
            bits = sum(ball(centre, radius_mm + change) << bit for bit, change in enumerate((-1, -0.5, 0, 0.5)))
            name = f"Doe-{split}-{number}"
            files = write_item(folder, name, ball(centre, radius_mm), reader_bits=bits)
            datalist[split].append({**files, "patient": name, "readers": 4, "texture": 5})
    (folder / "datalist.json").write_text(json.dumps(datalist))
    return folder


@contextmanager
def edited_json(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


def run(bundle, names, **overrides):
    """Run in this process, and undo what the bundle's logging.conf does to it."""
    from monai_lung.engines import run_configs

    root = logging.getLogger()
    handlers = root.handlers[:]
    try:
        run_configs(bundle, names, **overrides)
    finally:
        root.handlers[:] = handlers


def train(dataset, output, **overrides):
    run(BUNDLE, ["train"], dataset_dir=dataset, output_dir=output, **(TINY | overrides))
    return output


def command_line(job, *options, **overrides):
    words = [word for key, value in overrides.items() for word in (f"--{key}", str(value))]
    return ["-m", "monai.bundle", "run", job, *options, *words]
