"""Reading one scan."""

from pathlib import Path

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
        source = _only_scan(Path(source), series)
    if source.problem:
        raise InputError(source.problem)
    if not source.dicom_images:
        values, header = read_volume(source.path)
        if header.layers > 1:
            raise InputError(f"{source.path} has {header.layers} values a voxel, so it is not CT. Give the original.")
        return Scan.from_stored(as_hu(values, source.path), header.grid, ScanInfo(source.id, source.path))
    stack = stack_slices(source.dicom_images, source.path)
    first = stack.slices[0][0]
    files = tuple(dict.fromkeys(claims[0].image.path for claims in stack.slices))
    info = ScanInfo(source.id, source.path, files, first.frame.thickness_mm, first.image.kernel)
    return Scan.from_stored(as_hu(read_stack(stack), source.path), stack.grid, info)


def _only_scan(path: Path, series: str | None) -> ScanSource:
    sources = find_scans([path], series)
    if len(sources) > 1:
        listed = "; ".join(f"{source.id} in {source.path}" for source in sources[:10])
        raise InputError(
            f"{path} holds {len(sources)} scans where one is needed. Give the path of one, or its UID as the series: "
            f"{listed}{'; and more' if len(sources) > 10 else ''}."
        )
    return sources[0]
