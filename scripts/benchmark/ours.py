"""Whole replications through `simstudy.run`: drawing, fitting, tests, Parquet, summary, report."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any
from unittest import mock

from scripts.benchmark.cases import STAGES, Job, Timing
from simstudy.run.api import run

# The function whose time is each stage's.
TIMED = {
    "draw": ("simstudy.study.replicate", "draw"),
    "fit": ("simstudy.study.replicate", "analyse"),
    "store": ("simstudy.run.tasks.task", "write_file"),
}
FIRST_REPLICATIONS = 8


def through_run(job: Job) -> Timing:
    """Shorter runs come first, to compile and to find how many replications fill the time."""
    replications = FIRST_REPLICATIONS
    _run(job, 1)
    while True:
        timing = _run(job, replications)
        working = timing.seconds * replications * sum(timing.shares.values())
        if working > job.seconds / 2:
            return timing
        replications = int(replications * min(job.seconds / working, 30))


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
        output, began = job.folder / f"run{replications}", time.process_time()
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
