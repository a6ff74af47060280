"""Where jobs run: in this process while there is little to do, and then on a pool."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numba.core import event

from simstudy.errors import SimstudyError
from simstudy.generate.spec import DataSpec
from simstudy.model.spec import ModelSpec
from simstudy.run.local import LocalPool, allowed_cores
from simstudy.run.notices import CompileNotice
from simstudy.run.pool import Job, Pool, Source
from simstudy.run.process import can_fork
from simstudy.run.progress import Progress
from simstudy.run.settings import Cluster
from simstudy.study.spec import Study

# Seconds of work that repay new processes, forked ones, and those that are up.
WORTH_SPAWNING, WORTH_FORKING, WORTH_SHARING = 4.0, 0.8, 0.1
DEATHS_IN_A_ROW = 5


class Workers:
    def __init__(self, cluster: Cluster, progress: Progress, client: Any = None) -> None:
        self.cluster, self.progress, self.client = cluster, progress, client
        self._pool: Pool | None = None
        self._compiling = CompileNotice(progress)

    @cached_property
    def cores(self) -> int:
        return self.cluster.workers or allowed_cores()

    def drive(
        self,
        source: Source,
        study: Study,
        seconds_left: Callable[[], float],
        warm: Callable[[], None],
    ) -> None:
        """Run all the jobs. `warm` compiles what they need, so that workers find it cached."""
        is_local = self.cluster.name == "local" and self.client is None
        fork = can_fork() and not _has_own_methods(study)
        worth = WORTH_SHARING if self._pool else WORTH_FORKING if fork else WORTH_SPAWNING
        with event.install_listener("numba:compile", self._compiling):
            while is_local and (seconds_left() < worth or self.cores == 1):
                if not (job := source.take(1)):
                    return
                source.finished(job, job())
            if self.client is None and self.cluster.name != "existing":
                warm()
        if self._pool is None:
            self._pool = LocalPool(self.cores, fork=fork) if is_local else self._connect(study)
        self._pool.drive(_Watched(source, self.progress))

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _connect(self, study: Study) -> Pool:
        from simstudy.run.remote import connect

        return connect(self.cluster, study.output.absolute(), self.progress, self.client)


def _has_own_methods(study: Study) -> bool:
    """They may use libraries that hang in a forked process."""
    parts = (part for cell in study.cells for part in (cell.data, *cell.models.values()))
    return not all(isinstance(part, DataSpec | ModelSpec) for part in parts)


class _Watched(Source):
    """Jobs whose workers die are run again, unless nothing else happens."""

    def __init__(self, source: Source, progress: Progress) -> None:
        self.source, self.progress = source, progress
        self.workers, self.deaths = 1, 0

    def take(self, workers: int) -> Job | None:
        self.workers = workers
        return self.source.take(workers)

    def finished(self, job: Job, result: Any) -> None:
        self.deaths = 0
        self.source.finished(job, result)

    def lost(self, job: Job) -> None:
        self.deaths += 1
        if self.deaths > DEATHS_IN_A_ROW + self.workers:
            raise SimstudyError(
                "workers keep dying on the same work, perhaps for lack of memory: give them "
                "more, or use fewer (cluster.workers). What was finished is saved."
            )
        self.progress.say("A worker died. Its work will be done again.")
        self.source.lost(job)
