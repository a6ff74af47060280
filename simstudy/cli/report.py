"""Write the summary, the tables and the report from what a folder holds, finished or not."""

import argparse
import shlex
from pathlib import Path

from simstudy.cli.settings import add_methods
from simstudy.errors import InputError
from simstudy.store.layout import KEPT_MANIFEST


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
    from simstudy.results.outputs import report
    from simstudy.store.reader import open_store
    from simstudy.study.own.registry import import_methods

    if args.folder.match(KEPT_MANIFEST.format("*")):
        raise InputError(
            "the report of an earlier study needs a folder of its own: "
            + shlex.join(["simstudy", "merge", str(args.folder), "--output", "DIR"])
        )
    import_methods(args.methods)
    store = report(open_store(args.folder))
    if args.figures:
        print(*Report(store).write_figures(args.figures, args.term), sep="\n")
