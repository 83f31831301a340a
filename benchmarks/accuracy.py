"""Score what `monai-lung segment` gives, with default settings, on the real whole scans and crops.

    python benchmarks/accuracy.py DATA [--split test]

DATA holds scans/ (DICOM), references/ and nodules/ (a data set of crops). The bundles' own evaluations score each
network alone; this scores the product, from DICOM to outlines.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

import monai_lung
from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.ct.tables import read_table
from monai_lung.data.datalist import Datalist
from monai_lung.metrics import FinderTargetsd, OffCentred
from monai_lung.metrics.finder import summarise_found
from monai_lung.metrics.froc import Scored, score_image
from monai_lung.metrics.overlap import dice
from monai_lung.transforms import LoadImageAsHUd
from monai_lung.transforms.conversion import to_scan
from monai_lung.workflows.models import FINDER, OUTLINER, load_model, shipped_bundle


def reference_nodules(data: Path, split: str) -> dict[str, list]:
    by_patient = defaultdict(list)
    columns = ("patient", "split", "label", "readers", "coordX", "coordY", "coordZ")
    for row in read_table(data / "references/nodules.csv", columns):
        if row["split"] == split:
            by_patient[row["patient"]].append(row)
    return by_patient


def outlines_in_scans(data: Path, split: str, outliner) -> list[dict]:
    """A row for each reference nodule, outlined from its listed point."""
    rows = []
    for patient, nodules in reference_nodules(data, split).items():
        scan = read_scan(data / "scans" / patient)
        truth = read_mask(data / "references" / patient / "nodules.nii.gz", scan)
        points = [[nodule.number(f"coord{axis}") for axis in "XYZ"] for nodule in nodules]
        labels = monai_lung.segment(scan, points, bundle=outliner).labels
        for place, nodule in enumerate(nodules, 1):
            outline, reference = labels == place, truth == nodule.number("label")
            rows.append(
                {
                    "patient": patient,
                    "readers": int(nodule.number("readers")),
                    "reference_mm3": reference.sum() * scan.grid.voxel_mm3,
                    "volume_mm3": outline.sum() * scan.grid.voxel_mm3,
                    "dice": dice(outline, reference),
                }
            )
    return rows


def found(scan, outliner, finder) -> np.ndarray:
    """The table's centres and probabilities."""
    nodules = monai_lung.segment(scan, bundle=outliner, detector=finder).nodules
    return np.reshape([(*nodule.centre_mm, nodule.probability) for nodule in nodules], (-1, 4))


def found_in_scans(data: Path, split: str, outliner, finder) -> list[Scored]:
    listed = FinderTargetsd(luna16_dir=str(data / "references")).listed
    scored = []
    for patient in reference_nodules(data, split):
        scan = read_scan(data / "scans" / patient)
        lists = listed[scan.info.id]
        scored.append(score_image(patient, found(scan, outliner, finder), lists["targets"], lists["ignored"]))
    return scored


def found_in_crops(data: Path, split: str, outliner, finder) -> list[Scored]:
    load = LoadImageAsHUd(label_keys=("label", "reader_bits", "other_nodules"))
    scored = []
    for listed in Datalist(data / "nodules", [split])[split]:
        item = FinderTargetsd()(OffCentred()(load(listed)))
        candidates = found(to_scan(item["image"]), outliner, finder)
        scored.append(score_image(item["patient"], candidates, item["targets"], item["ignored"]))
    return scored


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--bundle", type=Path, default=shipped_bundle(OUTLINER))
    parser.add_argument("--detector", type=Path, default=shipped_bundle(FINDER))
    args = parser.parse_args()
    outliner, finder = load_model(args.bundle, OUTLINER), load_model(args.detector, FINDER)

    print("Outlines in whole scans")
    rows = outlines_in_scans(args.data, args.split, outliner)
    for row in rows:
        print(
            "  {patient}, {readers} readers: {reference_mm3:.0f} mm³, model {volume_mm3:.0f}, Dice {dice:.3f}".format(
                **row
            )
        )
    print(f"  Mean Dice with two or more readers: {np.mean([row['dice'] for row in rows if row['readers'] > 1]):.3f}")

    for unit, search in (("scans", found_in_scans), ("crops", found_in_crops)):
        print(f"Found in {unit}")
        images = search(args.data, args.split, outliner, finder)
        if unit == "scans":
            for image in images:
                print(f"  {image.patient}: nodules {image.hits.round(2)}, false {image.false_positives.round(2)}")
        for name, figure in summarise_found(images, finder.settings["threshold"], unit):
            if name != "cpm":  # the table ends at the threshold, so it holds only the start of the curve
                low, high = figure["interval"]
                print(f"  {name}: {figure['value']:.3f} ({low:.3f} to {high:.3f}), n={figure['count']}")


if __name__ == "__main__":
    main()
