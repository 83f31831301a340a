"""A data set from a results folder that a person has reviewed."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from monai_lung.data.labelled import LabelledScan, OutlinedNodule
from monai_lung.data.pairing import Case
from monai_lung.data.patients import assign_patients, read_patient_table
from monai_lung.data.references import CORRECTED_KEY, MODEL_LABELLED_KEY
from monai_lung.data.splits import patient_hash
from monai_lung.errors import InputError
from monai_lung.nodules.nodule import CORRECTED, FOUND, UNDECIDED
from monai_lung.reports.progress import NOT_BEGUN
from monai_lung.results import Finding, Findings, Results
from monai_lung.results.regions import Region
from monai_lung.workflows.prepare import Job, Prepared, prepare

CLEARANCE_VOXELS = 2


def prepare_reviewed(
    results: Path | str,
    output: Path | str,
    *,
    patients: Path | str | None = None,
    all_nodules_labelled: bool = False,
    whole_scans: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> Prepared:
    """Accepted and corrected findings become labels, rejected ones hard background, and undecided ones neither."""
    result = Prepared()
    folder = Results(results, result.notes.append)
    table = read_patient_table(Path(patients)) if patients else None
    reviewed, unreviewed = {}, 0
    for scan_id in folder.scan_ids():
        try:
            findings, given = folder.current_findings(scan_id), folder.input_of(scan_id)
            if findings.progress.state == NOT_BEGUN:
                unreviewed += 1
                continue
            source = given.find() or given.find_unchanged()  # the second says what to do
        except (InputError, OSError) as error:
            result.failures.append(str(error))
            continue
        case = Case(source.path, scan_id, source.series_uid, source.patient_id or "")
        reviewed[case] = source.files, (given.sha256, findings.revision), _sorted_findings(findings)
    if not reviewed and not result.failures:
        raise InputError(f"{results} holds no decision. Accept or reject its findings with `monai-lung review` first.")
    if unreviewed:
        result.notes.append(f"{unreviewed} scan(s) have not been reviewed, and are left out.")

    assigned, notes = assign_patients(list(reviewed), table, are_slices=False)
    result.notes += notes
    jobs = []
    for case, (patient, split) in assigned.items():
        files, state, outlines = reviewed[case]
        load = partial(_load, Path(results), case.name, all_nodules_labelled=all_nodules_labelled, **outlines)
        name = f"scan-{patient_hash(case.name)}"
        jobs.append(Job(name, case.path, case.name, patient, split, files, (state, all_nodules_labelled), load))
    return prepare(jobs, Path(output), result, whole_scans=whole_scans, workers=workers, progress=progress)


def _sorted_findings(findings: Findings) -> dict[str, list[OutlinedNodule]]:
    """As `LabelledScan` takes them."""
    groups: dict[str, list[OutlinedNodule]] = {"nodules": [], "doubtful": [], "rejected": []}
    for finding in findings:
        if finding.region is None:
            continue
        facts: dict[str, float] = {}
        if finding.is_rejected:
            # A click may have been rejected for its outline, and a finding beside another as a piece of it.
            is_false = finding.nodule.origin == FOUND and not _borders(finding.region, findings)
            group = "rejected" if is_false else "doubtful"
        elif finding.nodule.decision == UNDECIDED:
            group = "doubtful"
        else:
            group = "nodules"
            if findings.corrected_run or _began_as_a_networks(finding):
                facts = {MODEL_LABELLED_KEY: True, CORRECTED_KEY: finding.nodule.decision == CORRECTED}
        groups[group].append(OutlinedNodule(finding.label, finding.region.box, finding.region.mask[None], facts))
    return groups


def _began_as_a_networks(finding: Finding) -> bool:
    """A correction keeps most of the network's outline, so a Dice against it would still flatter that network."""
    return any(state.region and state.nodule.drawn_by for state in (finding, *finding.earlier))


def _borders(region: Region, findings: Findings) -> bool:
    box = tuple(slice(part.start - CLEARANCE_VOXELS, part.stop + CLEARANCE_VOXELS) for part in region.box)
    around = Region(box, ndimage.maximum_filter(np.pad(region.mask, CLEARANCE_VOXELS), 2 * CLEARANCE_VOXELS + 1))
    return any(map(around.overlap, findings.outlines.values()))


def _load(results: Path, scan_id: str, **labels: Any) -> LabelledScan:
    return LabelledScan(Results(results).scan(scan_id), **labels)
