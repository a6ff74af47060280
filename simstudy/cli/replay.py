"""Show the fits of one replication and write its data, or list the fits that failed.

simstudy replay results/scale_power
simstudy replay results/scale_power replication=17 subjects=25 occasions=5 scale_var=0 effect=0
simstudy replay results/trial replication=17 --data data.parquet

Without `replication`, it lists the failed fits of the cells that have the given levels.
"""

import argparse
from pathlib import Path

from simstudy.cli.settings import add_methods
from simstudy.cli.tables import write_table
from simstudy.errors import InputError

MOST_LISTED = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the output of a run")
    parser.add_argument(
        "levels", nargs="*", metavar="KEY=VALUE", help="replication=N, and a level of each factor"
    )
    parser.add_argument(
        "--data", metavar="FILE", help="write the data set, or the whole list, to .csv or .parquet"
    )
    add_methods(parser)


def main(args: argparse.Namespace) -> None:
    from simstudy.planning.replay import failures, replay
    from simstudy.study.condition.scalars import scalar
    from simstudy.study.own.registry import import_methods

    levels = {}
    for word in args.levels:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, such as replication=17, not '{word}'")
        levels[key.removeprefix("factors.")] = text if scalar(text) is None else scalar(text)
    import_methods(args.methods)
    if "replication" in levels:
        replayed = replay(args.folder, levels.pop("replication"), **levels)
        table, text = replayed.data, repr(replayed)
    else:
        table = failures(args.folder, **levels)
        counts = table.value_counts(["model", "status", "reason"]).reset_index()
        parts = (counts, table.head(MOST_LISTED))
        text = "\n\n".join(part.to_string(index=False) for part in parts)
        if len(table) > MOST_LISTED:
            text += f"\n... and {len(table) - MOST_LISTED:,} more; --data FILE writes them all."
        text = text if len(table) else "No fit failed."
    if args.data:
        write_table(table, args.data)
    print(text)
