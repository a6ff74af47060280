"""Where jobs run: in this process while there is little to do, and then on a pool."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numba.core import event

from simstudy.run.cluster import Cluster
from simstudy.run.progress import Progress
from simstudy.run.round import Round
from simstudy.run.workers.local import LocalPool, allowed_cores
from simstudy.run.workers.process import Process, can_fork
from simstudy.study.condition.references import has_own_methods

if TYPE_CHECKING:
    from simstudy.run.workers.remote import RemotePool

# Seconds of work that repay new processes, forked ones, and those that are up.
WORTH_SPAWNING, WORTH_FORKING, WORTH_SHARING = 2.5, 0.4, 0.1


class Workers:
    """The pool is started when it is first worth it, and kept until `close`."""

    def __init__(self, cluster: Cluster, progress: Progress, client: Any = None) -> None:
        self.cluster, self.progress, self.client = cluster, progress, client
        self.is_local = cluster.name == "local" and client is None
        self._pool: LocalPool | RemotePool | None = None
        self._has_compiled = False

    @cached_property
    def cores(self) -> int:
        return self.cluster.workers or allowed_cores()

    def drive(self, round_: Round) -> None:
        """Return when the round has no job left and none is running."""
        # Users' own methods may use libraries that hang in a forked process.
        fork = can_fork() and not has_own_methods(round_.study.condition)
        worth = WORTH_SHARING if self._pool else WORTH_FORKING if fork else WORTH_SPAWNING
        helpers = ExitStack()
        listener = _CompileListener(lambda: self._on_compile(round_, helpers))
        with helpers, event.install_listener("numba:compile", listener):
            while self.is_local and (round_.seconds_left() < worth or self.cores == 1):
                if not (job := round_.take(1)):
                    return
                round_.finished(job, job())
            # Workers that we start find the kernels cached, and do not all compile them at once.
            if self.client is None and self.cluster.name != "existing":
                round_.rehearsal()()
        if self.is_local:
            self._pool = self._pool or LocalPool(self.cores, fork=fork)
        elif not self._pool:
            from simstudy.run.workers.remote import connect

            self._pool = connect(self.cluster, round_.study.output, self.progress, self.client)
        self._pool.drive(round_)

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _on_compile(self, round_: Round, helpers: ExitStack) -> None:
        if self._has_compiled:
            return
        self._has_compiled = True
        self.progress.say("Compiling for this machine. It is done once, and can take a minute.")
        if self.is_local and self.cores > 1 and len(round_.study.cells[0].models) > 1:
            # It works from the last model towards ours, and we find its kernels in the cache.
            helpers.enter_context(closing(Process())).send(round_.rehearsal(backwards=True))


class _CompileListener(event.Listener):
    """Calls `action` whenever one of our kernels is not in the cache."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"].__module__.startswith("simstudy."):
            self.action()

    def on_end(self, _: event.Event) -> None:
        pass
