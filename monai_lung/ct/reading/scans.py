"""Reading one scan."""

from collections.abc import Sequence
from pathlib import Path

from monai_lung.ct.reading.anatomy import checked_against_anatomy
from monai_lung.ct.reading.dicom_pixels import read_stack
from monai_lung.ct.reading.dicom_stack import stack_slices
from monai_lung.ct.reading.finding import find_scans
from monai_lung.ct.reading.hounsfield import as_hu
from monai_lung.ct.reading.source import ScanSource
from monai_lung.ct.reading.volume_files import read_volume
from monai_lung.ct.scan import Scan, ScanInfo
from monai_lung.errors import InputError


def read_scan(source: ScanSource | Path | str, series: str | None = None) -> Scan:
    """The CT in HU. A path must hold exactly one scan; `series` chooses as in `find_scans`."""
    if not isinstance(source, ScanSource):
        source = only_scan(find_scans([source], series), Path(source))
    if source.problem:
        raise InputError(source.problem)
    return checked_against_anatomy(_read_series(source) if source.dicom_images else _read_volume_file(source))


def _read_volume_file(source: ScanSource) -> Scan:
    values, header = read_volume(source.path)
    if header.layers > 1:
        raise InputError(f"{source.path} has {header.layers} values a voxel, so it is not CT. Give the original.")
    info = ScanInfo(source.id, source.path, notes=source.notes)
    return Scan.from_stored(as_hu(values, source.path), header.grid, info)


def _read_series(source: ScanSource) -> Scan:
    stack = stack_slices(source.dicom_images, source.path)
    first = stack.slices[0][0]
    files = tuple(dict.fromkeys(claims[0].image.path for claims in stack.slices))
    info = ScanInfo(source.id, source.path, files, first.frame.thickness_mm, first.image.kernel, source.notes)
    return Scan.from_stored(as_hu(read_stack(stack), source.path), stack.grid, info)


def only_scan(sources: Sequence[ScanSource], path: Path) -> ScanSource:
    """The one scan among those found in `path`. An archive that lies beside it is no rival."""
    sources = [source for source in sources if not source.unread] or sources[:1]
    if len(sources) > 1:
        listed = "; ".join(f"{source.id} in {source.path}" for source in sources[:10])
        raise InputError(
            f"{path} holds {len(sources)} scans where one is needed. Give the path of one, or its UID as the series: "
            f"{listed}{'; and more' if len(sources) > 10 else ''}."
        )
    return sources[0]
