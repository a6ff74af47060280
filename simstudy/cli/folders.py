"""The commands that take a results folder. Each docstring is that command's help."""

import argparse
import shlex
from pathlib import Path

from simstudy.cli.line import CommandLine
from simstudy.cli.tables import write_table
from simstudy.errors import InputError
from simstudy.store.layout import KEPT_MANIFEST

MOST_LISTED = 50


def status(line: CommandLine) -> None:
    """Show how far the results in a folder have come. It may be used while a run is going."""
    line.add_argument("folder", metavar="DIR", help="the output of a run")
    args = line.parse()
    from simstudy.results.status import describe
    from simstudy.store.reader import open_store

    print(describe(open_store(args.folder)))


def report(line: CommandLine) -> None:
    """Write the summary, the tables and the report from what a folder holds, finished or not."""
    line.add_argument("folder", type=Path, metavar="DIR", help="the output of a run")
    meaning = "also save each plot in DIR/figures, as svg, pdf or png, or several: svg,pdf"
    line.add_argument("--figures", metavar="FORMATS", type=_formats, help=meaning)
    line.add_argument("--term", help="the term that those figures show")
    args = line.parse_with_methods()
    from simstudy.report.write import write_figures
    from simstudy.results.outputs import write_report
    from simstudy.store.reader import open_store

    if args.folder.match(KEPT_MANIFEST.format("*")):
        mend = shlex.join(["simstudy", "merge", str(args.folder), "--output", "DIR"])
        raise InputError(f"the report of an earlier study needs a folder of its own: {mend}")
    store = write_report(open_store(args.folder))
    if args.figures:
        print(*write_figures(store, args.figures, args.term), sep="\n")


def _formats(text: str) -> list[str]:
    formats = text.lower().replace(",", " ").split()
    if not set(formats) <= {"svg", "pdf", "png"}:
        raise argparse.ArgumentTypeError(f"expected svg, pdf or png, not '{text}'")
    return formats


def merge(line: CommandLine) -> None:
    """Join folders that hold parts of one study, and write their report.

    The parts may be shards, or runs of other factor levels or numbers of replications.

    simstudy merge results/laptop results/server --output results/all
    """
    line.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="left as they are")
    line.add_argument("-o", "--output", required=True, metavar="DIR", help="new, or one more part")
    args = line.parse()
    from simstudy.results.merge import merge
    from simstudy.results.outputs import write_report

    write_report(merge(args.folders, Path(args.output).expanduser()))


def replay(line: CommandLine) -> None:
    """Show the fits of one replication and write its data, or list the fits that failed.

    simstudy replay results/scale_power
    simstudy replay results/scale_power replication=17 subjects=25 occasions=5 scale_var=0 effect=0
    simstudy replay results/trial replication=17 --data data.parquet

    Without `replication`, it lists the failed fits of the cells that have the given levels.
    """
    add = line.add_argument
    add("folder", metavar="DIR", help="the output of a run")
    add("levels", nargs="*", metavar="KEY=VALUE", help="replication=N, and a level of each factor")
    add("--data", metavar="FILE", help="write the data set, or the whole list, to .csv or .parquet")
    args, levels = line.parse_with_methods(), {}
    from simstudy.planning.replay import failures, replay
    from simstudy.study.condition.scalars import scalar

    for word in args.levels:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, such as replication=17, not '{word}'")
        levels[key.removeprefix("factors.")] = text if scalar(text) is None else scalar(text)
    if "replication" in levels:
        replayed = replay(args.folder, levels.pop("replication"), **levels)
        table, text = replayed.data, repr(replayed)
    else:
        table = failures(args.folder, **levels)
        counts = table.value_counts(["model", "status", "reason"]).reset_index()
        text = "\n\n".join(part.to_string(index=False) for part in (counts, table[:MOST_LISTED]))
        if len(table) > MOST_LISTED:
            text += f"\n... and {len(table) - MOST_LISTED:,} more; --data FILE writes them all."
        text = text if len(table) else "No fit failed."
    if args.data:
        write_table(table, args.data)
    print(text)
