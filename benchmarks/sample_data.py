"""Prepare the data sets on which the shipped weights are trained and scored, from the unpacked sample of real CT.

    python benchmarks/sample_data.py SAMPLE OUTPUT

OUTPUT/outliner and OUTPUT/finder join the sample's crops, cubes and whole scans for training; the check trains on the
second. OUTPUT/lidc and OUTPUT/cancers hold the whole scans for scoring.
"""

import argparse
import csv
import json
import os
from pathlib import Path

import numpy as np

from monai_lung.ct.boxes import box_around
from monai_lung.ct.lungs.coarse import AERATED_BELOW_HU
from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.ct.writing import write_volume
from monai_lung.data.datalist import FILE_KEYS
from monai_lung.data.splits import SPLITS, pseudonym
from monai_lung.workflows.prepare_lidc import prepare_lidc

# Only a clinical scan's main lesion is labelled. These other places (x, y, z and diameter in mm) might be lesions, so
# they are no background. They are model-labelled, from pictures of the scans.
DOUBTFUL = {
    "QIN-LSC-0014": [(93, -139, 262, 12)],
    "QIN-LSC-0064": [
        (-99, -96, 220, 16),
        (-112, -108, 162, 28),
        (-79, -97, 166, 20),
        (-110, -128, 186, 14),
        (45, -127, 312, 16),
        (-61, -117, 328, 50),
        (-73, -65, 156, 40),
    ],
    "QIN-LSC-0009": [(92, -83, 248, 10)],
    "R_004": [(-60, 76, -122, 16), (128, 48, -207, 12)],
    "Lung_Dx-A0001-B": [(-96, 206, -307, 30)],
    "Lung_Dx-A0001-L": [(-96, 206, -307, 30)],
}
MASS_WEIGHT = 6  # three outlined masses stand against two thousand nodules


def balls(scan, places):
    mask = np.zeros(scan.hu.shape, bool)
    for *centre_mm, diameter_mm in places:
        centre, reach = scan.grid.to_index(centre_mm), diameter_mm / 2 / scan.grid.spacing_mm
        box = box_around(centre - reach, centre + reach, mask.shape)
        mask[box] |= np.linalg.norm((np.stack(np.mgrid[box], axis=-1) - centre) / reach, axis=-1) <= 1
    return mask


def written(folder, name, scan, volumes):
    paths = {key: folder / key / f"{name}.nii.gz" for key in volumes}
    for key, volume in volumes.items():
        write_volume(paths[key], volume, scan.grid)
    return paths


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def items_of(folder):
    content = json.loads((folder / "datalist.json").read_text())
    for split in SPLITS:
        for item in content.get(split, []):
            yield split, item | {key: folder / item[key] for key in FILE_KEYS if key in item}


def write_datalist(folder, items):
    content = {split: [] for split in SPLITS}
    for split, item in items:
        content[split].append(item | {key: os.path.relpath(item[key], folder) for key in FILE_KEYS if key in item})
    folder.mkdir(exist_ok=True)
    (folder / "datalist.json").write_text(json.dumps(content, indent=1))


def main(sample, output):
    prepare_lidc(sample / "scans", output / "lidc", whole_scans=True)
    prepare_lidc(sample / "clinical/scans/LIDC-IDRI-0050", output / "lidc-0050", whole_scans=True)
    folders = (sample / "nodules", sample / "cubes", output / "lidc", output / "lidc-0050")
    shared = [each for folder in folders for each in items_of(folder)]
    finder, outliner, cancers = [], [], []
    references, folder = sample / "clinical/references", output / "cancers"
    patients = {row["scan"]: row["patient"] for row in rows_of(references / "patients.csv")}
    for row in rows_of(references / "lesions.csv"):
        name, split = row["scan"], row["split"]
        *centre_mm, diameter_mm = (float(row[key]) for key in ("coordX", "coordY", "coordZ", "diameter_mm"))
        scan, outline = read_scan(sample / "clinical/scans" / name), references / name / "tumour.nii.gz"
        doubtful = balls(scan, DOUBTFUL.get(name, []))
        item = {"patient": pseudonym(patients[name]), "whole_scan": True, "all_nodules_labelled": split == "training"}
        if outline.exists():
            volumes = {"image": scan.hu, "label": read_mask(outline, scan) > 0, "other_nodules": doubtful}
            item |= written(folder, name, scan, volumes) | {"nodules": [{"label": 1}]}
            cancers.append((split, item))
            finder.append((split, item))
            outliner.append((split, item | {"diameter_mm": diameter_mm, "weight": MASS_WEIGHT}))
        else:  # a centre and a size show the finder where to look, but are no outline
            rough = balls(scan, [(*centre_mm, 0.9 * diameter_mm)]) & (scan.hu > AERATED_BELOW_HU)
            doubtful |= balls(scan, [(*centre_mm, 1.3 * diameter_mm + 12)])
            item |= written(folder, name, scan, {"image": scan.hu, "label": rough, "other_nodules": doubtful})
            finder.append((split, item | {"nodules": [{"label": 1}]}))
            outliner.append((split, item | written(folder, f"{name}-empty", scan, {"label": np.zeros_like(rough)})))

    scan = read_scan(sample / "scans/LUNG1-001")  # its licence allows scoring alone
    volumes = {"image": scan.hu, "label": read_mask(sample / "references/LUNG1-001/tumour.nii.gz", scan) > 0}
    item = {"patient": pseudonym("LUNG1-001"), "whole_scan": True, "nodules": [{"label": 1}]}
    cancers.append(("test", item | written(folder, "LUNG1-001", scan, volumes)))
    write_datalist(folder, cancers)
    write_datalist(output / "finder", shared + finder)
    write_datalist(output / "outliner", shared + outliner)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sample", type=Path)
    parser.add_argument("output", type=Path)
    main(**vars(parser.parse_args()))
