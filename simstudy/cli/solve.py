"""Find the smallest size, or effect, that reaches a power. The same command again resumes.

simstudy solve condition=scale_power vary=subjects term=scale.group power=0.8
simstudy solve condition=trial vary=effect term=arm factors.subjects=60
simstudy solve condition=trial vary=subjects term=arm width=0.4
simstudy solve condition=trial vary=subjects,occasions term=arm cost="subjects * (20 + occasions)"

vary=FACTOR    the factor to solve for; a second is chosen among its levels by `cost`
term=NAME      a coefficient, or an entry of `tests`
model=NAME     by default the first that has the term
power=0.8      the target; or width=W, the mean width of the term's interval
within=LO,HI   the range to search
step=K         try only multiples of K
"""

import argparse
import json

from simstudy.cli.settings import add_settings, how_to_resume, study_from, take_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--json", action="store_true", help="print a list with each answer")
    parser.add_argument("--quiet", action="store_true", help="print only the answers")


def main(args: argparse.Namespace) -> None:
    resume = how_to_resume("solve", args)
    keys = take_settings(args, "vary", "term", "model", "power", "width", "cost", "within", "step")
    study = study_from(args)

    from simstudy.planning.answers import describe_answers
    from simstudy.planning.question import parse_question
    from simstudy.planning.solve import find_answers

    question = parse_question(keys, study)
    answers = find_answers(study, question, args.quiet, resume)
    print(
        json.dumps(answers, indent=1) if args.json else describe_answers(study, question, answers)
    )
