"""Computing what a folder lacks. An engine keeps its workers and timings from call to call."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from itertools import zip_longest
from typing import Any

from simstudy.errors import SimstudyError
from simstudy.results import precision
from simstudy.run.cluster import Cluster
from simstudy.run.output import Output, manifest_of, prepare
from simstudy.run.progress import Progress
from simstudy.run.round import Round
from simstudy.run.tasks.backlog import Backlog, Paces
from simstudy.run.tasks.task import Job
from simstudy.run.tasks.work import Share, everything, missing
from simstudy.run.workers.dispatch import Workers
from simstudy.store.catalog import Catalog
from simstudy.store.reader import Store
from simstudy.study.spec import Study

MOST_ROUNDS = 5


class Engine(AbstractContextManager):
    """With `shards` above 1, that many engines work on the folder at once."""

    def __init__(
        self, cluster: Cluster, progress: Progress, client: Any = None, shards: int = 1
    ) -> None:
        self.progress, self.shards = progress, shards
        self.computed = 0
        self._workers = Workers(cluster, progress, client)
        self._paces = Paces()
        self._catalog: Catalog | None = None

    def __exit__(self, *_: object) -> None:
        self._workers.close()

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
        if output.study.precision is None:
            self._compute(output, share, limit_jobs)
        else:
            self._reach_precision(output, list(share))
            self._compute(output, {}, limit_jobs)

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
            work = missing(output.store, share)
            if not (work or limit_jobs):
                return
            backlog = Backlog(output.study, output.store, work, self._paces)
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
            self._workers.drive(round_)
        except BaseException:
            self._workers.close()
            with suppress(SimstudyError):
                round_.output.claim()
            raise
        finally:
            round_.save_limits()
