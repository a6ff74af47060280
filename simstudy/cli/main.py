"""The command table. A command is a module here, with `add_arguments(parser)` and `main(args)`."""

import argparse
import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from simstudy.errors import InputError, SimstudyError, unknown
from simstudy.version import __version__

COMMANDS = {
    "list": "list the conditions",
    "new": "start a condition of your own",
    "plan": "show what a run would do, and what it would cost",
    "draw": "write one drawn data set",
    "run": "run a study, or resume it",
    "status": "show how far a run has come",
    "report": "write the tables and the report of a run again",
    "merge": "join results that were computed separately",
    "replay": "show the data and the fits of one replication, or list those that failed",
    "solve": "find the sample size or the effect that reaches a power",
    "fit": "fit a model to your own data",
}
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Without `argv`, the process is the command's own."""
    if argv is None:
        _tune_process()
    warnings.formatwarning = lambda message, *_: f"note: {message}\n"
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python must not flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (SimstudyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        return INTERRUPTED


def _tune_process() -> None:
    """Most of a short command is importing libraries, and then tearing them down."""
    # Our matrices are small, and BLAS would start a thread for each core as numpy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects that are never garbage, so look through the old ones seldom.
    gc.set_threshold(10_000, 10, 1000)
    atexit.register(gc.freeze)


def _dispatch(words: list[str]) -> int:
    name = words[0] if words else "--help"
    if name in ("-h", "--help", "--version"):
        print(f"simstudy {__version__}" if name == "--version" else _overview())
        return 0
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command = import_module(f"simstudy.cli.{name}")
    parser = _Parser(
        prog=f"simstudy {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    return command.main(parser.parse_intermixed_args(words[1:])) or 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<8}{purpose}" for name, purpose in COMMANDS.items())
    return (
        "usage: simstudy COMMAND ...\n\nMonte Carlo studies of power and misspecification.\n\n"
        f"{commands}\n\nBegin with `simstudy run condition=scale_power`. Each command has --help."
    )
