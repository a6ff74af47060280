"""Pools on a `distributed` scheduler: one that exists already, or one of our own."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import dask
from distributed import Client, KilledWorker, Scheduler, Security, SpecCluster

from simstudy.errors import InputError, SimstudyError
from simstudy.report.words import counted
from simstudy.run.cluster import Cluster
from simstudy.run.output import Output
from simstudy.run.round import Round
from simstudy.run.tasks.task import Job
from simstudy.run.workers.queued import QueuedWorkers
from simstudy.version import NUMERICS, __version__

TASKS_FOR_EACH_WORKER = 2
LOOK_SECONDS = 1.0
CONNECT_SECONDS = 30


@contextmanager
def remote_pool(
    cluster: Cluster, output: Output, client: Client | None
) -> Iterator[Callable[[Round], None]]:
    """On the user's client or scheduler, or on a new scheduler whose workers we queue."""
    if client or cluster.name == "existing":
        with nullcontext(client) if client else _existing(cluster) as client:
            for reply in client.run(_guard(), None).values():
                _accepted(*reply)
            yield partial(_drive, client, _count_workers)
        return
    folder, security = output.store.folder, Security.temporary()
    with _scheduler(cluster, security) as own, Client(own, set_as_default=False) as client:
        if cluster.dashboard:
            output.progress.say(f"Dashboard: http://127.0.0.1:{cluster.dashboard}/status")
        with closing(QueuedWorkers(cluster, folder, own.scheduler_address, security)) as queued:
            yield partial(_drive, client, queued.watch)


def _drive(client: Client, watch: Callable[[int], str], round_: Round) -> None:
    """Keep a window of tasks on the scheduler, so that the driver's memory stays level.

    `watch` is told the number of workers, and says what the cluster is doing.
    """
    executor, guarded = client.get_executor(pure=False), _guard()
    running: dict[Future, Job] = {}
    ended: SimpleQueue[Future] = SimpleQueue()
    workers, next_look = -1, 0.0
    try:
        while running or round_.has_jobs():
            if time.monotonic() >= next_look:
                _check_scheduler(client)
                before, workers = workers, sum(client.nthreads().values())
                is_news = before < 0 or bool(workers) != bool(before)
                round_.progress.state(watch(workers), now=is_news)
                next_look = time.monotonic() + LOOK_SECONDS
            window = max(1, TASKS_FOR_EACH_WORKER * workers)
            while len(running) < window and (job := round_.take(max(2, workers))):
                running[future := executor.submit(guarded, cloudpickle.dumps(job))] = job
                future.add_done_callback(ended.put)
            try:
                future = ended.get(timeout=LOOK_SECONDS)
            except Empty:
                continue
            try:
                reply = future.result()
            except (KilledWorker, CancelledError):
                _check_scheduler(client)
                round_.lost(running.pop(future))
            else:
                round_.finished(running.pop(future), _accepted(*reply))
    finally:
        for future in running:
            future.cancel()


def _check_scheduler(client: Client) -> None:
    if client.status != "running":
        raise SimstudyError("the Dask scheduler is gone. What was finished is saved.")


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


def _accepted(refusal: str | None, answer: Any) -> Any:
    if refusal:
        raise InputError(refusal)
    return answer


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
