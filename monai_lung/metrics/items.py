"""What the metrics share: they score one whole item at a time, on any number of processes."""

from abc import abstractmethod
from typing import Any

from ignite.engine import Engine
from ignite.metrics import Metric

from monai_lung.engines.ranks import of_all_items


class ItemMetric(Metric):
    """`compute` finds each item's `score` in `scores`."""

    @abstractmethod
    def score(self, prediction: Any, item: dict[str, Any]) -> Any: ...

    def details(self) -> dict[str, Any]:
        """What `EvaluationReport` writes."""
        return {}

    def reset(self) -> None:
        self.scores: list[Any] = []

    def iteration_completed(self, engine: Engine) -> None:
        self.update((engine.state.output["pred"], engine.state.batch))  # type: ignore[index,call-overload]

    def update(self, output: Any) -> None:
        self.scores.append(self.score(*output))

    def completed(self, engine: Engine, name: str) -> None:
        self.scores = of_all_items(self.scores, engine)
        super().completed(engine, name)
        engine.state.metric_details.update(self.details())  # type: ignore[attr-defined]
