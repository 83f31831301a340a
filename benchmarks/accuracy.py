"""Score what `monai-lung segment` gives, with default settings, on the real whole scans and crops.

    python benchmarks/accuracy.py DATA [--split test]

DATA holds scans/ (DICOM), references/ and nodules/ (a data set of crops). The bundles' own evaluations score each
network alone; this scores the product, from DICOM to outlines.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import ndimage

import monai_lung
from monai_lung.ct.lungs import segment_lungs
from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.ct.tables import read_table
from monai_lung.data.datalist import Datalist
from monai_lung.metrics import FinderTargetsd, OffCentred, PickPointsd
from monai_lung.metrics.finder import summarise_found
from monai_lung.nodules.labels import inner_point
from monai_lung.scoring.froc import Scored, score_image
from monai_lung.scoring.overlap import dice
from monai_lung.transforms import LoadImageAsHUd
from monai_lung.transforms.conversion import to_scan
from monai_lung.workflows.models import FINDER, OUTLINER, load_model, shipped_bundle

TUMOUR_PATIENT, VALIDATION_PATIENT = "LUNG1-001", "LIDC-IDRI-0008"
BAD_DICE = 0.6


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


def outlines_in_crops(data: Path, split: str, outliner) -> tuple[np.ndarray, np.ndarray]:
    """Each nodule's Dice from the point that the bundle's evaluation draws, and whether it is marked unsure."""
    load, scores, unsure = LoadImageAsHUd(label_keys=("label",)), [], []
    for listed in Datalist(data / "nodules", [split])[split]:
        item = PickPointsd()(load(listed))
        result = monai_lung.segment(to_scan(item["image"]), item["points"], bundle=outliner)
        for nodule, reference in zip(result.nodules, item["references"], strict=True):
            scores.append(dice(result.labels == nodule.label, reference.on(result.labels.shape)))
            unsure.append(bool(nodule.unsure))
    return np.array(scores), np.array(unsure)


def outlined_at(scan, voxel: np.ndarray, outliner):
    return monai_lung.segment(scan, [scan.grid.to_mm(voxel)], bundle=outliner)


def tumour_dice(data: Path, outliner, points: int = 10) -> list[float]:
    """A mass far wider than a crop, from random points in its inner half."""
    scan = read_scan(data / "scans" / TUMOUR_PATIENT)
    truth = read_mask(data / "references" / TUMOUR_PATIENT / "tumour.nii.gz", scan) > 0
    rng = np.random.default_rng(0)
    return [
        dice(outlined_at(scan, inner_point(truth, scan.grid.spacing_mm, rng), outliner).labels > 0, truth)
        for _ in range(points)
    ]


def rows_at_no_nodule(data: Path, outliner, points: int = 40) -> dict[str, list]:
    """The table's rows for random points a centimetre or more from any nodule, in the slices that hold lung."""
    scan = read_scan(data / "scans" / VALIDATION_PATIENT)
    marked = read_mask(data / "references" / VALIDATION_PATIENT / "nodules.nii.gz", scan) > 0
    lungs = segment_lungs(scan) > 0
    clear = ~ndimage.maximum_filter(marked, 2 * np.ceil(10 / scan.grid.spacing_mm).astype(int) + 1)
    clear &= lungs.any(axis=(1, 2), keepdims=True)
    places = {"clear lung": lungs & (scan.hu < -750), "soft tissue": ~lungs & (np.abs(scan.hu) < 150)}
    rng = np.random.default_rng(0)
    return {
        name: [
            outlined_at(scan, voxel, outliner).nodules[0] for voxel in rng.choice(np.argwhere(place & clear), points)
        ]
        for name, place in places.items()
    }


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

    scores, unsure = outlines_in_crops(args.data, args.split, outliner)
    print(f"Outlines in crops: Dice {scores.mean():.3f}, n={len(scores)}")
    for name, own in (("unsure", scores[unsure]), ("others", scores[~unsure])):
        print(f"  {name}: Dice {own.mean():.3f}, n={len(own)}, {(own < BAD_DICE).sum()} below {BAD_DICE}")

    print("Outlines in whole scans")
    rows = outlines_in_scans(args.data, args.split, outliner)
    for row in rows:
        print(
            "  {patient}, {readers} readers: {reference_mm3:.0f} mm³, model {volume_mm3:.0f}, Dice {dice:.3f}".format(
                **row
            )
        )
    print(f"  Mean Dice with two or more readers: {np.mean([row['dice'] for row in rows if row['readers'] > 1]):.3f}")
    print(f"Dice of {TUMOUR_PATIENT}'s tumour: {np.sort(tumour_dice(args.data, outliner)).round(3)}")
    for name, nodules in rows_at_no_nodule(args.data, outliner).items():
        outlined = [f"{each.volume_mm3:.0f} mm³{' (unsure)' * each.unsure}" for each in nodules if each.volume_mm3]
        print(f"Points in {name} of {VALIDATION_PATIENT}: {len(outlined)} of {len(nodules)} outlined {outlined}")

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
