"""Computing what a folder lacks: in this process while there is little to do, then on a pool."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import zip_longest
from typing import Any

from simstudy.errors import SimstudyError
from simstudy.results import precision
from simstudy.run.cluster import Cluster
from simstudy.run.output import Output, manifest_of, prepare
from simstudy.run.progress import Progress
from simstudy.run.round import Round
from simstudy.run.tasks.backlog import Backlog, Timings
from simstudy.run.tasks.task import Job
from simstudy.run.tasks.work import Share, everything, missing
from simstudy.run.workers.local import LocalPool, allowed_cores
from simstudy.run.workers.process import Process, can_fork
from simstudy.store.catalog import Catalog
from simstudy.store.reader import Store
from simstudy.study.condition.references import has_own_methods
from simstudy.study.spec import Study

MOST_ROUNDS = 5
# Seconds of work that repay new processes, forked ones, and those that are up.
WORTH_SPAWNING, WORTH_FORKING, WORTH_SHARING = 2.5, 0.4, 0.1


class Engine(ExitStack):
    """It keeps its pool and its timings from call to call."""

    def __init__(self, cluster: Cluster, progress: Progress, client: Any = None) -> None:
        super().__init__()
        self.cluster, self.progress, self.client = cluster, progress, client
        _, self.shards = cluster.shard or (1, 1)
        self.is_local = cluster.name == "local" and client is None
        self.computed = 0
        self._timings: Timings = {}
        self._catalog: Catalog | None = None
        # It does the jobs of a round, and is closed with this stack.
        self._pool: Callable[[Round], None] | None = None

    @cached_property
    def cores(self) -> int:
        return self.cluster.workers or allowed_cores()

    def open(self, study: Study, counts: Sequence[int] | None = None) -> Output:
        """Make the output folder this study's, with `counts` replications in its cells."""
        folder = study.output.absolute()
        if self._catalog is None or self._catalog.folder != folder:
            prepare(study.output)
            # Shards would each read all the others' files to check them.
            self._catalog = Catalog(folder, verify=self.shards == 1)
        store = Store(manifest_of(study, counts), self._catalog)
        output = Output(study, store, self.progress, self.shards)
        output.claim()
        return output

    def fill(self, study: Study, counts: Sequence[int]) -> Store:
        """Bring the cells to `counts` replications, and write no report."""
        output = self.open(study, counts)
        self._compute(output, everything(counts))
        return output.store

    def complete(self, output: Output, share: Share, limit_jobs: Sequence[Job]) -> None:
        """Compute a share of the study, to its count or its precision, and the given limits."""
        if output.study.precision:
            self._reach_precision(output, list(share))
        self._compute(output, {} if output.study.precision else share, limit_jobs)

    def _reach_precision(self, output: Output, cells: list[int]) -> None:
        counts: dict[int, int] = {}
        for following in zip_longest(*(precision.looks(output.store, cell) for cell in cells)):
            looking = {cell: count for cell, count in zip(cells, following, strict=True) if count}
            self._compute(output, {cell: [range(count)] for cell, count in looking.items()})
            counts |= looking
        # A shard knows the counts of only its own cells.
        if len(cells) == len(output.study.cells):
            output.store = output.store.with_counts([counts[cell] for cell in sorted(cells)])
            output.claim()

    def _compute(self, output: Output, share: Share, limit_jobs: Sequence[Job] = ()) -> None:
        # A second round is needed only if a new file was damaged or removed meanwhile.
        for _ in range(MOST_ROUNDS):
            work = list(missing(output.study, output.store, share))
            if not (work or limit_jobs):
                return
            backlog = Backlog(output.study, output.store, work, self._timings)
            with self.progress.counting(sum(len(each.span) for each in work)):
                self._run(Round(output, backlog, limit_jobs))
            self.computed += self.progress.done
            limit_jobs = ()
            output.store.catalog.refresh(verify=self.shards == 1)
            output.claim()
        raise SimstudyError(f"new results in {output.store.folder} keep vanishing or being damaged")

    def _run(self, round_: Round) -> None:
        """However the round ends, what was finished is saved."""
        try:
            self._drive(round_)
        except BaseException:
            self._pool = None
            self.close()
            with suppress(SimstudyError):
                round_.output.claim()
            raise
        finally:
            round_.save_limits()

    def _drive(self, round_: Round) -> None:
        # Users' own methods may use libraries that hang in a forked process.
        fork = can_fork() and not has_own_methods(round_.study.condition)
        worth = WORTH_SHARING if self._pool else WORTH_FORKING if fork else WORTH_SPAWNING
        with ExitStack() as helpers, self.progress.compiling(lambda: self._help(round_, helpers)):
            while self.is_local and (round_.seconds_left() < worth or self.cores == 1):
                if not (job := round_.take(1)):
                    return
                round_.finished(job, job())
            # Workers that we start find the kernels cached, and do not all compile them at once.
            if self.client is None and self.cluster.name != "existing":
                round_.rehearsal()()
        if not self._pool and self.is_local:
            self._pool = self.enter_context(closing(LocalPool(self.cores, fork=fork))).drive
        elif not self._pool:
            from simstudy.run.workers.remote import remote_pool

            self._pool = self.enter_context(remote_pool(self.cluster, round_.output, self.client))
        self._pool(round_)

    def _help(self, round_: Round, helpers: ExitStack) -> None:
        """A second compiler works from the last model towards ours, and fills the cache."""
        if self.is_local and self.cores > 1 and len(round_.study.cells[0].models) > 1:
            helpers.enter_context(closing(Process())).send(round_.rehearsal(backwards=True))
