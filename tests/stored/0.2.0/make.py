"""Makes the zips beside this file, from synthetic scans, with a checkout of release 0.2.0:

    PYTHONPATH=CHECKOUT python make.py

The zips are frozen: they stand for what users of that release have on their disks.
"""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np

import monai_lung
from monai_lung.cli import main
from monai_lung.ct.reading import find_scans, read_mask, read_scan
from monai_lung.ct.writing import write_volume
from monai_lung.data.phantom import write_dicom
from monai_lung.workflows.models import FINDER, OUTLINER, shipped_bundle
from tests import threshold_models as scenes
from tests.bundle_runs import edited_json, run, write_dataset

HERE = Path(__file__).resolve().parent
STUDY = Path("/tmp/study")  # results and MLflow record full paths, so these are of nobody's machine
ZIPS = {
    "results": ("scans", "dicom", "masks", "points.csv", "results"),
    "data": ("balls", "patients.csv", "crops", "whole"),
    "outliner_run": ("outliner_run",),
    "finder_run": ("finder_run",),
}
TINY = {"epochs": 2, "steps_per_epoch": 50, "batch_size": 8, "network_def#features": [4, 8]}
OUTLINER_RECIPE = {"learning_rate": 0.03, "settings#view_px": 16}
FINDER_RECIPE = {"learning_rate": 0.02, "patch_px": 16, "network_def#groups": 2, "mined_area_m2": 0.01}


def command(*words):
    assert main([str(word) for word in words]) == 0


def make_results():
    results = STUDY / "results"
    chest = scenes.save(scenes.chest_scan(), STUDY / "scans/chest.nii.gz")
    scenes.save(scenes.crop_scan(), STUDY / "scans/untouched.nii.gz")
    command("segment", STUDY / "scans", "--output", results)
    correct(chest, results / "chest/nodules.nii.gz", results / "chest/nodules.nii.gz", scenes.RIGHT_MM, (45, 25, 20))

    write_dicom(scenes.crop_scan(60), STUDY / "dicom")
    uid = find_scans([STUDY / "dicom"])[0].id
    points = scenes.write_points(STUDY / "points.csv", **{uid: [scenes.BALL_MM, scenes.OTHER_BALL_MM]})
    command("segment", STUDY / "dicom", "--points", points, "--output", results)
    correct(STUDY / "dicom", results / uid / "nodules.nii.gz", STUDY / "masks/dicom.nii.gz", scenes.BALL_MM, (20, 9, 8))


def correct(scan_path, outlined, corrected, centre_mm, diameters_mm):
    """Redraw one nodule in a shape that no network would give it, and measure that."""
    scan = read_scan(scan_path)
    labels = read_mask(outlined, scan).astype(np.uint16)
    label = labels[tuple(scan.voxel_at(centre_mm))]
    assert label and labels.max() == 2
    labels[labels == label] = 0
    labels[scenes.ellipsoid(scan.grid, centre_mm, diameters_mm)] = label
    write_volume(corrected, scan.to_stored(labels), scan.stored_grid)
    command("measure", scan_path, "--mask", corrected, "--output", STUDY / "results")


def make_data():
    balls = write_dataset(STUDY / "balls")
    with edited_json(balls / "datalist.json") as datalist:
        for item in (item for items in datalist.values() for item in items):
            item["all_nodules_labelled"] = True
    rows = [f"{item['patient']},{item['patient']},{split}" for split, items in datalist.items() for item in items]
    (STUDY / "patients.csv").write_text("\n".join(["scan,patient,split", *rows, ""]))
    pairs = ("prepare", "pairs", balls / "image", balls / "label", "--patients", STUDY / "patients.csv")
    command(*pairs, "--workers", 1, "--output", STUDY / "crops")
    command(*pairs, "--workers", 1, "--output", STUDY / "whole", "--whole-scans", "--all-nodules-labelled")


def make_run(name, kind, **recipe):
    run(shipped_bundle(kind), ["train"], dataset_dir=STUDY / "balls", output_dir=STUDY / name, **TINY, **recipe)
    run(STUDY / name, ["train", "evaluate"], dataset_dir=STUDY / "balls", mlflow=False)
    print(json.loads((STUDY / name / "eval/test_summary.json").read_text())["figures"])


def pack(name, parts):
    with zipfile.ZipFile(HERE / f"{name}.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for part in parts:
            for path in (STUDY / part, *sorted((STUDY / part).rglob("*"))):
                archive.write(path, path.relative_to(STUDY))


if __name__ == "__main__":
    assert monai_lung.__version__ == "0.2.0" and HERE.parents[2] not in Path(monai_lung.__file__).parents
    STUDY.mkdir()
    os.chdir(STUDY)
    make_results()
    make_data()
    make_run("outliner_run", OUTLINER, **OUTLINER_RECIPE)
    make_run("finder_run", FINDER, **FINDER_RECIPE, mlflow=False)
    command("share", STUDY / "outliner_run", "--output", STUDY / "shared", "--name", "shared", "--version", "1.0.0")
    shutil.copyfile(STUDY / "shared/shared.zip", HERE / "shared.zip")
    for name, parts in ZIPS.items():
        pack(name, parts)
    shutil.rmtree(STUDY)
