"""What passes between the driver and a pool of workers, local or remote."""

from collections.abc import Callable
from typing import Any, Protocol

Job = Callable[[], Any]


class Source(Protocol):
    """Makes each job when a worker is ready for it."""

    def has_jobs(self) -> bool: ...

    def take(self, workers: int) -> Job | None:
        """The next job, of a size that suits that many workers."""

    def finished(self, job: Job, result: Any) -> None: ...

    def lost(self, job: Job) -> None:
        """Take back a job whose worker died."""

    def seconds_left(self) -> float:
        """Of one core, as far as is known."""

    def rehearsal(self, *, backwards: bool = False) -> Job:
        """A job that only compiles, or loads, the kernels that the others need."""


class Pool(Protocol):
    def drive(self, source: Source) -> None:
        """Return when the source has no job left and none is running."""

    def close(self) -> None: ...
