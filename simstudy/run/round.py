"""One round of a run: the jobs that workers are given, and what is done as they come back."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from simstudy.errors import SimstudyError
from simstudy.run.failures import FailureNotice
from simstudy.run.output import Output
from simstudy.run.tasks.backlog import Backlog
from simstudy.run.tasks.task import Rehearsal, Task
from simstudy.run.workers.pool import Job, Source
from simstudy.summarize import limits

# A job that finds large-sample limits takes up to about this long.
LIMIT_SECONDS = 1.0
LIMIT_JOBS_IN_A_FILE = 50
DEATHS_IN_A_ROW = 5


class Round(Source):
    """A job is a `Task` of replications, or one of `limit_jobs`."""

    def __init__(
        self, output: Output, backlog: Backlog, limit_jobs: Sequence[Job], failures: FailureNotice
    ) -> None:
        self.output, self.progress = output, output.progress
        self._backlog, self._failures = backlog, failures
        self._limit_jobs = deque(limit_jobs)
        self._limits: list[dict[str, limits.Limit]] = []
        self._announce_limits = len(limit_jobs) > 2
        self._workers, self._deaths = 1, 0

    def has_jobs(self) -> bool:
        return bool(self._backlog.waiting or self._limit_jobs)

    def seconds_left(self) -> float:
        # The last job for limits is often a small remainder.
        return self._backlog.seconds_left() + LIMIT_SECONDS * max(0, len(self._limit_jobs) - 1)

    def rehearsal(self, *, backwards: bool = False) -> Job:
        study = self.output.study
        return Rehearsal(self._backlog.examples, study.seed, study.alpha, backwards)

    def take(self, workers: int) -> Job | None:
        self._workers = workers
        # Limits go out just before the last tasks, which can be cut so that workers end together.
        is_near_end = workers > 1 and 0 < self._backlog.seconds_left() < workers * LIMIT_SECONDS
        if not self._limit_jobs or (self._backlog.waiting and not is_near_end):
            return self._backlog.take(workers)
        if self._announce_limits:
            self._announce_limits = False
            self.progress.say("Finding what the estimates tend to in large samples.")
        return self._limit_jobs.popleft()

    def finished(self, job: Job, result: Any) -> None:
        self._deaths = 0
        if isinstance(job, Task):
            self._backlog.settle(result)
            self._failures.note(self.output.store.manifest, result)
            self.progress.advance(result.replications, self._backlog.seconds_left() / self._workers)
            self.output.receive(result.file)
        else:
            self._limits.append(result)
            if len(self._limits) >= LIMIT_JOBS_IN_A_FILE:
                self.save_limits()

    def lost(self, job: Job) -> None:
        self._deaths += 1
        if self._deaths > DEATHS_IN_A_ROW + self._workers:
            raise SimstudyError(
                "workers keep dying on the same work, perhaps for lack of memory: give them "
                "more, or use fewer (cluster.workers). What was finished is saved."
            )
        self.progress.say("A worker died. Its work will be done again.")
        if isinstance(job, Task):
            self._backlog.put_back([order.work for order in job.orders])
        else:
            self._limit_jobs.appendleft(job)

    def save_limits(self) -> None:
        limits.save(self.output.store, self._limits)
        self._limits.clear()
