"""Keeping the wanted number of worker jobs in a batch system's queue."""

import math
import shlex
import threading
import time
from pathlib import Path
from typing import Any

from simstudy.errors import SimstudyError
from simstudy.report.words import counted
from simstudy.run.cluster import Cluster
from simstudy.run.workers.batch_system import BatchSystem, new_job_folder, write_private

KEY, CERTIFICATE = "tls.key", "tls.pem"
# Sites dislike being asked for their queue, so the pauses grow while nothing changes.
SHORTEST_PAUSE, LONGEST_PAUSE = 2.0, 60.0
LOG_LINES = 15


class QueuedWorkers:
    """Jobs that end, are cancelled or retire are replaced, by a thread of its own."""

    def __init__(self, cluster: Cluster, results: Path, address: str, security: Any) -> None:
        self.batch = BatchSystem(cluster)
        self.size = math.ceil((cluster.workers or cluster.cores) / cluster.cores)
        self.folder = new_job_folder(results)
        files = worker_files(self.batch, self.folder, address)
        write_private(self.folder, files)
        self.script = self.folder / list(files)[-1]
        secrets = {KEY: security.tls_worker_key, CERTIFICATE: security.tls_worker_cert}
        write_private(self.folder, secrets, 0o600)
        self.jobs: list[str] = []
        self._workers = 0
        # How many jobs have ended since a worker was last connected.
        self._fruitless = 0
        self._last_loss = time.monotonic()
        self._error: Exception | None = None
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    def watch(self, workers: int) -> str:
        """Note how many workers are connected, and say what the queue is doing."""
        if self._error:
            raise self._error
        if workers < self._workers:
            self._last_loss = time.monotonic()
        self._workers = workers
        waiting = self.size - math.ceil(workers / self.batch.cluster.cores)
        parts = [
            counted(workers, "worker") if workers else "",
            f"{counted(waiting, 'job')} waiting in the queue" if waiting > 0 else "",
        ]
        return ", ".join(filter(None, parts))

    def close(self) -> None:
        self._closing.set()
        try:
            self._keeper.join()
            self.batch.cancel(self.jobs)
        finally:
            for name in (KEY, CERTIFICATE):
                (self.folder / name).unlink(missing_ok=True)

    def _keep(self) -> None:
        try:
            while not self._closing.is_set():
                while len(self.jobs) < self.size and not self._closing.is_set():
                    self.jobs.append(self.batch.submit(self.script))
                self._pause()
                self._forget_ended()
        except Exception as error:
            self._error = error

    def _pause(self) -> None:
        began = time.monotonic()
        while not self._closing.wait(SHORTEST_PAUSE):
            if self._workers:
                self._fruitless = 0
            if time.monotonic() - began > min((began - self._last_loss) / 4, LONGEST_PAUSE):
                return

    def _forget_ended(self) -> None:
        if self._closing.is_set():
            return
        alive = self.batch.alive(self.jobs)
        self._fruitless += len(self.jobs) - len(alive)
        self.jobs = alive
        if self._fruitless > 2 * self.size and not self._workers:
            raise SimstudyError(
                "jobs keep ending before their workers connect. Check cluster.setup and "
                f"cluster.interface. The logs are in {self.folder}:\n{self._latest_log()}"
            )

    def _latest_log(self) -> str:
        own = (".sh", ".sub", ".key", ".pem")
        logs = [p for p in self.folder.iterdir() if p.suffix not in own and p.stat().st_size]
        latest = max(logs, key=lambda path: path.stat().st_mtime, default=None)
        lines = latest.read_text("utf-8", "replace").splitlines() if latest else ["(none)"]
        return "\n".join(lines[-LOG_LINES:])


def worker_files(batch: BatchSystem, folder: Path, address: str) -> dict[str, str]:
    cluster = batch.cluster
    # Workers retire this long before the wall time, give or take a quarter of it.
    margin = min(max(cluster.walltime // 10, 24), 300)
    options = {
        "nworkers": cluster.cores,
        "nthreads": 1,
        "memory-limit": 0,
        "death-timeout": 120,
        "lifetime": f"{cluster.walltime - margin}s",
        "lifetime-stagger": f"{margin // 4}s",
        "interface": cluster.interface,
        "protocol": "tls",
        "tls-ca-file": folder / CERTIFICATE,
        "tls-cert": folder / CERTIFICATE,
        "tls-key": folder / KEY,
        "dashboard-address": "127.0.0.1:0",
    }
    words = [*batch.python, "distributed.cli.dask_worker", address, "--no-dashboard"]
    words += [f"--{name}={value}" for name, value in options.items() if value is not None]
    return batch.files(
        "worker", shlex.join(words), {"DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]"}
    )
