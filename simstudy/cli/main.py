"""The table of commands. A command is a function of a `CommandLine`."""

import atexit
import gc
import inspect
import os
import sys
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name

from simstudy.cli.line import CommandLine
from simstudy.errors import SimstudyError, unknown
from simstudy.version import __version__

COMMANDS = {
    "list": ("conditions:list_all", "list the conditions"),
    "new": ("conditions:new", "start a condition of your own"),
    "plan": ("conditions:plan", "show what a run would do, and what it would cost"),
    "draw": ("conditions:draw", "write one drawn data set"),
    "run": ("conditions:run", "run a study, or resume it"),
    "status": ("folders:status", "show how far a run has come"),
    "report": ("folders:report", "write the tables and the report of a run again"),
    "merge": ("folders:merge", "join results that were computed separately"),
    "replay": ("folders:replay", "show one replication's data and fits, or list those that failed"),
    "solve": ("conditions:solve", "find the sample size or the effect that reaches a power"),
    "fit": ("fit:main", "fit a model to your own data"),
}
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Without `argv`, the process is the command's own."""
    if argv is None:
        _tune_process()
    warnings.formatwarning = lambda message, *_: f"note: {message}\n"
    try:
        _dispatch(*(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python must not flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SimstudyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _tune_process() -> None:
    """Most of a short command is importing libraries, and then tearing them down."""
    # Our matrices are small, and BLAS would start a thread for each core as numpy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects that are never garbage, so look through the old ones seldom.
    gc.set_threshold(10_000, 10, 1000)
    atexit.register(gc.freeze)


def _dispatch(name: str = "--help", *words: str) -> None:
    if name == "--version":
        print(f"simstudy {__version__}")
    elif name in ("-h", "--help"):
        print("usage: simstudy COMMAND ...\n\nMonte Carlo studies of power and misspecification.\n")
        print(*(f"  {name:<8}{purpose}" for name, (_, purpose) in COMMANDS.items()), sep="\n")
        print("\nBegin with `simstudy run condition=scale_power`. Each command has --help.")
    elif name in COMMANDS:
        command = resolve_name(f"simstudy.cli.{COMMANDS[name][0]}")
        command(CommandLine(name, list(words), inspect.getdoc(command)))
    else:
        raise unknown("command", name, COMMANDS)
