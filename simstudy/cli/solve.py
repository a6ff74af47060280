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
from typing import Any

from simstudy.cli.settings import add_settings, how_to_resume, study_from, take_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--json", action="store_true", help="print a list with each answer")
    parser.add_argument("--quiet", action="store_true", help="print only the answers")


def main(args: argparse.Namespace) -> None:
    from simstudy.planning.question import KEYS, parse_question
    from simstudy.planning.solve import find_answers
    from simstudy.study.condition.values import scalar

    resume = how_to_resume("solve", args)
    keys: dict[str, Any] = take_settings(args, *KEYS)
    keys |= {key: scalar(keys[key]) for key in ("power", "width", "step") if key in keys}
    if "within" in keys:
        keys["within"] = [scalar(end.strip()) for end in keys["within"].strip("[]").split(",")]
    study = study_from(args)
    question = parse_question(keys, study)
    answers = find_answers(study, question, args.quiet, resume)
    if args.json:
        print(json.dumps(answers, indent=1))
    else:
        from simstudy.planning.answers import describe_answers

        print(describe_answers(study, question, answers))
