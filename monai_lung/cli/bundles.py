"""`monai-lung bundles`."""

import argparse
from pathlib import Path


def add_command(subparsers: argparse._SubParsersAction) -> None:
    summary = "copy the shipped bundles, with their configs and weights, to train with"
    parser = subparsers.add_parser("bundles", help=summary, description=summary)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="gets a folder for each")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from monai_lung.workflows.share.shipped import copy_bundles

    print(*copy_bundles(arguments.output), sep="\n")
    print("To train, run inside one of them:")
    print("  python -m monai.bundle run training --config_file configs/train.json --dataset_dir D --output_dir O")
    return 0
