"""Lung masks for many scans."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_lung.ct.lungs import LEFT, RIGHT, segment_lungs
from monai_lung.ct.parallel import together
from monai_lung.ct.reading import ScanSource, read_scan
from monai_lung.ct.writing import write_volume
from monai_lung.results.folder import Layout, Record
from monai_lung.workflows.batch import Outcome, Progress, run_batch, scans_in

MASK = "lungs.nii.gz"


def mask_lungs(
    paths: Sequence[Path | str],
    output: Path | str,
    *,
    series: str | None = None,
    share: tuple[int, int] = (0, 1),
    progress: Progress | None = None,
) -> list[Outcome]:
    """`monai-lung lungs`."""
    return run_batch(_LungsJob(), scans_in(paths, series), Path(output), share, progress)


class _LungsJob:
    layout = Layout(
        "lungs.json", (MASK,), "lungs.csv", ("seriesuid", "path", "status", "right_ml", "left_ml", "message")
    )

    def settings_for(self, source: ScanSource) -> dict[str, Any]:
        return {}

    def write(self, source: ScanSource, folder: Path) -> Record:
        scan = read_scan(source)
        lungs = segment_lungs(scan)
        voxel_ml = scan.grid.voxel_mm3 / 1000
        sides = {"right_ml": RIGHT, "left_ml": LEFT}
        _, row = together(
            lambda: write_volume(folder / MASK, scan.to_stored(lungs), scan.stored_grid),
            lambda: {name: round(int(np.count_nonzero(lungs == side)) * voxel_ml) for name, side in sides.items()},
        )
        return {"scan": row}
