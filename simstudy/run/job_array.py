"""Job arrays: shards that share only the output folder, and a job that summarises after them."""

import pickle
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from simstudy.errors import SimstudyError
from simstudy.report.words import counted
from simstudy.results import precision
from simstudy.results.outputs import write_report
from simstudy.run.cluster import Cluster
from simstudy.run.engine import Engine
from simstudy.run.progress import Progress
from simstudy.run.stopping import stoppable
from simstudy.run.tasks.task import Job
from simstudy.run.tasks.work import Share, deal, everything, missing
from simstudy.run.workers.batch_system import BatchSystem, new_job_folder, write_private
from simstudy.store.atomic import write_atomically
from simstudy.store.reader import Store
from simstudy.study.own.fingerprint import freeze
from simstudy.study.own.registry import measure, measures
from simstudy.study.spec import Study
from simstudy.summarize import large_draws
from simstudy.version import NUMERICS, __version__

PLAN = "plan.pickle"
SUMMARY = "summary"
VERSION = f"simstudy {__version__} (numerics {NUMERICS})"


class Plan(NamedTuple):
    """The work as it was dealt at submission; later edits to the condition do not reach it."""

    study: Study
    cores: int
    # Each shard's replications, and its jobs for the large-sample limits.
    shards: list[tuple[Share, Sequence[Job]]]
    # Users' own, pickled, by name.
    measures: dict[str, bytes]


def submit(cluster: Cluster, study: Study, store: Store) -> str | None:
    """Submit what is missing, and return what to tell the user; None if nothing is."""
    if not (shards := _deal_missing(study, store, cluster.array or 1)):
        return None
    frozen = {name: freeze(own, cloudpickle.dumps).pickled for name, own in measures().items()}
    plan = Plan(replace(study, output=store.folder), cluster.cores, shards, frozen)
    batch, folder, size = BatchSystem(cluster), new_job_folder(store.folder), len(shards)
    write_atomically(folder / PLAN, pickle.dumps(VERSION) + cloudpickle.dumps(plan))
    write_private(folder, files := array_files(batch, folder))
    shard_script, summary_script = (folder / name for name in files)
    # PBS refuses an array of one.
    array = batch.submit(shard_script, batch.dialect.array.format(size=size) if size > 1 else "")
    try:
        last = batch.submit(summary_script, batch.dialect.after.format(job=array))
    except BaseException:
        batch.cancel([array])
        raise
    return (
        f"Submitted job {array} with {counted(size, 'shard')}, and job {last}, which writes "
        f"the report after them. Their logs go to {folder}.\n"
        f"Follow them with: {shlex.join(['simstudy', 'status', str(store.folder)])}"
    )


def array_files(batch: BatchSystem, folder: Path) -> dict[str, str]:
    """The script of the shards, and that of the summary."""
    command = shlex.join([*batch.python, "simstudy.run.job_array", str(folder / PLAN)])
    shard = batch.files("shard", f'{command} "${batch.dialect.variable}"', {})
    return shard | batch.files("summary", f"{command} {SUMMARY}", {})


def _deal_missing(study: Study, store: Store, size: int) -> list[tuple[Share, Sequence[Job]]]:
    share: Share = {}
    if study.precision is None or precision.final_counts(store) is None:
        for work in missing(study, store, everything(store.manifest.counts)):
            share.setdefault(work.cell, []).append(work.span)
    limit_jobs = large_draws.missing(store, study)
    shards = [(own, limit_jobs[at::size]) for at, own in enumerate(deal(share, study, size))]
    return [shard for shard in shards if any(shard)]


def _run_job(path: str, index: str) -> None:
    with Path(path).open("rb") as stream:
        if (submitted := pickle.load(stream)) != VERSION:
            raise SimstudyError(f"this job was submitted by {submitted}, but runs {VERSION}")
        plan: Plan = pickle.load(stream)
    # Outside an array, the index is empty, 0 or "undefined".
    shards = 1 if index == SUMMARY else len(plan.shards)
    shard, progress = int(index) if shards > 1 else 1, Progress()
    engine = Engine(Cluster(workers=plan.cores, shard=(shard, shards)), progress)
    with stoppable(progress, "submit the same command again"), engine:
        output = engine.open(plan.study)
        if index == SUMMARY:
            for name, function in plan.measures.items():
                measure(pickle.loads(function), name=name)
            write_report(output.store)
        else:
            engine.complete(output, *plan.shards[shard - 1])


if __name__ == "__main__":
    try:
        _run_job(*sys.argv[1:])
    except SimstudyError as error:
        sys.exit(f"error: {error}")
