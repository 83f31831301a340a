"""PNG and JPEG slices and their masks. Each becomes a scan of one slice, since the files hold no positions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from monai_lung.ct.grid import Grid
from monai_lung.ct.reading.hounsfield import as_hu
from monai_lung.ct.scan import Scan, ScanInfo
from monai_lung.errors import InputError

SLICE_SUFFIXES = (".png", ".jpg", ".jpeg")
MAX_SIDE_PIXELS = 2048
NOMINAL_THICKNESS_MM = 1.0
PIXEL_RANGE_MM = (0.05, 5.0)
HU_RANGE = (-32768, 65535)  # what 16 bits can span
MAX_BLACK_HU = -500
# Grey levels that JPEG compression alone can add to a flat area or put between the channels of a grey picture.
JPEG_NOISE = 32
# A 0/255 mask with more levels than this was resized smoothly; they are not nodules' numbers.
MAX_NODULES_IN_SLICE = 8


@dataclass(frozen=True)
class SliceFormat:
    """What the files do not say: the HU of black and of white, and the width of a pixel."""

    window_hu: tuple[float, float]
    pixel_mm: float

    def __post_init__(self) -> None:
        low, high = self.window_hu
        if not HU_RANGE[0] <= low < high <= HU_RANGE[1]:
            raise InputError(f"The window is the HU of black, then of white, such as -1000 400; not {low:g} {high:g}.")
        if low > MAX_BLACK_HU:
            raise InputError(f"A window from {low:g} HU shows the lungs as plain black. Export with a lung window.")
        if not PIXEL_RANGE_MM[0] <= self.pixel_mm <= PIXEL_RANGE_MM[1]:
            raise InputError(f"The pixel size is in millimetres, such as 0.75; {self.pixel_mm:g} is not that of a CT.")


def read_slice(path: Path, form: SliceFormat) -> Scan:
    pixels, _ = _read_pixels(path, keep_palette_indices=False)
    if pixels.ndim == 3:
        if np.ptp(pixels, axis=2).max() > JPEG_NOISE:
            raise InputError(f"{path} is in colour. Export the slice in grey, with nothing drawn on it.")
        pixels = np.median(pixels, axis=2).astype(pixels.dtype)
    low, high = form.window_hu
    hu = np.rint(low + (high - low) * (pixels / np.iinfo(pixels.dtype).max))[None]
    if pixels.dtype.itemsize == 2 and hu.max() < MAX_BLACK_HU:
        raise InputError(
            f"{path} has 16 bits but values only up to {pixels.max()}, so in this window it holds no tissue. "
            "The window is the HU of 0 and of 65535: for values that are HU + 1024, give -1024 64511."
        )
    grid = Grid.axial(hu.shape, (NOMINAL_THICKNESS_MM, form.pixel_mm, form.pixel_mm))
    return Scan.from_stored(as_hu(hu, path), grid, ScanInfo(path.stem, path))


def read_slice_mask(path: Path, scan: Scan) -> np.ndarray:
    values, is_jpeg = _read_pixels(path, keep_palette_indices=True)
    if values.ndim == 3:
        values = values.max(axis=2)
    if values.shape != scan.grid.shape[1:]:
        sizes = [f"{shape[-1]} x {shape[-2]}" for shape in (values.shape, scan.grid.shape)]
        raise InputError(f"{path} has {sizes[0]} pixels but its slice {scan.info.path} has {sizes[1]}.")
    top = int(values.max())
    if is_jpeg and top:
        mask = values > top // 2
        has_dimmer_area = ndimage.binary_erosion((values > JPEG_NOISE) & ~mask, np.ones((5, 5))).any()
        if top < 2 * JPEG_NOISE or has_dimmer_area:
            raise InputError(f"{path} is a JPEG mask that is not white on black, so its values are lost. Use PNG.")
        values = mask.astype(np.uint8)
    elif top == 255 and len(np.unique(values)) > MAX_NODULES_IN_SLICE + 1:
        values = (values > 127) * np.uint8(255)
    return values[None]


def _read_pixels(path: Path, keep_palette_indices: bool) -> tuple[np.ndarray, bool]:
    """Grey (row, column) or RGB (row, column, 3) values, and whether the file is a JPEG, whatever its name says."""
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            if max(image.size) > MAX_SIDE_PIXELS:
                raise InputError(f"{path} has {image.width} x {image.height} pixels; the limit is {MAX_SIDE_PIXELS}.")
            as_stored = image.mode in ("L", "I;16") or (image.mode == "P" and keep_palette_indices)
            pixels = np.asarray(image if as_stored else image.convert("RGBA"))
            if not as_stored:
                pixels = pixels[..., :3] * (pixels[..., 3:] > 0)
            return pixels, image.format == "JPEG"
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as PNG or JPEG ({error}). Export it again.") from error
