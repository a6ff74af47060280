"""Show how far the results in a folder have come. It may be used while a run is going."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the output of a run")


def main(args: argparse.Namespace) -> None:
    from simstudy.results.status import describe
    from simstudy.store.reader import open_store

    print(describe(open_store(args.folder)))
