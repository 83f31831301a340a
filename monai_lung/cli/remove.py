"""`monai-lung remove`."""

import argparse
from pathlib import Path

from monai_lung.cli.scans import say


def add_command(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "remove",
        help="remove a point, outline or decision of yours from the results",
        description="Remove findings that came from your points or masks. "
        "A finding of the search goes back to what the network drew, with no decision.",
    )
    parser.add_argument("results", type=Path, metavar="DIR", help="the output folder of `segment` or `measure`")
    parser.add_argument("scan", metavar="ID", help="the scan's id: its seriesuid in the tables")
    parser.add_argument("labels", nargs="+", type=int, metavar="LABEL", help="a finding's label")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from monai_lung.results import Results

    with Results(arguments.results, say).edit(arguments.scan) as findings:
        before = set(findings.by_label)
        findings.remove(*arguments.labels)
    for label in sorted({*arguments.labels, *(before - findings.by_label.keys())}):
        say(f"Finding {label} {'is as the network drew it again' if label in findings.by_label else 'was removed'}.")
    say(f"Results: {arguments.results / 'nodules.csv'}")
