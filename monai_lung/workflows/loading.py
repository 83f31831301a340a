"""The pipeline that a user's options name."""

from pathlib import Path

from monai_lung.errors import InputError
from monai_lung.nodules.model import Model
from monai_lung.nodules.pipeline import Pipeline
from monai_lung.scoring.records import without_foreign_figures
from monai_lung.workflows.models import FINDER, OUTLINER, kind_of_device, load_model, shipped_bundle

Bundle = Model | Path | str | None  # None is the shipped one


def load_pipeline(
    bundle: Bundle = None,
    detector: Bundle = None,
    threshold: float | None = None,
    device: str | None = None,
    search: bool = True,
) -> Pipeline:
    """Without `search` it can only outline points."""
    if not search and (detector is not None or threshold is not None):
        raise InputError("With points the finder does not run, so a detector or a threshold would have no effect.")
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(f"The threshold is a probability, above 0 and below 1, not {threshold:g}.")
    models = {"outliner": _load(bundle, OUTLINER, device)}
    if search:
        models["finder"] = _load(detector, FINDER, device)
    models = without_foreign_figures(models)
    return Pipeline(models) if threshold is None else Pipeline(models).at_threshold(threshold)


def _load(bundle: Bundle, kind: str, device: str | None) -> Model:
    if not isinstance(bundle, Model):
        return load_model(Path(bundle or shipped_bundle(kind)), kind, device)
    if device is not None and bundle.device != kind_of_device(device):
        raise InputError(f"A loaded model stays where it was loaded. Give device={device!r} to load_model instead.")
    return bundle
