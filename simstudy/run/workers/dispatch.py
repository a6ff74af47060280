"""Where jobs run: in this process while there is little to do, and then on a pool."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any

from numba.core import event

from simstudy.generate.spec import DataSpec
from simstudy.model.spec import ModelSpec
from simstudy.run.cluster import Cluster
from simstudy.run.progress import Progress
from simstudy.run.workers.local import LocalPool, allowed_cores
from simstudy.run.workers.pool import Pool, Source
from simstudy.run.workers.process import Process, can_fork
from simstudy.study.spec import Study

# Seconds of work that repay new processes, forked ones, and those that are up.
WORTH_SPAWNING, WORTH_FORKING, WORTH_SHARING = 2.5, 0.4, 0.1


class Workers:
    """The pool is started when it is first worth it, and kept until `close`."""

    def __init__(self, cluster: Cluster, progress: Progress, client: Any = None) -> None:
        self.cluster, self.progress, self.client = cluster, progress, client
        self.is_local = cluster.name == "local" and client is None
        self._pool: Pool | None = None
        self._has_compiled = False

    @cached_property
    def cores(self) -> int:
        return self.cluster.workers or allowed_cores()

    def drive(self, source: Source, study: Study) -> None:
        """Run all the jobs."""
        fork = can_fork() and not _has_own_methods(study)
        worth = WORTH_SHARING if self._pool else WORTH_FORKING if fork else WORTH_SPAWNING
        helpers = ExitStack()
        listener = _CompileListener(lambda: self._on_compile(source, study, helpers))
        with helpers, event.install_listener("numba:compile", listener):
            while self.is_local and (source.seconds_left() < worth or self.cores == 1):
                if not (job := source.take(1)):
                    return
                source.finished(job, job())
            # Workers that we start find the kernels cached, and do not all compile them at once.
            if self.client is None and self.cluster.name != "existing":
                source.rehearsal()()
        if self._pool is None:
            self._pool = LocalPool(self.cores, fork=fork) if self.is_local else self._connect(study)
        self._pool.drive(source)

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _on_compile(self, source: Source, study: Study, helpers: ExitStack) -> None:
        if self._has_compiled:
            return
        self._has_compiled = True
        self.progress.say("Compiling for this machine. It is done once, and can take a minute.")
        if self.is_local and self.cores > 1 and len(study.cells[0].models) > 1:
            # It works from the last model towards ours, and we find its kernels in the cache.
            helper = helpers.enter_context(closing(Process()))
            helper.send(source.rehearsal(backwards=True))

    def _connect(self, study: Study) -> Pool:
        from simstudy.run.workers.remote import connect

        return connect(self.cluster, study.output.absolute(), self.progress, self.client)


class _CompileListener(event.Listener):
    """Calls `action` whenever one of our kernels is not in the cache."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"].__module__.startswith("simstudy."):
            self.action()

    def on_end(self, _: event.Event) -> None:
        pass


def _has_own_methods(study: Study) -> bool:
    """They may use libraries that hang in a forked process."""
    parts = (part for cell in study.cells for part in (cell.data, *cell.models.values()))
    return not all(isinstance(part, DataSpec | ModelSpec) for part in parts)
