"""Join folders that hold parts of one study, and write their report.

The parts may be shards, or runs of other factor levels or numbers of replications.

simstudy merge results/laptop results/server --output results/all
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="left as they are")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="new, or one more part"
    )


def main(args: argparse.Namespace) -> None:
    from simstudy.results.merge import merge
    from simstudy.results.outputs import report

    report(merge(args.folders, args.output.expanduser()))
