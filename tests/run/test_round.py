"""What workers are handed, in which order, and what follows when they die."""

import pytest

from simstudy.errors import SimstudyError
from simstudy.run import engine
from simstudy.run.cluster import Cluster
from simstudy.run.engine import Engine
from simstudy.run.progress import Progress
from simstudy.run.round import Round
from simstudy.run.tasks.backlog import Backlog
from simstudy.run.tasks.task import Task
from simstudy.run.tasks.work import everything, missing
from simstudy.study.load import load_study
from simstudy.summarize import large_draws, limits
from tests.support.runs import CONDITION, assert_same_results


@pytest.fixture
def source(tmp_path):
    study = load_study(CONDITION, {"output": tmp_path, "limits": True})
    output = Engine(Cluster(), Progress(quiet=True)).open(study)
    work = list(missing(study, output.store, everything(output.store.manifest.counts)))
    backlog = Backlog(study, output.store, work, {})
    return Round(output, backlog, large_draws.missing(output.store, study))


@pytest.mark.parametrize("workers", [1, 3])
def test_every_job_is_done_once_though_each_worker_dies_first(source, workers):
    done = []
    while source.has_jobs():
        source.lost(source.take(workers))
        job = source.take(workers)
        source.finished(job, result := job())
        if isinstance(job, Task):
            done += [(work.cell, number) for work, _ in result.done for number in work.span]
    source.save_limits()
    assert sorted(done) == [(cell, number) for cell in range(4) for number in range(40)]
    assert limits.load(source.output.store)
    assert not large_draws.missing(source.output.store, source.output.study)


def test_workers_that_keep_dying_end_the_run(source):
    with pytest.raises(SimstudyError, match="workers keep dying"):
        for _ in range(20):
            source.lost(source.take(2))


@pytest.mark.slow
def test_a_pool_gives_the_results_and_limits_of_one_process(run, monkeypatch):
    for name in ("WORTH_FORKING", "WORTH_SPAWNING"):
        monkeypatch.setattr(engine, name, 0)
    folders = [run(f"on{n}", limits=True, cluster={"workers": n}).folder for n in (1, 2)]
    assert_same_results(*folders)
