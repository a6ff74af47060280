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
from simstudy.run import precision
from simstudy.run.batch import JOBS, Batch, new_job_folder
from simstudy.run.engine import Engine
from simstudy.run.finish import find_limits, finish, settle
from simstudy.run.pool import Job
from simstudy.run.progress import Progress
from simstudy.run.settings import Cluster
from simstudy.run.stopping import stoppable
from simstudy.run.work import Share, deal, everything, missing
from simstudy.store.atomic import write_atomically
from simstudy.store.reader import Store
from simstudy.study.own.fingerprint import freeze
from simstudy.study.own.registry import measure, measures
from simstudy.study.spec import Study
from simstudy.version import NUMERICS, __version__

PLAN = "plan.pickle"
SUMMARY = "summary"
VERSION = f"simstudy {__version__} (numerics {NUMERICS})"


class Plan(NamedTuple):
    """The work as it was dealt at submission; later edits to the condition do not reach it."""

    study: Study
    cores: int
    shards: list[tuple[Share, Sequence[Job]]]
    # Users' own, pickled by name.
    measures: dict[str, bytes]


def plan(cluster: Cluster, study: Study, store: Store, limits: Sequence[Job]) -> Plan:
    """Deal what is missing. The plan has no shards if nothing is."""
    share: dict[int, list[range]] = {}
    if study.precision is None or precision.final_counts(store) is None:
        for work in missing(store, everything(store.manifest.counts)):
            share.setdefault(work.cell, []).append(work.span)
    size = cluster.array or 1
    shares = deal(share, study.cells, size, whole=study.precision is not None)
    shards = [(own, limits[index::size]) for index, own in enumerate(shares)]
    frozen = {name: freeze(function)[1] for name, function in measures().items()}
    study = replace(study, output=store.folder)
    return Plan(study, cluster.cores, [shard for shard in shards if any(shard)], frozen)


def submit(cluster: Cluster, planned: Plan) -> str:
    """Return what to tell the user."""
    batch, size = Batch(cluster), len(planned.shards)
    folder = new_job_folder(planned.study.output)
    write_atomically(folder / PLAN, pickle.dumps(VERSION) + cloudpickle.dumps(planned))
    shard, summary = (batch.write(folder, files) for files in _files(batch, folder))
    # PBS refuses an array of one.
    array = batch.submit(shard, batch.system.array.format(size=size) if size > 1 else "")
    try:
        last = batch.submit(summary, batch.system.after.format(job=array))
    except BaseException:
        batch.cancel([array])
        raise
    return (
        f"Submitted job {array} with {counted(size, 'shard')}, and job {last}, which writes "
        f"the report after them. Their logs go to {folder}.\n"
        f"Follow them with: {shlex.join(['simstudy', 'status', str(planned.study.output)])}"
    )


def preview(cluster: Cluster, results: Path) -> dict[str, str]:
    shard, summary = _files(Batch(cluster), results / JOBS / "DATE")
    return shard | summary


def _files(batch: Batch, folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    command = shlex.join([*batch.python, "simstudy.run.array", str(folder / PLAN)])
    return (
        batch.files("shard", f'{command} "${batch.system.variable}"', {}),
        batch.files("summary", f"{command} {SUMMARY}", {}),
    )


def _run_job(path: str, index: str) -> None:
    with Path(path).open("rb") as stream:
        if (submitted := pickle.load(stream)) != VERSION:
            raise SimstudyError(f"this job was submitted by {submitted}, but runs {VERSION}")
        study, cores, shards, frozen = pickle.load(stream)
    progress, alone = Progress(), index == SUMMARY
    engine = Engine(Cluster(workers=cores), progress, shards=1 if alone else len(shards))
    with stoppable(progress, "submit the same command again"), engine:
        store = engine.open(study)
        if alone:
            for name, function in frozen.items():
                measure(pickle.loads(function), name=name)
            print(finish(settle(store)[0]))
            return
        # Outside an array, the index is empty, 0 or "undefined".
        share, limits = shards[int(index) - 1 if len(shards) > 1 else 0]
        find_limits(engine, study, engine.complete(study, store, share), limits)


if __name__ == "__main__":
    try:
        _run_job(*sys.argv[1:])
    except SimstudyError as error:
        sys.exit(f"error: {error}")
