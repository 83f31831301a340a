"""The finder's FROC curves as a picture."""

from pathlib import Path

from ignite.engine import Engine, Events

from monai_lung.engines import ranks
from monai_lung.files import written_whole
from monai_lung.reports.froc import froc_png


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
        with written_whole(self.path) as temporary:
            temporary.write_bytes(froc_png(curves, self.threshold))
