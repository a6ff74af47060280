"""The words of one command."""

import argparse
import shlex
from typing import TYPE_CHECKING, NoReturn

from simstudy.errors import InputError

if TYPE_CHECKING:
    from simstudy.study.spec import Study


class CommandLine(argparse.ArgumentParser):
    """A command adds its arguments, parses, and only then imports what is slow to load."""

    def __init__(self, name: str, words: list[str], description: str | None) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(f"simstudy {name}", description=description, formatter_class=layout)
        self.words = words
        self.how_to_resume = f"run again:\n  {self.prog} {shlex.join(words)}"

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`")

    def parse(self) -> argparse.Namespace:
        return self.parse_intermixed_args(self.words)

    def parse_with_methods(self) -> argparse.Namespace:
        """Also run the user's `--methods`."""
        self.add_argument(
            "--methods",
            action="append",
            default=[],
            metavar="MODULE",
            help="a Python file or module that registers your own generators, fitters or measures",
        )
        args = self.parse()
        from simstudy.study.own.registry import import_methods

        import_methods(args.methods)
        return args

    def parse_study(self, *own_keys: str) -> tuple["Study", argparse.Namespace]:
        """The study that the `key=value` words describe. `args.own` has the text of `own_keys`."""
        self.add_argument(
            "settings",
            nargs="*",
            metavar="KEY=VALUE",
            help="condition=NAME or condition=FILE, then any key of it: replications=2000, seed=1, "
            "alpha=0.05, output=DIR, factors.subjects=50,100, cluster=slurm, cluster.workers=8",
        )
        args = self.parse_with_methods()
        from simstudy.study.load import load_study

        prefixes = tuple(f"{key}=" for key in own_keys)
        args.own = dict(word.split("=", 1) for word in args.settings if word.startswith(prefixes))
        return load_study(None, [w for w in args.settings if not w.startswith(prefixes)]), args
