"""FROC curves as a picture."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from monai_lung.scoring.froc import CPM_RATES, Scored, cpm, froc


def froc_png(curves: Mapping[str, Sequence[Scored]], threshold: float) -> bytes:
    """One plot for each kind of image, with a dot at the threshold."""
    figure = Figure(figsize=(4.6 * max(len(curves), 1), 3.6), layout="constrained")
    if not curves:
        figure.text(0.5, 0.5, "No curve: not every nodule is labelled.", ha="center")
    for place, (kind, images) in enumerate(curves.items(), 1):
        thresholds, rates, sensitivities = froc(images)
        chosen = (thresholds >= threshold).sum() - 1
        axes = figure.add_subplot(1, len(curves), place)
        axes.step(rates, sensitivities, where="post", clip_on=False)
        axes.plot(rates[chosen], sensitivities[chosen], "o", label=f"threshold {threshold:g}", clip_on=False)
        axes.set(xlim=(0, max(1.05 * rates[-1], CPM_RATES[0])), ylim=(0, 1.02))
        axes.set(xlabel=f"False positives per {kind[:-1]}", ylabel="Sensitivity")
        nodules = sum(len(each.hits) for each in images)
        axes.set_title(f"{kind.capitalize()}: {len(images)} · Nodules: {nodules} · CPM: {cpm(images):.2f}")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
