"""Making `estimates/` hold each row of the present study once, and no other.

Any number of processes may do this at once, and be killed at any step, without locks. A row is
dropped from a file only after it was seen in, or written to, a file of lower rank. So the
lowest-ranked copy of a row is never removed but for a lower one, and no row is ever lost.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from simstudy.store.atomic import move, writing
from simstudy.store.catalog import Catalog
from simstudy.store.columns import Rows
from simstudy.store.files import FILE_ROWS, File, Piece, write_file
from simstudy.store.layout import DAMAGED, ESTIMATES, INCOMING, SET_ASIDE
from simstudy.store.manifest import Manifest, Slot
from simstudy.store.spans import union, without

PASSES = 10
ABANDONED_AFTER = 3600.0

# Gives rows of another alpha the intervals of their slot's.
Restate = Callable[[Rows], Rows]


def tidy(catalog: Catalog, manifest: Manifest, restate: Restate | None = None) -> list[str]:
    """Return what users are to be told. Without `restate`, rows of another alpha are left aside."""
    tidier = _Tidier(catalog, manifest, restate)
    for _ in range(PASSES):
        catalog.refresh()
        if not catalog.steadily(tidier.sweep):
            break
    catalog.release()
    return list(tidier.messages())


def compact(catalog: Catalog, manifest: Manifest, files: list[File]) -> list[File]:
    """Join tidy files into few. The new ones are left in `incoming/`."""
    pieces = [piece for file in files for piece in file.pieces]
    pieces.sort(key=lambda piece: (manifest.places[piece.slot], piece.span.start))
    joined = _copy(catalog, pieces)
    for file in files:
        _remove(catalog, file)
    return joined


def remove_abandoned_drafts(folder: Path) -> None:
    """Delete what writers left when they were killed."""
    for draft in (folder / INCOMING).glob(".*.tmp"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > ABANDONED_AFTER:
                draft.unlink()


class _Tidier:
    def __init__(self, catalog: Catalog, manifest: Manifest, restate: Restate | None) -> None:
        self.catalog, self.manifest, self.restate = catalog, manifest, restate
        # What users are told. The counts are of replications of one model or test.
        self.set_aside: Counter[str] = Counter()
        self.taken_back = self.restated = 0
        self.damaged: list[Path] = []

    def sweep(self) -> bool:
        """Look at every file, from the lowest rank up, and say whether anything changed."""
        # A damaged file may have hidden a sound copy of itself.
        found_damage = bool(self.catalog.damaged)
        while self.catalog.damaged:
            self.damaged.append(self.catalog.damaged.pop())
            move(self.damaged[-1], self.catalog.folder / DAMAGED)
        # The replications of the files so far, which later files need not keep.
        self.seen: dict[Slot, list[range]] = defaultdict(list)
        # What the study wants and no file holds, by key and then by slot.
        self.lacking: dict[str, dict[Slot, list[range]]] = defaultdict(dict)
        for slot in self.manifest.places:
            if gaps := self.catalog.gaps(slot, self._wanted(slot)):
                self.lacking[slot.key][slot] = gaps
        before = {file: file.place for file in self.catalog.files.values()}
        ranked = sorted(before, key=lambda file: file.rank)
        arriving = [holder for file in ranked for holder in self._sort_out(file)]
        # Last, so that even a reader who looks now finds no row twice.
        for file in arriving:
            self._put(file, ESTIMATES)
        return found_damage or before != {file: file.place for file in self.catalog.files.values()}

    def messages(self) -> Iterator[str]:
        folder = self.catalog.folder
        for path in self.damaged:
            yield f"Moved the damaged file {path} to {folder / DAMAGED}."
        if self.set_aside:
            yield (
                f"Set aside {self.set_aside.total():,} results of {', '.join(self.set_aside)} that "
                f"are outdated or no longer part of the study. They stay in {folder / SET_ASIDE}, "
                "and come back if the change is undone."
            )
        if self.taken_back:
            yield f"Took back {self.taken_back:,} results that had been set aside."
        if self.restated:
            yield f"Restated the intervals of {self.restated:,} results at the new alpha."

    def _wanted(self, slot: Slot) -> range:
        place = self.manifest.places.get(slot)
        return range(self.manifest.counts[place[0]] if place else 0)

    def _sort_out(self, file: File) -> list[File]:
        """Deal with one file, and return those that now hold its wanted rows."""
        kept, aside, relabelled, restated = (list[Piece]() for _ in range(4))
        for piece in file.pieces:
            slot, wanted, loans = piece.slot, self._wanted(piece.slot), self._lend(piece)
            for loan in loans:
                (relabelled if loan.slot.alpha == slot.alpha else restated).append(loan)
            for new in map(piece.within, without(piece.span, self.seen[slot])):
                if (own := new.within(wanted)).span:
                    kept.append(own)
                aside += map(new.within, without(new.span, [wanted, *(to.span for to in loans)]))
            self.seen[slot] = union([*self.seen[slot], piece.span])
        arriving = _copy(self.catalog, relabelled) + _copy(self.catalog, restated, self.restate)
        self.restated += sum(len(piece.span) for piece in restated)
        if file.place == SET_ASIDE:
            self.taken_back += sum(len(piece.span) for piece in kept + relabelled + restated)
        else:
            for piece in aside:
                self.set_aside[piece.slot.model] += len(piece.span)
        if kept == file.pieces:
            return [file, *arriving]
        if aside == file.pieces:
            self._put(file, SET_ASIDE)
            return arriving
        arriving += _copy(self.catalog, kept)
        for written in _copy(self.catalog, aside):
            self._put(written, SET_ASIDE)
        _remove(self.catalog, file)
        return arriving

    def _lend(self, piece: Piece) -> list[Piece]:
        """Parts of it, labelled as the slots that lack them: those of other factors or alpha."""
        loans = []
        lacking = self.lacking.get(piece.slot.key, {})
        for slot, gaps in list(lacking.items()):
            if slot.alpha == piece.slot.alpha or self.restate:
                loans += [part._replace(slot=slot) for part in map(piece.within, gaps) if part.span]
                lacking[slot] = [left for gap in gaps for left in without(gap, [piece.span])]
                if not lacking[slot]:
                    del lacking[slot]
        return loans

    def _put(self, file: File, place: str) -> None:
        if file.place != place:
            file.path = move(file.path, self.catalog.folder / place)


def _copy(catalog: Catalog, pieces: list[Piece], restate: Restate | None = None) -> list[File]:
    """Into new files that outrank their sources."""
    generation = 1 + max((piece.file.generation for piece in pieces), default=0)
    batches: dict[int, list[Piece]] = defaultdict(list)
    size = 0
    for piece in pieces:
        batches[size // FILE_ROWS].append(piece)
        size += piece.size
    written = []
    for batch in batches.values():
        # Read first: a source that has moved is not a failure to write.
        parts = [restate(rows) if restate else rows for rows in map(catalog.read_piece, batch)]
        written.append(write_file(catalog.folder / INCOMING, parts, generation))
        catalog.add(written[-1])
    return written


def _remove(catalog: Catalog, file: File) -> None:
    with writing(file.path):
        file.path.unlink(missing_ok=True)
    catalog.forget(file)
