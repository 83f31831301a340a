"""The finder's FROC curves as a picture."""

from pathlib import Path

from ignite.engine import Engine, Events
from matplotlib.figure import Figure

from monai_lung.engines import ranks
from monai_lung.files import written_whole
from monai_lung.scoring.froc import CPM_RATES, cpm, froc


class FROCPlot:
    """Draws <split>_froc.png from what `FinderScores` leaves, with a dot at the threshold."""

    def __init__(self, output_dir: str, split: str, threshold: float) -> None:
        self.path = Path(output_dir) / f"{split}_froc.png"
        self.threshold = threshold

    def attach(self, evaluator: Engine) -> None:
        if not ranks.rank():
            evaluator.add_event_handler(Events.COMPLETED, self)

    def __call__(self, evaluator: Engine) -> None:
        curves = evaluator.state.metric_details["curves"]  # type: ignore[attr-defined]
        figure = Figure(figsize=(4.6 * max(len(curves), 1), 3.6), layout="constrained")
        if not curves:
            figure.text(0.5, 0.5, "No curve: not every nodule is labelled.", ha="center")
        for place, (kind, images) in enumerate(curves.items(), 1):
            thresholds, rates, sensitivities = froc(images)
            rates = rates.clip(CPM_RATES[0] / 4)
            chosen = (thresholds >= self.threshold).sum() - 1
            axes = figure.add_subplot(1, len(curves), place)
            axes.step([*rates, max(rates[-1], CPM_RATES[-1])], [*sensitivities, sensitivities[-1]], where="post")
            axes.plot(rates[chosen], sensitivities[chosen], "o", label=f"threshold {self.threshold:g}", clip_on=False)
            axes.set_xscale("log", base=2)
            axes.set_xticks(CPM_RATES, [f"{rate:g}" for rate in CPM_RATES])
            axes.set(xlim=(CPM_RATES[0] / 4, max(CPM_RATES[-1], rates[chosen])), ylim=(0, 1.02))
            axes.set(xlabel=f"False positives per {kind[:-1]}", ylabel="Sensitivity")
            axes.set_title(
                f"{sum(len(each.hits) for each in images)} nodules in {len(images)} {kind}: CPM {cpm(images):.2f}"
            )
            axes.grid(alpha=0.3)
            axes.legend(loc="lower right")
        with written_whole(self.path) as temporary:
            figure.savefig(temporary, dpi=110)
