"""Reading back what `monai-lung prepare` wrote."""

import json

from monai_lung.ct.reading import read_mask, read_scan


def items_in(folder):
    """Every item of the datalist, with its split added."""
    datalist = json.loads((folder / "datalist.json").read_text())
    return [item | {"split": split} for split, items in datalist.items() for item in items]


def volumes_of(folder, item):
    """The item's scan, and its masks by key."""
    scan = read_scan(folder / item["image"])
    return scan, {key: read_mask(folder / item[key], scan) for key in ("label", "reader_bits", "other_nodules")}
