"""Computing what a folder lacks. An engine keeps its workers and timings from call to call."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from simstudy.errors import InputError, SimstudyError
from simstudy.infer.outcome import Outcome
from simstudy.run import precision
from simstudy.run.backlog import Backlog, Paces
from simstudy.run.notices import FailureNotice
from simstudy.run.pool import Job, Listed, Source
from simstudy.run.progress import Progress
from simstudy.run.settings import Cluster
from simstudy.run.task import Receipt, Task
from simstudy.run.work import Share, Work, everything, missing
from simstudy.run.workers import Workers
from simstudy.store.atomic import writing
from simstudy.store.catalog import ESTIMATES, Catalog
from simstudy.store.files import FILE_ROWS
from simstudy.store.manifest import MANIFEST, Manifest
from simstudy.store.reader import Store
from simstudy.store.tidy import compact, remove_abandoned_drafts, tidy
from simstudy.study.replicate import restate
from simstudy.study.spec import Study

# Beyond this many small files, they are joined.
SMALL_FILES = 1000
# While tasks run, tidying takes about this share of the driver's time.
TIDY_SHARE, LONGEST_PAUSE = 0.02, 30.0
ATTEMPTS = 5


class Engine:
    """With `shards` above 1, that many engines work on the folder at once."""

    def __init__(
        self, cluster: Cluster, progress: Progress, client: Any = None, shards: int = 1
    ) -> None:
        self.progress, self.shards = progress, shards
        self.paces = Paces()
        self.workers = Workers(cluster, progress, client)
        self.computed = 0
        self._catalog: Catalog | None = None
        self._own_files: set[str] = set()
        self._failures = FailureNotice(progress)

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    def open(self, study: Study, counts: Sequence[int] | None = None) -> Store:
        """Make the output folder this study's, with `counts` replications in its cells."""
        folder = study.output.absolute()
        manifest = manifest_of(study)
        if self._catalog is None or self._catalog.folder != folder:
            if any(path.is_file() for path in (folder, *folder.parents)):
                raise InputError(f"output: {study.output} must be a folder, but a file is there")
            earlier = Manifest.read(folder) if (folder / MANIFEST).exists() else None
            # Where a run to a precision has found its counts, they hold.
            if study.precision and earlier and earlier.is_but_for_counts(manifest):
                manifest = earlier
            with writing(folder):
                (folder / ESTIMATES).mkdir(parents=True, exist_ok=True)
            remove_abandoned_drafts(folder)
            self._catalog = Catalog(folder, verify=self.shards == 1)
        store = Store(manifest.with_counts(list(counts)) if counts else manifest, self._catalog)
        self.claim(study, store)
        return store

    def fill(self, study: Study, counts: Sequence[int] | None = None) -> Store:
        """Compute and store the replications that are missing, and write no report."""
        store = self.open(study, counts)
        share = everything(store.manifest.counts)
        if counts is None:
            return self.complete(study, store, share)
        self._compute(study, store, share)
        return store

    def complete(self, study: Study, store: Store, share: Share) -> Store:
        """Compute a share of an open folder, to the study's count or precision."""
        if study.precision is None:
            self._compute(study, store, share)
            return store
        counts = dict.fromkeys(share, precision.FIRST_LOOK)
        looking = dict(counts)
        while looking:
            self._compute(study, store, {cell: [range(n)] for cell, n in looking.items()})
            following = {cell: precision.next_look(store, cell, n) for cell, n in looking.items()}
            looking = {cell: n for cell, n in following.items() if n != counts[cell]}
            counts |= looking
        if len(counts) < len(study.cells):
            return store
        store = Store(
            store.manifest.with_counts([counts[c] for c in sorted(counts)]), store.catalog
        )
        store.manifest.write(store.folder)
        tidy(store.catalog, store.manifest)
        return store

    def run_jobs(self, study: Study, jobs: Iterable[Job], receive: Callable[[Any], None]) -> None:
        """Run other picklable jobs, of about a second each, on the same workers."""
        source = Listed(jobs, receive)
        self.workers.drive(source, study, lambda: len(source.jobs) - 1.0, lambda: None)

    def claim(self, study: Study, store: Store) -> None:
        """Store the study, and bring the files in line with it."""

        def at_alpha(cell: int, name: str, old: Outcome) -> Outcome:
            lower, upper = restate(
                study.cells[cell], name, old.estimate, old.se, old.df, study.alpha
            )
            return replace(old, lower=lower, upper=upper)

        store.manifest.write(store.folder)
        for message in tidy(store.catalog, store.manifest, at_alpha).messages(store.folder):
            self.progress.say(message)

    def received(self, store: Store, receipt: Receipt) -> None:
        self._own_files.add(receipt.file)
        self.computed += receipt.replications
        self._failures.note(store.manifest, receipt)

    def join_small_files(self, store: Store) -> None:
        # Shards would all join the same files, so each keeps to its own.
        small = [
            file
            for name, file in store.catalog.files.items()
            if file.place == ESTIMATES
            and (self.shards == 1 or name in self._own_files)
            and file.rows < FILE_ROWS // 2
            and all(piece.slot in store.manifest.places for piece in file.pieces)
        ]
        if len(small) > max(4, SMALL_FILES // self.shards):
            small.sort(key=lambda file: file.rows)
            joined = compact(store.catalog, store.manifest, small[: len(small) // 2 + 1])
            self._own_files |= {file.path.name for file in joined}

    def _compute(self, study: Study, store: Store, share: Share) -> None:
        # A second round is needed only if a new file was damaged or removed meanwhile.
        for _ in range(ATTEMPTS):
            if not (work := missing(store, share)):
                return
            source = _Replications(self, study, store, work)
            with self.progress.counting(sum(len(w.span) for w in work)), self._saving(study, store):
                self.workers.drive(source, study, source.backlog.seconds_left, source.warm)
            store.catalog.refresh(verify=self.shards == 1)
            self.claim(study, store)
        raise SimstudyError(f"new results in {store.folder} keep vanishing or being damaged")

    @contextmanager
    def _saving(self, study: Study, store: Store) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.workers.close()
            with suppress(SimstudyError):
                self.claim(study, store)
            raise


class _Replications(Source):
    """The tasks of one round, and what the driver does as they come back."""

    def __init__(self, engine: Engine, study: Study, store: Store, work: list[Work]) -> None:
        self.engine, self.study, self.store = engine, study, store
        self.backlog = Backlog(study, store, work, engine.paces)
        self.workers, self.next_tidy = 1, 0.0

    def warm(self) -> None:
        for order in self.backlog.untried():
            order.rehearse(self.study.seed, self.study.alpha)

    def take(self, workers: int) -> Task | None:
        self.workers = workers
        return self.backlog.take(workers)

    def finished(self, job: Task, result: Receipt) -> None:
        self.backlog.settle(result)
        self.engine.received(self.store, result)
        self.engine.progress.advance(
            result.replications, self.backlog.seconds_left() / self.workers
        )
        began = time.monotonic()
        # If another study has taken the folder, the two would keep moving each other's files.
        if began >= self.next_tidy and self.store.manifest.is_in(self.store.folder):
            self.engine.claim(self.study, self.store)
            self.store.catalog.steadily(lambda: self.engine.join_small_files(self.store))
            spent = time.monotonic() - began
            self.next_tidy = began + spent + min(spent / TIDY_SHARE, LONGEST_PAUSE)

    def lost(self, job: Task) -> None:
        self.backlog.put_back(order.work for order in job.orders)


def manifest_of(study: Study) -> Manifest:
    """A study that runs to a precision starts with the most replications that it may need."""
    most = study.replications if study.precision is None else precision.ceiling(study.precision)
    return Manifest.of(study.record(), most)
