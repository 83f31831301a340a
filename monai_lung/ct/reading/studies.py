"""Sorting DICOM files into scans: one CT series for each study, unless all are asked for."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from monai_lung.ct.reading.choosing import ALL, RULES, THINNEST, named_by, thinnest_with_lungs
from monai_lung.ct.reading.dicom_headers import DamagedDicom, DicomFile, DicomImage, OtherDicom
from monai_lung.ct.reading.series import (
    Series,
    damage_message,
    folder_of,
    grouped,
    not_ct,
    refused,
    reunited,
    series_source,
)
from monai_lung.ct.reading.source import ScanSource


def dicom_sources(
    files: Sequence[DicomFile], root: Path, choice: str | None, labelled: Collection[str]
) -> list[ScanSource]:
    """A source for each study's CT, and one with a problem for each patient or folder that yields none."""
    images = reunited([file for file in files if isinstance(file, DicomImage)])
    damaged = [file for file in files if isinstance(file, DamagedDicom)]
    studies = [
        [Series.of(group) for group in grouped(study, lambda image: image.series_uid or image.path.parent)]
        for study in grouped(images, lambda image: (image.patient_id, image.study_uid or image.path.parent))
    ]
    every = [series for study in studies for series in study]
    if choice and choice not in RULES and every:
        if by_uid := [series_source(series, damaged) for series in every if series.uid == choice]:
            return by_uid
        if not named_by(choice, every):
            return [refused(root, _none_named(root, choice, every))]
    sources = []
    for study in studies:
        known = [series_source(series, damaged) for series in study if series.uid in labelled]
        sources += known or _study_sources(study, damaged, choice)
    with_ct, folders = {image.patient_id for image in images}, {image.path.parent for image in images}
    others = [file for file in files if isinstance(file, OtherDicom) and not file.companion]
    ct_studies = {"", *(image.study_uid for image in images)}
    without_ct = [file for file in others if file.patient_id not in with_ct or file.study_uid not in ct_studies]
    for group in grouped(without_ct, lambda file: file.patient_id):
        sources.append(not_ct(group, folder_of(group)))
    for lost in grouped((file for file in damaged if file.path.parent not in folders), lambda file: file.path.parent):
        sources.append(refused(lost[0].path.parent, damage_message(lost[0].path)))
    return sources


def _study_sources(study: list[Series], damaged: Sequence[DamagedDicom], choice: str | None) -> list[ScanSource]:
    volumes = rivals = [series for series in study if series.may_be_volume] or study
    advice = f"Choose with --series and a UID, text from the kernel or description, {THINNEST} or {ALL}"
    if choice == THINNEST:
        rivals, advice = thinnest_with_lungs(volumes), "They are equally thin, so give --series a UID or kernel"
    elif choice and choice != ALL:
        rivals, advice = named_by(choice, volumes), f"All match {choice!r}, so give --series a UID or longer text"
    if len(rivals) == 1 or choice == ALL:
        return [series_source(series, damaged) for series in rivals]
    folder = folder_of([image for series in rivals or volumes for image in series.images])
    # The folder may hold a whole cohort, and then does not say whose study this is.
    inner = sorted({str(folder_of(series.images).relative_to(folder)) for series in rivals} - {"."})
    where = f", in {' and '.join(inner[:2])}{' and more' if inner[2:] else ''}" if inner else ""
    problem = f"{folder} holds {len(rivals)} CT series of one study{where}. {advice}: {_listed(rivals)}."
    source = refused(folder, problem if rivals else _none_named(folder, choice, volumes))
    return [replace(source, patient_id=study[0].images[0].patient_id or None)]


def _none_named(folder: Path, choice: str | None, series: Sequence[Series]) -> str:
    return f"{folder} holds no CT series {choice!r}. Give --series {THINNEST}, {ALL} or one of: {_listed(series)}."


def _listed(series: Sequence[Series], most: int = 20) -> str:
    return "; ".join(map(str, series[:most])) + (f"; and {len(series) - most} more" if len(series) > most else "")
