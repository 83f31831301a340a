"""A result in other libraries' forms. Each library is slow to import, and so is imported on first use."""

import io
import math
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from monai_lung.ct.boxes import box_around, corner_of
from monai_lung.ct.writing import itk_image
from monai_lung.errors import InputError
from monai_lung.nodules.nodule import Nodule
from monai_lung.nodules.result import Result
from monai_lung.reports.nodule_table import NODULE_COLUMNS, cautions_of, nodule_row
from monai_lung.reports.pictures import SMALLEST_FIELD_MM, VIEWING_WINDOW_HU

if TYPE_CHECKING:
    import pandas as pd
    import SimpleITK as sitk
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PICTURES_PER_ROW, MOST_PICTURES, PICTURE_INCHES = 4, 24, 2.6
NOTE_CHARACTERS = 42  # in the width of one picture


class ExportableResult(Result):
    """What `segment` and `measure` return in Python. A notebook shows it as its picture."""

    def to_dataframe(self) -> "pd.DataFrame":
        """The rows of nodules.csv, with NaN for its empty cells."""
        import pandas as pd

        rows = (nodule_row(self.scan.info.id, nodule).values() for nodule in self.nodules)
        return pd.DataFrame(
            [[np.nan if cell is None else cell for cell in row] for row in rows], columns=NODULE_COLUMNS
        )

    def to_simpleitk(self, axial: np.ndarray | None = None) -> "sitk.Image":
        """The labels, or another array in their shape such as `scan.hu`, on the grid of nodules.nii.gz."""
        if axial is not None and axial.shape != self.labels.shape:
            raise InputError(f"The array has the shape {axial.shape}, but must have {self.labels.shape}.")
        return itk_image(self.scan.to_stored(self.labels if axial is None else axial), self.scan.stored_grid)

    def to_figure(self) -> "Figure":
        """Each nodule's largest axial slice with its outline or, if there is none, the scan's middle slice."""
        from matplotlib.figure import Figure

        shown, count = self.nodules[:MOST_PICTURES], len(self.outlined)
        columns = min(len(shown), PICTURES_PER_ROW) or 1
        rows = math.ceil(len(shown) / columns) or 1
        figure = Figure((PICTURE_INCHES * columns, PICTURE_INCHES * rows + 0.6), layout="constrained")
        more = f"; the first {len(shown)} are shown" if len(shown) < len(self.nodules) else ""
        figure.suptitle(f"{count or 'No'} nodule{'' if count == 1 else 's'}{more}")
        if self.notes:
            lines = textwrap.wrap(" ".join(self.notes), NOTE_CHARACTERS * columns)
            figure.supxlabel("\n".join(lines), fontsize=8, color="firebrick", parse_math=False)
        for place, nodule in enumerate(shown, 1):
            self._draw(figure.add_subplot(rows, columns, place), nodule)
        if not shown:
            self._show(figure.add_subplot(), self.scan.hu[len(self.labels) // 2])
        return figure

    def _repr_png_(self) -> bytes:
        self.to_figure().savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()

    def _draw(self, axes: "Axes", nodule: Nodule) -> None:
        centre, title = self.scan.voxel_at(nodule.centre_mm), nodule.status
        if nodule.box:
            centre[0] = nodule.box[0].start + (self.labels[nodule.box] == nodule.label).sum(axis=(1, 2)).argmax()
            title = f"{nodule.mean_diameter_mm:.1f} mm, {nodule.volume_mm3:.0f} mm³"
        reach = max(SMALLEST_FIELD_MM / 2, nodule.longest_3d_diameter_mm or 0) / self.scan.grid.spacing_mm * (0, 1, 1)
        box = box_around(centre - reach, centre + reach, self.labels.shape)
        self._show(axes, self.scan.hu[box][0])
        if nodule.box:
            mask = np.pad(self.labels[box][0] == nodule.label, 1)  # so that an outline at the edge closes
            axes.contour(*(np.arange(size) - 1 for size in mask.shape[::-1]), mask, [0.5], colors="gold", linewidths=1)
        else:
            axes.plot(*(centre - corner_of(box))[:0:-1], "+", color="gold")
        remarks = ", ".join(filter(None, [nodule.side, nodule.type, *cautions_of(nodule)]))
        axes.set_title(f"{nodule.label}: {title}\n{remarks}", fontsize=9)

    def _show(self, axes: "Axes", hu: np.ndarray) -> None:
        (low, high), (_, row_mm, column_mm) = VIEWING_WINDOW_HU, self.scan.grid.spacing_mm
        axes.imshow(hu, "gray", vmin=low, vmax=high, aspect=row_mm / column_mm)
        axes.set_axis_off()
