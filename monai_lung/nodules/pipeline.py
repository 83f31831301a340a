"""The stages from a scan to its measured nodules. Only this module joins them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from monai_lung.ct.grid import Point
from monai_lung.ct.scan import Scan
from monai_lung.nodules.find import find
from monai_lung.nodules.measure import measure
from monai_lung.nodules.model import Model
from monai_lung.nodules.nodule import Candidate
from monai_lung.nodules.outline import outline
from monai_lung.nodules.result import Result

# The role of the model that a stage uses, and the function with which it adds to the result.
Stage = tuple[str, Callable[[Result, Model], None]]

SEARCH: tuple[Stage, ...] = (("finder", find),)
FROM_POINTS: tuple[Stage, ...] = (("outliner", outline), ("outliner", measure))


@dataclass(frozen=True)
class Pipeline:
    """The stages, with a model for each role. A stage that has no model is left out."""

    models: Mapping[str, Model]

    @property
    def threshold(self) -> float:
        """The lowest probability of a found nodule."""
        return self.models["finder"].settings["threshold"]

    def at_threshold(self, threshold: float) -> "Pipeline":
        if threshold == self.threshold:
            return self
        finder = self.models["finder"]  # its figures were measured at its own threshold
        finder = replace(finder, settings=finder.settings | {"threshold": threshold}, figures=[])
        return Pipeline({**self.models, "finder": finder})

    def __call__(self, scan: Scan, points_mm: Sequence[Point] | None = None) -> Result:
        """The nodules at the points or, with none given, those that a search finds."""
        result = Result.empty(scan)
        result.candidates = [Candidate(point_mm) for point_mm in points_mm or ()]
        for role, stage in (*SEARCH, *FROM_POINTS) if points_mm is None else FROM_POINTS:
            if model := self.models.get(role):
                result.models[role] = model.description
                stage(result, model)
        return result
