"""Pools on a `distributed` scheduler: one that exists already, or one of our own."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import dask
from distributed import Client, KilledWorker, Scheduler, Security, SpecCluster

from simstudy.errors import InputError, SimstudyError
from simstudy.report.words import counted
from simstudy.run.cluster import Cluster
from simstudy.run.progress import Progress
from simstudy.run.round import Round
from simstudy.run.tasks.task import Job
from simstudy.version import NUMERICS, __version__

TASKS_FOR_EACH_WORKER = 2
LOOK_SECONDS = 1.0
CONNECT_SECONDS = 30

# Is told the number of workers, and says what the cluster is doing.
Watch = Callable[[int], str]


class RemotePool:
    """`owned` closes what was started for it."""

    def __init__(self, client: Client, progress: Progress, watch: Watch, owned: ExitStack) -> None:
        self.client, self.progress, self.watch, self.owned = client, progress, watch, owned
        self._running: dict[Future, Job] = {}

    def drive(self, round_: Round) -> None:
        """Keep a window of tasks on the scheduler, so that the driver's memory stays level."""
        executor, guarded = self.client.get_executor(pure=False), _guard()
        ended: SimpleQueue[Future] = SimpleQueue()
        workers, next_look = -1, 0.0
        while True:
            if time.monotonic() >= next_look:
                workers, next_look = self._look(workers), time.monotonic() + LOOK_SECONDS
            while len(self._running) < max(1, TASKS_FOR_EACH_WORKER * workers) and (
                job := round_.take(max(2, workers))
            ):
                future = executor.submit(guarded, cloudpickle.dumps(job))
                self._running[future] = job
                future.add_done_callback(ended.put)
            if not self._running:
                return
            try:
                future = ended.get(timeout=LOOK_SECONDS)
            except Empty:
                continue
            self._collect(future, round_)

    def close(self) -> None:
        for future in self._running:
            future.cancel()
        self.owned.close()

    def _check_scheduler(self) -> None:
        if self.client.status != "running":
            raise SimstudyError("the Dask scheduler is gone. What was finished is saved.")

    def _look(self, before: int) -> int:
        self._check_scheduler()
        workers = sum(self.client.nthreads().values())
        self.progress.state(self.watch(workers), now=before < 0 or bool(workers) != bool(before))
        return workers

    def _collect(self, future: Future, round_: Round) -> None:
        job = self._running.pop(future)
        try:
            refusal, answer = future.result()
        except (KilledWorker, CancelledError):
            self._check_scheduler()
            round_.lost(job)
            return
        if refusal:
            raise InputError(refusal)
        round_.finished(job, answer)


def connect(cluster: Cluster, folder: Path, progress: Progress, client: Any) -> RemotePool:
    """To the user's client or scheduler, or to a new scheduler whose workers we queue."""
    with ExitStack() as owned:
        watch: Watch = _count_workers
        if client is not None or cluster.name == "existing":
            client = client or owned.enter_context(_existing(cluster))
            for refusal, _ in client.run(_guard(), None).values():
                if refusal:
                    raise InputError(refusal)
        else:
            from simstudy.run.workers.queued import QueuedWorkers

            security = Security.temporary()
            scheduler = owned.enter_context(_scheduler(cluster, security))
            client = owned.enter_context(Client(scheduler, set_as_default=False))
            if cluster.dashboard:
                progress.say(f"Dashboard: http://127.0.0.1:{cluster.dashboard}/status")
            queued = QueuedWorkers(
                cluster, folder.absolute(), scheduler.scheduler_address, security
            )
            owned.callback(queued.close)
            watch = queued.watch
        return RemotePool(client, progress, watch, owned.pop_all())


def _count_workers(workers: int) -> str:
    return counted(workers, "worker") if workers else "waiting for workers"


def _guard() -> Callable[[bytes | None], tuple[str | None, Any]]:
    """A function that travels by value, so that it runs whatever the worker has installed."""
    ours = f"simstudy {__version__} (numerics {NUMERICS})"

    def replicate(message: bytes | None) -> tuple[str | None, Any]:
        import pickle
        import socket

        try:
            from simstudy import version

            theirs = f"simstudy {version.__version__} (numerics {version.NUMERICS})"
        except (ImportError, AttributeError):
            theirs = "no simstudy"
        if theirs != ours:
            return (
                f"a worker on {socket.gethostname()} has {theirs}, but this is {ours}. "
                "Install the same version for all workers."
            ), None
        return None, message and pickle.loads(message)()

    return replicate


def _existing(cluster: Cluster) -> Client:
    where = {"address": cluster.address, "scheduler_file": cluster.scheduler_file}
    try:
        return Client(**where, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        named = cluster.address or cluster.scheduler_file
        raise SimstudyError(f"cannot reach the scheduler {named}: {error}") from None


def _scheduler(cluster: Cluster, security: Security) -> SpecCluster:
    """It speaks only TLS. Dask always binds an HTTP port: that is on loopback, with no pages."""
    options = {
        "protocol": "tls://",
        "security": security,
        "interface": cluster.interface,
        "host": cluster.host,
        "port": 0,
        "dashboard": bool(cluster.dashboard),
        "dashboard_address": f"127.0.0.1:{cluster.dashboard or 0}",
    }
    routes = ["distributed.http.statics"] if cluster.dashboard else []
    with dask.config.set({"distributed.scheduler.http.routes": routes}):
        try:
            return SpecCluster(
                scheduler={"cls": Scheduler, "options": options},
                security=security,
                silence_logs="critical",
            )
        except (RuntimeError, ValueError) as error:
            raise SimstudyError(f"cannot start the Dask scheduler: {error}") from None
