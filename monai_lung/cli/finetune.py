"""`monai-lung finetune`."""

import argparse
from pathlib import Path

from monai_lung.cli.compare import add_run_options
from monai_lung.cli.scans import say


def add_command(subparsers: argparse._SubParsersAction) -> None:
    summary = "tune the outliner and the check on your labels or your review, and measure whether that helped"
    parser = subparsers.add_parser("finetune", help=summary, description=summary, argument_default=argparse.SUPPRESS)
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="the folder with datalist.json")
    parser.add_argument("--bundle", type=Path, metavar="DIR", help="the outliner to tune (default: the shipped one)")
    parser.add_argument("--check", type=Path, metavar="DIR", help="the check to tune (default: the shipped one)")
    parser.add_argument("--detector", type=Path, metavar="DIR", help="the finder before it (default: the shipped one)")
    parser.add_argument("--folds", type=int, metavar="N", help="folds of the cross-validation (default: 5)")
    parser.add_argument("--steps", type=int, metavar="N", help="training steps in each fold (default: 150)")
    parser.add_argument("--learning-rate", type=float, metavar="RATE", help="the highest rate (default: 0.0003)")
    parser.add_argument("--seed", type=int, metavar="N", help="decides the folds and the batches (default: 0)")
    add_run_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from monai_lung.workflows.finetune import finetune

    options = {key: value for key, value in vars(arguments).items() if key != "run"}
    finetune(**options, say=say)
    return 0
