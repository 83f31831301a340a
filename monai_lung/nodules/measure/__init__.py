"""The stage that measures each outline."""

from dataclasses import replace

from monai_lung.ct.lungs.thinned import CoarseLungs
from monai_lung.nodules.measure.sizes import SOLID_FROM_HU, guideline_sizes, measure_nodule
from monai_lung.nodules.measure.volume_interval import volume_interval_mm3
from monai_lung.nodules.model import Model
from monai_lung.nodules.result import Result

__all__ = ["SOLID_FROM_HU", "guideline_sizes", "measure", "measure_nodule"]


def measure(result: Result, outliner: Model) -> None:
    """A volume's interval belongs to the weights that drew the outline."""
    result.lungs = result.lungs or CoarseLungs.of(result.scan)
    ratios = outliner.settings.get("volume_interval")
    for place, drawn in enumerate(result.nodules):
        if drawn.box is None:
            continue
        mask = result.labels[drawn.box] == drawn.label
        nodule = measure_nodule(result.scan, drawn.label, drawn.box, mask, result.lungs)
        if ratios and nodule.volume_mm3:
            low_mm3, high_mm3 = volume_interval_mm3(nodule.volume_mm3, ratios)
            nodule = replace(nodule, volume_low_mm3=low_mm3, volume_high_mm3=high_mm3)
        cut_by_edge = nodule.cut_by_edge or drawn.cut_by_edge
        result.nodules[place] = replace(
            nodule, probability=drawn.probability, unsure=drawn.unsure, cut_by_edge=cut_by_edge
        )
