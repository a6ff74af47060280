"""The `key=value` words by which commands name a condition and change it."""

import argparse
import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simstudy.study.spec import Study


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="KEY=VALUE",
        help="condition=NAME or condition=FILE, then any key of it: replications=2000, seed=1, "
        "alpha=0.05, output=DIR, factors.subjects=50,100, cluster=slurm, cluster.workers=8",
    )
    add_methods(parser)


def add_methods(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--methods",
        action="append",
        default=[],
        metavar="MODULE",
        help="a Python file or module that registers your own generators, fitters or measures",
    )


def take_settings(args: argparse.Namespace, *keys: str) -> dict[str, str]:
    """Remove the command's own keys from its settings, and return their text."""
    pairs = [word.partition("=") for word in args.settings]
    args.settings = ["".join(pair) for pair in pairs if not (pair[1] and pair[0] in keys)]
    return {key: text for key, equals, text in pairs if equals and key in keys}


def how_to_resume(command: str, args: argparse.Namespace) -> str:
    methods = [f"--methods={module}" for module in args.methods]
    return f"run again:\n  {shlex.join(['simstudy', command, *args.settings, *methods])}"


def study_from(args: argparse.Namespace) -> "Study":
    """The study that the words of `add_settings` describe."""
    from simstudy.study.load import load_study
    from simstudy.study.own.registry import import_methods

    import_methods(args.methods)
    return load_study(None, args.settings)
