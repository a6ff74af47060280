"""The local pool: Dask's own scheduler over worker processes. It opens no port."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from simstudy.run.round import Round
from simstudy.run.tasks.task import Job
from simstudy.run.workers.process import DIED, Process

# What batch systems call the cores of an allocation; not every site enforces them.
ALLOCATED = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
)
TURNS_FOR_EACH_WORKER = 100


def allowed_cores() -> int:
    from dask.system import cpu_count

    names = [*ALLOCATED, "OMP_NUM_THREADS"] if "_CONDOR_SCRATCH_DIR" in os.environ else ALLOCATED
    given = [int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()]
    return max(1, min([cpu_count(), *given]))


class LocalPool:
    """Dask needs its graph beforehand, but a job is cut by the timings of those before it.

    So the graph is of empty turns. Dask calls `before` and `after` each in the driver's thread,
    and `during` in a thread that waits for one of the processes.
    """

    def __init__(self, workers: int, *, fork: bool) -> None:
        self.workers = workers
        self._threads = ThreadPoolExecutor(workers)
        self._idle = [Process(fork=fork) for _ in range(workers)]
        self._busy: dict[str, tuple[Process, Job]] = {}

    def drive(self, round_: Round) -> None:
        from dask.threaded import get

        def before(turn: str, *_: object) -> None:
            if job := round_.take(self.workers):
                self._busy[turn] = self._idle.pop(), job

        def during(turn: str) -> Any:
            if turn not in self._busy:
                return None
            process, job = self._busy[turn]
            return process.call(job)

        def after(turn: str, result: Any, *_: object) -> None:
            if turn not in self._busy:
                return
            process, job = self._busy.pop(turn)
            if result is DIED:
                process.close()
                self._idle.append(Process())
                round_.lost(job)
            else:
                self._idle.append(process)
                round_.finished(job, result)

        turns = [f"turn-{number}" for number in range(self.workers * TURNS_FOR_EACH_WORKER)]
        graph = {turn: (partial(during, turn),) for turn in turns}
        callbacks = [(None, None, before, after, None)]
        while round_.has_jobs():
            get(graph, turns, pool=self._threads, callbacks=callbacks, chunksize=1)

    def close(self) -> None:
        processes = [*self._idle, *(process for process, _ in self._busy.values())]
        for process in processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in processes:
            process.close()
