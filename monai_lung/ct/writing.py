"""Writing a volume with its geometry."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from monai_lung.ct.grid import Grid
from monai_lung.ct.itk import checked_itk, itk_name
from monai_lung.files import written_whole

# Formats of two files (.mhd, .nhdr) cannot be renamed into place in one step.
SINGLE_FILE_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
NIFTI_HEADER_BYTES = 352
_METAIMAGE_HEADER = re.compile(rb"CompressedDataSize = (\d+).*?ElementDataFile = LOCAL\r?\n", re.DOTALL)


def itk_image(array: np.ndarray, grid: Grid) -> Any:
    """A (slice, row, column) array on `grid` as a SimpleITK image."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=False)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm)[:, ::-1].ravel().tolist())
    return image


def write_volume(path: Path, array: np.ndarray, grid: Grid) -> None:
    """Write a (slice, row, column) array on `grid`, whole or not at all, in the format that the name ends with."""
    import SimpleITK as sitk

    if array.shape != grid.shape:
        raise ValueError(f"An array of shape {array.shape} does not fit a grid of shape {grid.shape}.")
    if not path.name.endswith(SINGLE_FILE_SUFFIXES):
        raise ValueError(f"{path} must end with one of {', '.join(SINGLE_FILE_SUFFIXES)}.")
    image = itk_image(array, grid)
    with written_whole(path) as temporary:
        temporary.touch()  # Python names the cause when a folder cannot be written to
        try:
            with checked_itk():
                sitk.WriteImage(image, itk_name(temporary), useCompression=True)
            if not _is_whole(temporary, array.nbytes):
                raise RuntimeError("The file ends early.")
        except RuntimeError as error:
            raise OSError(f"{path} could not be written. Is the disk full?") from error


def _is_whole(path: Path, voxel_bytes: int) -> bool:
    """Whether a new file has its full length. SimpleITK misses some short writes, and reads such files as zeros."""
    size = path.stat().st_size
    content_bytes = voxel_bytes + (NIFTI_HEADER_BYTES if path.name.endswith((".nii", ".nii.gz")) else 0)
    if path.name.endswith(".nii"):
        return size == content_bytes
    with path.open("rb") as file:
        if path.name.endswith(".mha"):
            header = _METAIMAGE_HEADER.search(file.read(4096))
            return header is not None and size == header.end() + int(header[1])
        file.seek(max(size - 4, 0))  # gzip, which NRRD uses too, ends with the length of its content
        return file.read() == (content_bytes % 2**32).to_bytes(4, "little")
