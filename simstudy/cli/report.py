"""Write the summary, the tables and the report from what a folder holds, finished or not."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.cli.settings import add_methods

if TYPE_CHECKING:
    from simstudy.store.reader import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the output of a run")
    parser.add_argument(
        "--figures",
        metavar="FORMATS",
        type=_formats,
        help="also save each plot in DIR/figures, as svg, pdf or png, or several: svg,pdf",
    )
    parser.add_argument("--term", help="the term that those figures show")
    add_methods(parser)


def _formats(text: str) -> list[str]:
    formats = text.lower().replace(",", " ").split()
    if not set(formats) <= {"svg", "pdf", "png"}:
        raise argparse.ArgumentTypeError(f"expected svg, pdf or png, not '{text}'")
    return formats


def main(args: argparse.Namespace) -> None:
    from simstudy.report.write import Report
    from simstudy.store.reader import open_store
    from simstudy.study.own.registry import import_methods

    import_methods(args.methods)
    store = report(open_store(args.folder))
    if args.figures:
        print(*Report(store).write_figures(args.figures, args.term), sep="\n")


def report(store: "Store") -> "Store":
    from simstudy.run.finish import finish, settle

    store, messages = settle(store)
    for message in messages:
        print(message, file=sys.stderr)
    print(finish(store, again=True))
    return store
