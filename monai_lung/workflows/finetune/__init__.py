"""Tune an outliner on a user's labels, and measure by cross-validation whether that helped."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from monai_lung.bundle_folder import BundleFolder, read_json, write_json
from monai_lung.data.datalist import Datalist, Item
from monai_lung.engines.weights import load_tensors
from monai_lung.errors import InputError
from monai_lung.model_kinds import OUTLINER
from monai_lung.scoring.comparison import read_nodule_rows
from monai_lung.scoring.records import seen_patients
from monai_lung.workflows.compare.jobs import claim_folder, run_logged, shared_tracking
from monai_lung.workflows.finetune.folds import Splits, deal_patients
from monai_lung.workflows.finetune.report import describe, paired_figures, write_nodule_table
from monai_lung.workflows.models import load_model, shipped_bundle

FEWEST_PATIENTS = 5
VALIDATIONS = 6


def finetune(
    dataset: Path,
    output: Path,
    *,
    bundle: Path | None = None,
    folds: int = 5,
    steps: int = 150,
    learning_rate: float = 3e-4,
    seed: int = 0,
    tracking_uri: str | None = None,
    mlflow: bool = True,
    say: Callable[[str], None] = print,
) -> dict[str, Any]:
    """Write the tuned bundle/, nodules.csv and summary.json, and return the summary. `bundle` is the one to tune."""
    if folds < 2 or steps < 1 or seed < 0 or not 0 < learning_rate < math.inf:
        raise InputError("--folds must be at least 2, --steps at least 1, --seed at least 0, --learning-rate above 0.")
    start = BundleFolder(bundle or shipped_bundle(OUTLINER))
    load_model(start.root, OUTLINER)  # refuses another kind of model, and a bundle without weights
    say(f"Checking {dataset}")
    items, fingerprint = _items_by_patient(dataset)
    seen, chose = seen_patients(start, items)
    unseen = sorted(items.keys() - seen)
    if len(unseen) < FEWEST_PATIENTS:
        raise InputError(
            f"Cross-validation needs {FEWEST_PATIENTS} or more patients with nodules whom the weights were not trained "
            f'on. The "training" and "validation" splits of {dataset} have {len(unseen)}'
            + (f", besides {len(seen)} whom they were trained on." if seen else ".")
        )
    weights = start.identity()
    settings = {"folds": folds, "steps": steps, "learning_rate": learning_rate, "seed": seed}
    claim_folder(output / "finetune.json", {"data": fingerprint, "starting_weights": weights, **settings})

    epochs = min(VALIDATIONS, steps)
    schedule = {"epochs": epochs, "steps_per_epoch": math.ceil(steps / epochs), "val_interval": 1, "patience": epochs}
    recipe = {**schedule, "learning_rate": learning_rate, "seed": seed, "start_from": start.root}
    jobs = _Jobs(
        output, items, start.root, recipe, shared_tracking(output, tracking_uri, "monai_lung finetune", mlflow)
    )
    dealt, final = deal_patients(unseen, seen, folds, seed)

    say(f"Scoring the untuned weights on {len(unseen)} patients. The log is {jobs.log}")
    untuned = read_nodule_rows([jobs.score("untuned", {"test": unseen}, start.root)])
    tables, best_steps = [], []
    for place, splits in enumerate(dealt, 1):
        say(f"Fold {place}/{len(dealt)}: {_roles(splits)}, {len(splits['test'])} scored")
        name = f"fold-{place}"
        best_steps.append(jobs.tune(name, splits, output / "work" / name / "bundle"))
        tables.append(jobs.score(name, splits, output / "work" / name / "bundle"))
    say(f"The final bundle: {_roles(final)}")
    final_best_step = jobs.tune("final", final, output / "bundle")

    tuned = read_nodule_rows(tables)
    summary = {
        "format_version": 1,
        "figures": paired_figures(untuned, tuned),
        "best_step_of_folds": best_steps,
        "best_step_of_final": final_best_step,
        "patients_trained_on": len(seen) if "trained_on" in start.read_record() else None,
        "patients_chosen_on": len(chose - seen),
    }
    write_nodule_table(output / "nodules.csv", untuned, tuned)
    write_json(output / "summary.json", summary)
    say(f"\n{describe(summary)}\n\nUse the tuned weights with: monai-lung segment ... --bundle {output / 'bundle'}")
    return summary


def _items_by_patient(dataset: Path) -> tuple[dict[str, list[Item]], str]:
    """The items with nodules of "training" and "validation", either of which may be empty, and their fingerprint."""
    listed = read_json(dataset / "datalist.json")
    splits = [split for split in ("training", "validation") if listed.get(split)] or ["training"]
    datalist = Datalist(dataset.resolve(), splits)
    items = defaultdict(list)
    for split in splits:
        for item in datalist.with_nodules(split):
            items[item["patient"]].append(item)
    return items, datalist.fingerprint


def _roles(splits: Splits) -> str:
    return f"{len(splits['training'])} patients to tune on, {len(splits['validation'])} to choose the weights"


class _Jobs:
    """The bundle's training and evaluation, each on a datalist of its own under work/. Finished ones are skipped."""

    def __init__(
        self, output: Path, items: dict[str, list[Item]], start: Path, recipe: dict[str, Any], tracking: dict[str, Any]
    ) -> None:
        self.work, self.log = output / "work", output / "log.txt"
        self.items, self.start, self.recipe, self.tracking = items, start, recipe, tracking

    def tune(self, name: str, splits: Splits, tuned: Path) -> int:
        """The step of the best weights, which is 0 for the untuned ones."""
        checkpoint = BundleFolder(tuned).checkpoint
        if not (checkpoint.exists() and load_tensors(checkpoint)["progress"]["finished"]):
            options = {"dataset_dir": self._dataset(name, splits), "output_dir": tuned, "run_name": name}
            run_logged(self.log, self.start, ["train"], **options, **self.recipe, **self.tracking)
        return load_tensors(checkpoint)["progress"]["best_epoch"] * self.recipe["steps_per_epoch"]

    def score(self, name: str, splits: Splits, bundle: Path) -> Path:
        """The table of the nodules in "test"."""
        folder = self.work / name
        if not (folder / "test_summary.json").exists():
            options = {"dataset_dir": self._dataset(name, splits), "output_dir": folder, "run_name": f"{name} scored"}
            run_logged(self.log, bundle, ["train", "evaluate"], **options, record_figures=False, **self.tracking)
        return folder / "test_nodules.csv"

    def _dataset(self, name: str, splits: Splits) -> Path:
        datalist = {
            split: [item for each in patients for item in self.items[each]] for split, patients in splits.items()
        }
        write_json(self.work / name / "datalist.json", datalist)
        return self.work / name
