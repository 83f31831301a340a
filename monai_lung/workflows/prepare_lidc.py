"""A data set from LIDC-IDRI."""

from collections import Counter
from functools import partial
from pathlib import Path

from monai_lung.ct.reading import ScanSource, find_scans, read_scan
from monai_lung.data.labelled import LabelledScan
from monai_lung.data.lidc import READERS_PER_SCAN, read_series, series_patients
from monai_lung.data.lidc_labels import FACTS, label_scan, one_acquisition
from monai_lung.data.splits import LIDC_PATIENT, split_of
from monai_lung.errors import InputError
from monai_lung.workflows.prepare import Job, Prepared, in_parallel, prepare
from monai_lung.zips import is_zip

# The archive's downloader writes manifest-N/LIDC-IDRI/<patient>, the Imaging Data Commons lidc_idri/<patient>.
_PATIENT_FOLDERS = ("LIDC-IDRI-*", "*/LIDC-IDRI-*", "*/*/LIDC-IDRI-*")


def prepare_lidc(
    dicom_root: Path | str,
    output: Path | str,
    *,
    min_readers: int = 2,
    whole_scans: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> Prepared:
    """Prepare every LIDC-IDRI series below `dicom_root`. Series are known by their UID, so any layout will do."""
    root = Path(dicom_root)
    if not 1 <= min_readers <= READERS_PER_SCAN:
        raise InputError(f"The least number of readers must be from 1 to {READERS_PER_SCAN}, not {min_readers}.")
    if not (root.is_dir() or is_zip(root)):
        raise InputError(f"{root} is not a folder. Give the folder that LIDC-IDRI was downloaded to.")
    patient_of = series_patients()
    series_count = Counter(patient_of.values())
    find = partial(find_scans, labelled=frozenset(patient_of))
    found = in_parallel(find, [[part] for part in _parts(root)], workers, "Looking" if progress else None)

    result = Prepared()
    jobs: dict[str, Job] = {}
    strangers = []
    for source in (source for sources in found for source in sources):
        uid = source.series_uid
        if patient := patient_of.get(uid):
            if source.problem:
                result.failures.append(source.problem)
                continue
            name = patient if series_count[patient] == 1 else f"{patient}_{uid[-6:]}"
            load = partial(_load, source, uid, min_readers)
            settings = min_readers, FACTS
            jobs.setdefault(uid, Job(name, source.path, uid, patient, split_of(patient), source.files, settings, load))
        elif LIDC_PATIENT.search(source.patient_id or str(source.path)) and source.problem:
            result.failures.append(source.problem)
        elif source.dicom_images:
            strangers.append(source.path)
    if not jobs and not result.failures:
        raise InputError(f"{root} holds no DICOM series of LIDC-IDRI. For other scans, use `prepare pairs`.")
    if strangers:
        result.notes.append(f"Passed over {len(strangers)} CT series that LIDC-IDRI has no annotations for.")
    return prepare(
        list(jobs.values()), Path(output), result, whole_scans=whole_scans, workers=workers, progress=progress
    )


def _parts(folder: Path) -> list[Path]:
    """The download cut into patients where its layout allows, since reading all of its headers takes minutes."""
    if LIDC_PATIENT.fullmatch(folder.name) or not any(
        path.is_dir() for pattern in _PATIENT_FOLDERS for path in folder.glob(pattern)
    ):
        return [folder]
    children = sorted(folder.glob("[!.]*"))
    zips = [child for child in children if is_zip(child) and not child.with_suffix("").is_dir()]
    return zips + [part for child in children if child.is_dir() for part in _parts(child)]


def _load(source: ScanSource, uid: str, min_readers: int) -> LabelledScan:
    series = next(read_series({uid}))
    return label_scan(read_scan(one_acquisition(source, series)), series, min_readers)
