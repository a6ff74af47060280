"""Write one drawn data set: the one that a run analyses in this cell and replication.

simstudy draw condition=scale_power > data.csv
simstudy draw condition=scale_power factors.subjects=100 replication=3 output=data.parquet

Where a factor has several levels, the first is taken. `output` ends in .csv, .tsv or .parquet.
"""

import argparse
import sys

from simstudy.cli.settings import add_settings, study_from, take_settings
from simstudy.cli.tables import write_table
from simstudy.errors import located


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the same as output=FILE")


def main(args: argparse.Namespace) -> None:
    from simstudy.study.condition.factors import as_text
    from simstudy.study.condition.values import scalar
    from simstudy.study.load import MAX_REPLICATIONS, whole_between
    from simstudy.study.replicate import draw_frame

    own = take_settings(args, "replication", "output")
    with located("replication"):
        replication = whole_between(0, MAX_REPLICATIONS)(scalar(own.get("replication", "0")))
    study = study_from(args)
    cell = study.cells[0]
    if len(study.cells) > 1:
        levels = ", ".join(f"{name}={as_text(level)}" for name, level in cell.factors.items())
        print(f"The first of {len(study.cells):,} cells: {levels}", file=sys.stderr)
    write_table(draw_frame(cell, study.seed, replication), args.output or own.get("output"))
