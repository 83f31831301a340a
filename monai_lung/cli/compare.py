"""`monai-lung compare`."""

import argparse
from pathlib import Path

from monai_lung.cli.scans import say


def add_command(subparsers: argparse._SubParsersAction) -> None:
    summary = "train and score a list of networks or recipes in the same way, and tabulate them"
    parser = subparsers.add_parser("compare", help=summary, description=summary)
    parser.add_argument("variants", type=Path, metavar="VARIANTS.json", help="the bundle, the recipe and the rows")
    parser.add_argument("--dataset", type=Path, required=True, metavar="DIR", help="the folder with datalist.json")
    parser.add_argument("--scans", type=Path, metavar="DIR", help="a second data set, of whole scans")
    parser.add_argument("--split", choices=("test", "validation"), default="test", help="what to score (default: test)")
    parser.add_argument("--paper", action="store_true", help="use the paper's size and schedule, which need a GPU")
    add_run_options(parser)
    parser.set_defaults(run=run)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="a new folder, or an earlier run's to resume it"
    )
    tracking = parser.add_mutually_exclusive_group()
    tracking.add_argument(
        "--tracking-uri", metavar="URI", help="MLflow's store (default: MLFLOW_TRACKING_URI, else the output folder)"
    )
    tracking.add_argument("--no-mlflow", dest="mlflow", action="store_false", help="log nothing to MLflow")


def run(arguments: argparse.Namespace) -> int:
    from monai_lung.workflows.compare import compare

    options = {key: value for key, value in vars(arguments).items() if key != "run"}
    results = compare(**options, say=say)
    return int(any(result.error for result in results))
