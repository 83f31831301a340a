"""Putting a series' slices in order, and proving that they form a regular grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_lung.ct.grid import Grid
from monai_lung.ct.reading.dicom_headers import DicomImage, Frame
from monai_lung.ct.reading.limits import MAX_SHEAR, check_grid
from monai_lung.errors import InputError

SAME_POSITION_MM = 0.02
# Some scanners round positions to 0.1 mm, so a slice may be that far from the line through the first and the last.
POSITION_TOLERANCE_MM = 0.11
COSINE_TOLERANCE = 1e-3
PIXEL_SIZE_TOLERANCE = 1e-3  # relative
_EXPORT_AGAIN = "Export the whole series again"


@dataclass(frozen=True)
class Slice:
    image: DicomImage
    index: int  # among the file's frames

    @property
    def frame(self) -> Frame:
        return self.image.frames[self.index]


@dataclass(frozen=True)
class Stack:
    grid: Grid
    slices: list[list[Slice]]  # for each position, every image that claims it


def stack_slices(images: Sequence[DicomImage], path: Path) -> Stack:
    """Order the slices by position along their normal. Raises InputError unless they are evenly spaced."""
    slices = [Slice(image, index) for image in images for index in range(len(image.frames))]
    _check_alike(slices)
    axes = axes_of(slices[0].frame)
    slices.sort(key=lambda one: float(np.dot(one.frame.position_mm, axes[:, 0])))
    places: list[list[Slice]] = []
    for one in slices:
        if places and _distance_mm(places[-1][0], one) <= SAME_POSITION_MM:
            places[-1].append(one)
        else:
            places.append([one])
    first = places[0][0]
    offsets_mm = (np.array([place[0].frame.position_mm for place in places]) - first.frame.position_mm) @ axes
    _check_straight(offsets_mm, path)
    affine = np.eye(4)
    affine[:3, :3] = axes * (_even_gap_mm(offsets_mm[:, 0], places, path), *first.frame.pixel_mm)
    affine[:3, 3] = first.frame.position_mm
    grid = Grid((len(places), *first.image.shape), affine)
    check_grid(grid, path)
    return Stack(grid, places)


def axes_of(frame: Frame) -> np.ndarray:
    """Unit vectors of the slice, row and column index as columns, made exactly square as ITK makes them."""
    along_row = np.array(frame.cosines[:3])
    normal = np.cross(along_row, frame.cosines[3:])
    axes = np.stack([normal, np.cross(normal, along_row), along_row], axis=1)
    return axes / np.linalg.norm(axes, axis=0)


def has_sound_geometry(frame: Frame) -> bool:
    if not frame.has_geometry or not np.isfinite(frame.position_mm + frame.cosines + frame.pixel_mm).all():
        return False
    cosines = np.reshape(frame.cosines, (2, 3))
    return bool(min(frame.pixel_mm) > 0 and np.abs(cosines @ cosines.T - np.eye(2)).max() <= 5 * MAX_SHEAR)


def _distance_mm(one: Slice, other: Slice) -> float:
    return float(np.linalg.norm(np.subtract(one.frame.position_mm, other.frame.position_mm)))


def _check_alike(slices: Sequence[Slice]) -> None:
    first = slices[0]
    for one in slices:
        if not has_sound_geometry(one.frame):
            raise InputError(
                f"{one.image.path} has no geometry: ImagePositionPatient, ImageOrientationPatient or PixelSpacing "
                f"is missing or invalid. {_EXPORT_AGAIN}, keeping those tags."
            )
        differences = {
            "size": one.image.shape != first.image.shape,
            "orientation": np.abs(np.subtract(one.frame.cosines, first.frame.cosines)).max() > COSINE_TOLERANCE,
            "pixel size": np.abs(np.divide(one.frame.pixel_mm, first.frame.pixel_mm) - 1).max() > PIXEL_SIZE_TOLERANCE,
        }
        if any(differences.values()):
            raise InputError(
                f"{first.image.path} and {one.image.path} are in one series but differ in "
                f"{' and '.join(name for name, differs in differences.items() if differs)}. "
                "Put the slices of one volume in a folder of their own."
            )


def _check_straight(offsets_mm: np.ndarray, path: Path) -> None:
    sideways_mm = np.linalg.norm(offsets_mm[:, 1:], axis=1)
    if np.all(sideways_mm <= np.sqrt(2) * POSITION_TOLERANCE_MM + MAX_SHEAR / 2 * offsets_mm[:, 0]):
        return
    steady = np.allclose(
        sideways_mm * offsets_mm[-1, 0], sideways_mm[-1] * offsets_mm[:, 0], atol=offsets_mm[-1, 0] / 4
    )
    degrees = np.degrees(np.arctan2(sideways_mm[-1], offsets_mm[-1, 0]))
    cause = (
        f"a gantry tilt of {degrees:.1f} degrees"
        if steady
        else f"slices shifted sideways by {sideways_mm.max():.1f} mm"
    )
    raise InputError(
        f"{path} has {cause}, so its voxels do not form a rectangular grid. "
        "Use an untilted reconstruction, or resample it onto such a grid first."
    )


def _even_gap_mm(heights_mm: np.ndarray, places: list[list[Slice]], path: Path) -> float:
    if len(places) == 1:
        if not (thickness_mm := places[0][0].frame.thickness_mm):
            raise InputError(f"{path} has no geometry: it is one slice with no SliceThickness. {_EXPORT_AGAIN}.")
        return thickness_mm
    gap_mm = float(heights_mm[-1] / (len(places) - 1))
    tolerance_mm = min(POSITION_TOLERANCE_MM, gap_mm / 4)
    if np.abs(heights_mm - gap_mm * np.arange(len(places))).max() <= tolerance_mm:
        return gap_mm
    gaps_mm = np.diff(heights_mm)
    usual_mm = np.sort(gaps_mm)[(len(gaps_mm) - 1) // 2]
    worst = int(np.argmax(np.abs(gaps_mm - usual_mm)))
    before, after = (places[index][0].image.path.name for index in (worst, worst + 1))
    gap = f"the gap between {before} and {after} is {gaps_mm[worst]:.3g} mm where the usual one is {usual_mm:.3g} mm"
    steps = np.maximum(np.rint(gaps_mm / usual_mm), 1)
    missing = int(np.sum(steps - 1))
    if missing and np.all(np.abs(gaps_mm - steps * usual_mm) <= steps * tolerance_mm):
        count = "a missing slice" if missing == 1 else f"{missing} missing slices"
        raise InputError(f"{path} has {count}: {gap}. {_EXPORT_AGAIN}.")
    raise InputError(
        f"{path} has uneven slice gaps: {gap}. "
        "Use an evenly spaced reconstruction, or resample it by its true positions."
    )
