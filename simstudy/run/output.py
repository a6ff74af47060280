"""The output folder while a study runs in it."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from simstudy.errors import InputError
from simstudy.results import precision
from simstudy.run.progress import Progress
from simstudy.store.atomic import move, write_atomically, writing
from simstudy.store.columns import Rows
from simstudy.store.files import FILE_ROWS
from simstudy.store.layout import ESTIMATES, KEPT_MANIFEST, KEPT_OUTPUTS, MANIFEST, OUTPUTS
from simstudy.store.manifest import Manifest
from simstudy.store.reader import Store
from simstudy.store.tidy import compact, remove_abandoned_drafts, tidy
from simstudy.study.replicate import restate
from simstudy.study.spec import Study
from simstudy.version import NUMERICS

# Beyond this many small files, they are joined.
SMALL_FILES = 1000
# While tasks run, tidying takes about this share of the driver's time.
TIDY_SHARE, LONGEST_PAUSE = 0.02, 30.0


class Output:
    """Keeps a folder in line with a study. With `shards` above 1, that many runs share it."""

    def __init__(self, study: Study, store: Store, progress: Progress, shards: int) -> None:
        self.study, self.store, self.progress, self.shards = study, store, progress, shards
        self._own_files: set[str] = set()
        self._next_tidy = 0.0

    def claim(self) -> None:
        """Store the study, and bring the files in line with it."""
        store = self.store
        store.manifest.write(store.folder)
        for message in tidy(store.catalog, store.manifest, self._restate):
            self.progress.say(message)

    def is_taken(self) -> bool:
        """Whether another study has claimed the folder since."""
        return not self.store.manifest.is_in(self.store.folder)

    def receive(self, name: str) -> None:
        """Note a file that a worker has written, and tidy if it is time."""
        self._own_files.add(name)
        began = time.monotonic()
        # Two studies that both tidied would keep moving each other's files.
        if began >= self._next_tidy and not self.is_taken():
            self.claim()
            self.store.catalog.steadily(self._join_small_files)
            spent = time.monotonic() - began
            self._next_tidy = began + spent + min(spent / TIDY_SHARE, LONGEST_PAUSE)

    def _join_small_files(self) -> None:
        catalog, manifest = self.store.catalog, self.store.manifest
        # Shards would all join the same files, so each keeps to its own.
        small = [
            file
            for name, file in catalog.files.items()
            if file.place == ESTIMATES
            and (self.shards == 1 or name in self._own_files)
            and file.rows < FILE_ROWS // 2
            and all(piece.slot in manifest.places for piece in file.pieces)
        ]
        if len(small) > max(4, SMALL_FILES // self.shards):
            small.sort(key=lambda file: file.rows)
            joined = compact(catalog, manifest, small[: len(small) // 2 + 1])
            self._own_files |= {file.path.name for file in joined}

    def _restate(self, rows: Rows) -> Rows:
        study, old, (cell, name) = self.study, rows.outcome, self.store.manifest.places[rows.slot]
        lower, upper = restate(study.cells[cell], name, old.estimate, old.se, old.df, study.alpha)
        return rows._replace(outcome=replace(old, lower=lower, upper=upper))


def prepare(folder: Path) -> None:
    """Make a folder ready for a run, whether it is new or holds earlier results."""
    if any(path.is_file() for path in (folder, *folder.absolute().parents)):
        raise InputError(f"output: {folder} must be a folder, but a file is there")
    if (folder / MANIFEST).exists():
        _keep_other_numerics(folder, Manifest.read(folder))
    with writing(folder):
        (folder / ESTIMATES).mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(folder)


def _keep_other_numerics(folder: Path, earlier: Manifest) -> None:
    """This version cannot make those results again, so keep their outputs and their study."""
    if (numerics := earlier.record["numerics"]) == NUMERICS:
        return
    kept, outputs = (folder / name.format(numerics) for name in (KEPT_MANIFEST, KEPT_OUTPUTS))
    write_atomically(kept, earlier.text)
    for name in OUTPUTS:
        if (folder / name).exists() and not (outputs / name).exists():
            move(folder / name, outputs)
    warnings.warn(
        f"{folder} holds results of another version of simstudy (numerics {numerics}; this is "
        f"{NUMERICS}), whose numbers can differ. The two are never mixed, so every replication is "
        f"computed anew. simstudy.load({str(kept)!r}) opens the earlier results, and any report "
        f"of them is now in {outputs}.",
        stacklevel=1,
    )


def manifest_of(study: Study, counts: Sequence[int] | None = None) -> Manifest:
    """A study that runs to a precision starts with the most replications that it may need."""
    most = study.replications if study.precision is None else precision.ceiling(study.precision)
    manifest = Manifest.of(study.record(), counts or [most] * len(study.cells))
    if study.precision and (study.output / MANIFEST).exists():
        # Where an earlier run has found the counts, they hold.
        found = Manifest.read(study.output).counts
        if len(found) == len(study.cells) and manifest.with_counts(found).is_in(study.output):
            return manifest.with_counts(found)
    return manifest
