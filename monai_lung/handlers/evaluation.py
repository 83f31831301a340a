"""Guarding an evaluation, and writing down its results."""

import logging
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from monai_lung.bundle_folder import BundleFolder, model_identity, write_json
from monai_lung.data.datalist import Datalist
from monai_lung.data.splits import patient_hash
from monai_lung.engines import ranks
from monai_lung.engines.config import model_definition, running_config
from monai_lung.errors import InputError
from monai_lung.files import sha256_of
from monai_lung.handlers.tracking import log_evaluation
from monai_lung.reports.table import write_table

logger = logging.getLogger(__name__)


class EvaluationReport:
    """Refuses patients that the weights were trained on, and writes <split>_nodules.csv and <split>_summary.json.

    The key metric leaves three things in `state.metric_details`: "rows" for the table, "summary" (`estimate`s by
    name), and "headlines" (the wording, by name, of those that reports on scans quote). Headlines are stored with the
    weights if the split is a clean "test" and `record_figures` is true, which by default it is for a training run's
    folder only: scoring your data never changes a shipped bundle.
    """

    def __init__(
        self,
        bundle_root: str,
        output_dir: str,
        datalist: Datalist,
        split: str,
        experiment_name: str,
        allow_trained_patients: bool = False,
        record_figures: bool | None = None,
        mlflow: bool = True,
        tracking_uri: str | None = None,
        run_name: str | None = None,
    ) -> None:
        ranks.refuse_unjoined_ranks("multi_gpu_evaluate")
        self.bundle = BundleFolder(Path(bundle_root))
        self.output_dir = Path(output_dir)
        self.split = split
        self.model = model_identity(sha256_of(self.bundle.existing_weights()), model_definition(running_config()))
        self.tracking = (
            (tracking_uri, str(experiment_name), str(run_name or f"evaluation on {split}")) if mlflow else None
        )

        record, patients = self.bundle.read_record(), datalist.patient_hashes(split)
        trained_on = patients.intersection(record.get("trained_on", []))
        if trained_on and not allow_trained_patients:
            example = next(item["image"] for item in datalist[split] if patient_hash(item["patient"]) in trained_on)
            raise InputError(
                f'These weights were trained on {len(trained_on)} of the {len(patients)} patients in "{split}", '
                f"such as that of {example}. To score them regardless, add --allow_trained_patients."
            )
        if "trained_on" not in record:
            logger.warning(f"{self.bundle.record} is missing, so patients seen in training cannot be recognised.")
        chosen_on = patients.intersection(record.get("chosen_on", []))
        self.seen = {"patients_trained_on": len(trained_on), "patients_chosen_on": len(chosen_on)}

        as_shipped = self.model == model_identity(self.model["weights_sha256"], self.bundle.config("inference"))
        quotable = split == "test" and as_shipped and not (trained_on or chosen_on)
        if record_figures and not quotable:
            raise InputError("--record_figures needs unseen patients, the test split and the bundle's own settings.")
        self.record_figures = quotable and (
            self.bundle.checkpoint.exists() if record_figures is None else record_figures
        )
        ranks.on_first_rank(lambda: self.output_dir.mkdir(parents=True, exist_ok=True))

    def attach(self, evaluator: Engine) -> None:
        if not ranks.rank():
            evaluator.add_event_handler(Events.COMPLETED, self)

    def __call__(self, evaluator: Engine) -> None:
        details = evaluator.state.metric_details  # type: ignore[attr-defined]
        rows, summary = details["rows"], details["summary"]
        table, path = (self.output_dir / f"{self.split}_{name}" for name in ("nodules.csv", "summary.json"))
        columns = list(dict.fromkeys(key for row in rows for key in row))
        write_table(table, columns, ({key: _rounded(value) for key, value in row.items()} for row in rows))
        write_json(
            path, {"format_version": 1, "split": self.split, "model": self.model, **self.seen, "figures": summary}
        )
        logger.info("\n".join([f'Scores on "{self.split}", with 95% intervals over patients:', *_lines(summary)]))
        if any(self.seen.values()):
            logger.warning("Some of these patients trained or chose the weights, so the scores flatter them.")
        logger.info(f"Wrote {table} and {path}")
        if self.record_figures:
            figures = [_quoted(words, summary[name]) for name, words in details["headlines"].items() if name in summary]
            self.bundle.write_record(
                self.bundle.read_record() | {"evaluation": {"model": self.model, "figures": figures}}
            )
            logger.info(f"Reports made with these weights will quote the scores, from {self.bundle.record}")
        if self.tracking:
            log_evaluation(path, *self.tracking)


def _rounded(value: Any) -> Any:
    return round(value, 6) if isinstance(value, float) else value


def _quoted(name: str, figure: dict[str, Any]) -> dict[str, Any]:
    sample = f"{figure['count']} {figure.get('unit', 'nodules')} of {figure['patients']} test patients"
    return {"name": name, "value": figure["value"], "interval": figure["interval"], "sample": sample}


def _lines(summary: dict[str, dict[str, Any]]) -> list[str]:
    width = max(map(len, summary))
    lines = []
    for name, figure in summary.items():
        interval = "({:.3f} to {:.3f})".format(*figure["interval"]) if figure["interval"] else ""
        lines.append(f"  {name:{width}} {figure['value']:10.3f}  {interval:26} n={figure['count']}")
    return lines
