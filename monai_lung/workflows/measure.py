"""Measure a user's own mask, and rebuild every output from it."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_lung.ct.lungs.thinned import CoarseLungs
from monai_lung.ct.reading import ScanSource, read_mask, read_scan
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError
from monai_lung.files import sha256_of
from monai_lung.nodules.labels import split_nodules
from monai_lung.nodules.measure import measure_nodule
from monai_lung.nodules.result import Result
from monai_lung.results.folder import Record, ResultsFolder, sha256_of_input
from monai_lung.results.outputs import MASK, NODULE_LAYOUT, write_outputs
from monai_lung.workflows.batch import Outcome, scans_in

MOST_NODULES = 1000
HIGHEST_LABEL = 65535
BINARY_VALUES = (1, 255)


def measure(scan: Scan, mask: np.ndarray) -> Result:
    """Measure an axial mask. Each value is a nodule and its label, but 0/1 or 0/255 is split into connected parts."""
    highest = int(mask.max())
    if mask.shape != scan.hu.shape:
        raise InputError(f"The mask's shape is {mask.shape}, but the scan's is {scan.hu.shape}.")
    if highest > HIGHEST_LABEL:
        raise InputError(f"The mask holds the value {highest}; labels go up to {HIGHEST_LABEL}.")
    labels = mask.astype(np.uint16)
    boxes = {value: box for value, box in enumerate(ndimage.find_objects(labels), 1) if box}
    if len(boxes) == 1 and highest in BINARY_VALUES:
        marked = labels[boxes[highest]]
        marked[...] = 0
        for value, box, part in split_nodules(mask[boxes[highest]])[: MOST_NODULES + 1]:
            marked[box][part] = value
        boxes = dict(enumerate(ndimage.find_objects(labels), 1))
    if len(boxes) > MOST_NODULES:
        raise InputError(f"The mask holds more than {MOST_NODULES} nodules. Give a mask of nodules, not an image.")
    lungs = CoarseLungs.of(scan)
    nodules = [measure_nodule(scan, value, box, labels[box] == value, lungs) for value, box in boxes.items()]
    return Result(nodules, scan, labels, lungs)


def measure_scan(path: Path | str, mask: Path | str, output: Path | str, *, series: str | None = None) -> Outcome:
    """`monai-lung measure`. The mask may be the output folder's own, corrected in place; it is never lost."""
    source, mask_path = _only_scan(Path(path), series), Path(mask)
    scan = read_scan(source)
    given = read_mask(mask_path, scan)
    result = measure(scan, given)
    input_sha256, mask_sha256 = sha256_of_input(source), sha256_of(mask_path)

    results = ResultsFolder(Path(output), NODULE_LAYOUT)
    source = replace(source, id=_earlier_id(results, source, input_sha256))
    result = replace(result, scan=replace(scan, info=replace(scan.info, id=source.id)))
    with results.lock(source.id):
        results.refuse_to_displace(source, input_sha256)
        files, old = results.files_of(source.id), results.record_of(source.id) or {}
        edited = [
            name for name in NODULE_LAYOUT.files if files.is_users(name) and mask_path.samefile(files.folder / name)
        ]
        files.refuse_to_overwrite(name for name in NODULE_LAYOUT.files if name not in edited)
        keep = edited if edited == [MASK] and np.array_equal(given, result.labels) else []
        moved = [_move_aside(files.folder / name) for name in edited if name not in keep]

        def write(folder: Path) -> Record:
            record = write_outputs(result, folder)
            record["scan"]["message"] = " ".join([*moved, record["scan"]["message"]]).strip()
            # With the settings of the run that it corrects, a repeat of that run keeps the correction.
            settings = old.get("settings") if old.get("input_sha256") == input_sha256 else None
            return {"settings": settings, "mask_sha256": mask_sha256, "corrected_in_place": bool(keep), **record}

        record = results.store(source, input_sha256, write, keep)
    results.write_tables()
    return Outcome.of(source, record)


def _only_scan(path: Path, series: str | None) -> ScanSource:
    sources = scans_in([path], series)
    if len(sources) > 1:
        raise InputError(f"{path} holds {len(sources)} scans, but a mask belongs to one. Give that scan's own path.")
    return sources[0]


def _earlier_id(results: ResultsFolder, source: ScanSource, input_sha256: str) -> str:
    """In a batch the scan may have had a longer id than it has alone."""
    for record in results.records():
        if record.get("input_sha256") == input_sha256 and record["scan"]["path"] == str(source.path.resolve()):
            return record["scan"]["seriesuid"]
    return source.id


def _move_aside(path: Path) -> str:
    names = (path.with_name(f"corrected-{number}-{path.name}") for number in count(1))
    return f"Your {path.name} is now {path.rename(next(name for name in names if not name.exists())).name}."
