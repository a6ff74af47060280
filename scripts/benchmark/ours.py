"""Whole replications through `simstudy.run`: drawing, fitting, tests, Parquet, summary, report."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from typing import Any
from unittest import mock

from numba.core.event import install_recorder

from scripts.benchmark.cases import STAGES, Job, Size, Timing
from simstudy.run.api import run
from simstudy.study.load import load_study
from simstudy.study.replicate import replicate

# The function whose time is each stage's.
TIMED = {
    "draw": ("simstudy.study.replicate", "draw"),
    "fit": ("simstudy.study.replicate", "analyse"),
    "store": ("simstudy.run.tasks.task", "write_file"),
}
FEWEST_REPLICATIONS = 8


def through_run(job: Job) -> Timing:
    """A run that compiles a kernel, or is far too short, is not the one that counts."""
    _import_all_of_a_run()
    replications = max(FEWEST_REPLICATIONS, int(job.seconds / _pace(job)))
    while True:
        with install_recorder("numba:compile") as compiled:
            timing = _run(job, replications)
        working = timing.seconds * replications * sum(timing.shares.values())
        if working < job.seconds / 2:
            replications = int(replications * job.seconds / working)
        elif not compiled.buffer:
            return timing


@cache
def _import_all_of_a_run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        condition = Size("any").condition("", {"Intercept": 0, "var(residual)": 1})
        run(condition, replications=FEWEST_REPLICATIONS, output=folder, quiet=True)


def _pace(job: Job) -> float:
    """Roughly the seconds that a replication takes. The first one loads the kernels."""
    cell, count = load_study(job.condition, {}).cells[0], 1
    replicate(cell, cell.keys, 1, 0.05, range(1))
    while True:
        began = time.process_time()
        replicate(cell, cell.keys, 1, 0.05, range(count))
        if (seconds := time.process_time() - began) > job.seconds / 50:
            return seconds / count
        count *= 3


def _run(job: Job, replications: int) -> Timing:
    spent = dict.fromkeys(STAGES, 0.0)
    drawn: list[int] = []

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            # One stage may run inside another.
            began = time.thread_time() - sum(spent.values())
            result = function(*arguments)
            spent[stage] += time.thread_time() - sum(spent.values()) - began
            drawn.extend(arguments[2] if stage == "draw" else ())
            return result

        return call

    with ExitStack() as patches:
        for stage, (name, attribute) in TIMED.items():
            module = import_module(name)
            wrapped = timed(stage, getattr(module, attribute))
            patches.enter_context(mock.patch.object(module, attribute, wrapped))
        output, began = tempfile.mkdtemp(dir=job.folder), time.process_time()
        results = run(
            job.condition,
            replications=replications,
            output=output,
            cluster={"workers": 1},
            quiet=True,
        )
        seconds = time.process_time() - began
    # Time spent in another process would not be counted.
    assert results is not None and set(drawn) >= set(range(replications))
    shares = {stage: spent[stage] / seconds for stage in STAGES}
    return Timing(seconds / replications, shares, results.summary["usable"].max() / replications)
