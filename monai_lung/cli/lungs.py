"""`monai-lung lungs`."""

import argparse
from pathlib import Path

from monai_lung.cli.scans import SCAN_HELP, Reporter, add_scan_options, add_workers_option, share_of_this_process
from monai_lung.memory import tune_memory


def add_command(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "lungs",
        help="mask the right and left lung",
        description="Write DIR/<id>/lungs.nii.gz for each scan: 1 is the right lung and 2 the left.",
    )
    parser.add_argument("scans", nargs="+", type=Path, metavar="SCAN", help=f"{SCAN_HELP}, or a folder of scans")
    add_scan_options(parser)
    add_workers_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    tune_memory()
    from monai_lung.workflows.lungs import mask_lungs

    share = share_of_this_process()
    reporter = Reporter("right lung {right_ml} ml, left lung {left_ml} ml".format_map, share)
    outcomes = mask_lungs(
        arguments.scans,
        arguments.output,
        series=arguments.series,
        share=share,
        workers=arguments.workers,
        progress=reporter.progress,
        notify=reporter.notes.append,
    )
    return reporter.finish(outcomes, arguments.output / "lungs.csv")
