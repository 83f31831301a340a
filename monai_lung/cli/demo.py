"""`monai-lung demo`."""

import argparse
from pathlib import Path

from monai_lung.cli.scans import say


def add_command(subparsers: argparse._SubParsersAction) -> None:
    summary = "make a synthetic chest CT, train on it briefly, and outline its nodules"
    parser = subparsers.add_parser("demo", help=summary, description=summary)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from monai_lung.workflows.demo import run_demo

    run_demo(arguments.output, say=say)
    return 0
