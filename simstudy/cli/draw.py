"""Write one drawn data set: the one that a run analyses in this cell and replication.

simstudy draw condition=scale_power > data.csv
simstudy draw condition=scale_power factors.subjects=100 replication=3 output=data.parquet

Where a factor has several levels, the first is taken. `output` ends in .csv, .tsv or .parquet.
"""

import argparse
import sys

from simstudy.cli.settings import add_settings, study_from, take_settings
from simstudy.cli.tables import write_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the same as output=FILE")


def main(args: argparse.Namespace) -> None:
    own = take_settings(args, "replication", "output")
    study = study_from(args)

    from simstudy.planning.replay import replication_number
    from simstudy.study.condition.scalars import as_settings
    from simstudy.study.replicate import draw_frame

    cell, replication = study.cells[0], replication_number(own.get("replication", 0))
    if len(study.cells) > 1:
        levels = as_settings(cell.factors)
        print(f"The first of {len(study.cells):,} cells: {levels}", file=sys.stderr)
    write_table(draw_frame(cell, study.seed, replication), args.output or own.get("output"))
