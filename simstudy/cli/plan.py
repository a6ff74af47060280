"""Check a condition, and show its cells, truths, time, disk and Monte Carlo error.

simstudy plan condition=scale_power replications=5000

It also draws one data set of the first cell, as a picture in the output folder.
"""

import argparse
from pathlib import Path

from simstudy.cli.settings import add_settings, study_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--picture", metavar="FILE", help="where it goes: .png, .svg or .pdf")


def main(args: argparse.Namespace) -> None:
    study = study_from(args)

    from simstudy.planning.plan import plan_study

    plan = plan_study(study)
    print(plan, flush=True)
    if plan.figure:
        path = Path(args.picture or study.output / "plan.png").expanduser()
        plan.figure.save(path)
        print(f"One drawn data set: {path}")
