"""Start a condition of your own, in ./conditions.

simstudy new my_trial
simstudy new my_study --from scale_power
"""

import argparse
import shlex

from simstudy.study.condition import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a name, or the path of a .yaml file")
    parser.add_argument("--from", dest="source", metavar="CONDITION", help="copy this condition")


def main(args: argparse.Namespace) -> None:
    source = files.find("condition", args.source) if args.source else files.TEMPLATE
    path = files.new_path(args.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source.read_bytes())
    setting = shlex.quote(f"condition={args.name}")
    print(f"Wrote {path}. Edit it, then:\n  simstudy plan {setting}\n  simstudy run {setting}")
