"""The commands that take a condition. Each docstring is that command's help."""

import json
import shlex
import sys
from itertools import groupby
from pathlib import Path

from simstudy.cli.line import CommandLine
from simstudy.cli.tables import write_table
from simstudy.errors import InputError
from simstudy.study.condition import files


def list_all(line: CommandLine) -> None:
    """List the conditions: your own in ./conditions, then the built-in ones."""
    line.parse()
    from simstudy.study.condition.yaml_text import read_file

    conditions = files.options("condition")
    width = max(map(len, conditions))
    for folder, names in groupby(conditions, key=lambda name: conditions[name].parent):
        print("Built in:" if folder.resolve() == files.BUILT_IN["condition"] else f"In {folder}:")
        for name in names:
            try:
                description = str(read_file(conditions[name]).get("description") or "")
            except InputError as error:
                description = f"(cannot be read: {error.message})"
            print(f"  {name:<{width}}  {' '.join(description.split())}".rstrip())
        print()
    print(f"Clusters: {', '.join(files.options('cluster'))}")


def new(line: CommandLine) -> None:
    """Start a condition of your own, in ./conditions.

    simstudy new my_trial
    simstudy new my_study --from scale_power
    """
    line.add_argument("name", metavar="NAME", help="a name, or the path of a .yaml file")
    line.add_argument("--from", dest="source", metavar="CONDITION", help="copy this condition")
    args = line.parse()
    source = files.find("condition", args.source) if args.source else files.TEMPLATE
    path = files.new_path(args.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source.read_bytes())
    setting = shlex.quote(f"condition={args.name}")
    print(f"Wrote {path}. Edit it, then:\n  simstudy plan {setting}\n  simstudy run {setting}")


def plan(line: CommandLine) -> None:
    """Check a condition, and show its cells, truths, time, disk and Monte Carlo error.

    simstudy plan condition=scale_power replications=5000

    It also draws one data set of the first cell, as a picture in the output folder.
    """
    line.add_argument("--picture", metavar="FILE", help="where it goes: .png, .svg or .pdf")
    study, args = line.parse_study()
    from simstudy.planning.plan import plan_study

    print(planned := plan_study(study), flush=True)
    if planned.figure:
        planned.figure.save(path := Path(args.picture or study.output / "plan.png").expanduser())
        print(f"One drawn data set: {path}")


def draw(line: CommandLine) -> None:
    """Write one drawn data set: the one that a run analyses in this cell and replication.

    simstudy draw condition=scale_power > data.csv
    simstudy draw condition=scale_power factors.subjects=100 replication=3 output=data.parquet

    Where a factor has several levels, the first is taken. `output` ends in .csv, .tsv or .parquet.
    """
    line.add_argument("-o", "--output", metavar="FILE", help="the same as output=FILE")
    study, args = line.parse_study("replication", "output")
    from simstudy.planning.replay import replication_number
    from simstudy.study.condition.scalars import as_settings
    from simstudy.study.replicate import draw_frame

    cell, replication = study.cells[0], replication_number(args.own.get("replication", 0))
    if (count := len(study.cells)) > 1:
        print(f"The first of {count:,} cells: {as_settings(cell.factors)}", file=sys.stderr)
    write_table(draw_frame(cell, study.seed, replication), args.output or args.own.get("output"))


def run(line: CommandLine) -> None:
    """Run a study. The same command again does only what is missing.

    simstudy run condition=scale_power
    simstudy run condition=my_study.yaml replications=5000 factors.subjects=50,100
    simstudy run condition=scale_power precision=0.01
    simstudy run condition=scale_power cluster=slurm cluster.workers=64 cluster.walltime=2h
    """
    line.add_argument("--quiet", action="store_true", help="print only the closing table")
    study, args = line.parse_study()
    from simstudy.run.api import run_study

    _, closing = run_study(study, args.quiet, line.how_to_resume)
    print(closing)


def solve(line: CommandLine) -> None:
    """Find the smallest size, or effect, that reaches a power. The same command again resumes.

    simstudy solve condition=scale_power vary=subjects term=scale.group power=0.8
    simstudy solve condition=trial vary=effect term=arm factors.subjects=60
    simstudy solve condition=trial vary=subjects term=arm width=0.4
    simstudy solve condition=trial vary=subjects,visits term=arm cost="subjects * (20 + visits)"

    vary=FACTOR    the factor to solve for; a second is chosen among its levels by `cost`
    term=NAME      a coefficient, or an entry of `tests`
    model=NAME     by default the first that has the term
    power=0.8      the target; or width=W, the mean width of the term's interval
    within=LO,HI   the range to search
    step=K         try only multiples of K
    """
    line.add_argument("--json", action="store_true", help="print a list with each answer")
    line.add_argument("--quiet", action="store_true", help="print only the answers")
    keys = ("vary", "term", "model", "power", "width", "cost", "within", "step")
    study, args = line.parse_study(*keys)
    from simstudy.planning.solve.answers import describe
    from simstudy.planning.solve.question import parse_question
    from simstudy.planning.solve.solver import find_answers

    question = parse_question(args.own, study)
    answers = find_answers(study, question, args.quiet, line.how_to_resume)
    print(json.dumps(answers, indent=1) if args.json else describe(study, question, answers))
