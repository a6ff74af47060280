"""One round of a run: the jobs that workers are given, and what is done as they come back."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from simstudy.errors import SimstudyError
from simstudy.run.output import Output
from simstudy.run.tasks.backlog import Backlog
from simstudy.run.tasks.task import FIRST_FITS, Job, Task, rehearse
from simstudy.study.condition.scalars import as_settings
from simstudy.summarize import limits

# A job that finds large-sample limits takes up to about this long.
LIMIT_SECONDS = 1.0
LIMIT_JOBS_IN_A_FILE = 50
DEATHS_IN_A_ROW = 5
FAILING_CELLS_LISTED = 5


class Round:
    """Makes each job when a worker is ready for it: a `Task`, or one of `limit_jobs`."""

    def __init__(self, output: Output, backlog: Backlog, limit_jobs: Sequence[Job]) -> None:
        self.output, self.study, self.progress = output, output.study, output.progress
        self._backlog, self._limit_jobs = backlog, deque(limit_jobs)
        self._limits: list[dict[str, limits.Limit]] = []
        self._announce_limits = len(limit_jobs) > 2
        self._workers, self._deaths = 1, 0
        # Why first fits were unusable, by cell and model or test; and the warnings given of each.
        self._reasons: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
        self._warned: Counter[str] = Counter()

    def has_jobs(self) -> bool:
        return bool(self._backlog.waiting or self._limit_jobs)

    def seconds_left(self) -> float:
        """Of one core, as far as is known."""
        # The last job for limits is often a small remainder.
        return self._backlog.seconds_left() + LIMIT_SECONDS * max(0, len(self._limit_jobs) - 1)

    def rehearsal(self, *, backwards: bool = False) -> Job:
        examples, study = self._backlog.examples, self.study
        return partial(rehearse, examples, study.seed, study.alpha, backwards)

    def take(self, workers: int) -> Job | None:
        """The next job, of a size that suits that many workers."""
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
            for failure in result.failures:
                self._note_failure(*failure)
            done = sum(len(work.span) for work, _ in result.done)
            self.progress.advance(done, self._backlog.seconds_left() / self._workers)
            self.output.receive(result.file)
        else:
            self._limits.append(result)
            if len(self._limits) >= LIMIT_JOBS_IN_A_FILE:
                self.save_limits()

    def lost(self, job: Job) -> None:
        """Take back a job whose worker died."""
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

    def _note_failure(self, cell: int, name: str, reason: str) -> None:
        """Warn when all the first fits of a cell have proved unusable."""
        reasons = self._reasons[cell, name]
        reasons[reason or "no reason was given"] += 1
        count = min(FIRST_FITS, self.output.store.manifest.counts[cell])
        if reasons.total() == count and self._warned[name] < FAILING_CELLS_LISTED:
            self._warned[name] += 1
            where = f"{name} at {as_settings(self.study.cells[cell].factors)}".removesuffix(" at ")
            [(why, _)], is_last = reasons.most_common(1), self._warned[name] == FAILING_CELLS_LISTED
            warning = f"Warning: none of the first {count} fits of {where} is usable: {why}."
            self.progress.say(warning + " Further such cells are not listed." * is_last)
