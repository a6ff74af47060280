"""Making `estimates/` hold each row of the present study once, and no other.

Any number of processes may do this at once, and be killed at any step, without locks. A row is
dropped from a file only after it was seen in, or written to, a file of lower rank. So the
lowest-ranked copy of a row is never removed but for a lower one, and no row is ever lost.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from simstudy.infer.outcome import Outcome
from simstudy.store.atomic import move, writing
from simstudy.store.catalog import Catalog
from simstudy.store.columns import Rows
from simstudy.store.files import FILE_ROWS, File, Piece, write_file
from simstudy.store.layout import DAMAGED, ESTIMATES, INCOMING, SET_ASIDE
from simstudy.store.manifest import Manifest, Slot
from simstudy.store.spans import overlap, union, without

PASSES = 10
ABANDONED_AFTER = 3600.0

# Gives the outcome of a cell's model or test its intervals at the present alpha.
Restate = Callable[[int, str, Outcome], Outcome]


class Part(NamedTuple):
    """Replications of a stored piece, and the slot under which they are to be kept."""

    file: File
    piece: Piece
    span: range
    slot: Slot


def tidy(catalog: Catalog, manifest: Manifest, restate: Restate | None = None) -> list[str]:
    """Return what users are to be told. Without `restate`, rows of another alpha are left aside."""
    tidier = _Tidier(catalog, manifest, restate)
    for _ in range(PASSES):
        catalog.refresh()
        if not catalog.steadily(tidier.sweep):
            break
    catalog.release()
    return list(tidier.messages())


def compact(catalog: Catalog, manifest: Manifest, files: Iterable[File]) -> list[File]:
    """Join tidy files into few. The new ones are left in `incoming/`."""
    parts = [Part(file, piece, piece.span, piece.slot) for file in files for piece in file.pieces]
    parts.sort(key=lambda part: (manifest.places[part.slot], part.span.start))
    joined = _write(catalog, parts, lambda p: catalog.read_piece(p.file, p.piece, p.span))
    for file in {part.file for part in parts}:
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
        while self.catalog.damaged:
            self.damaged.append(self.catalog.damaged.pop())
            move(self.damaged[-1], self.catalog.folder / DAMAGED)
        # The replications of the files so far, which later files need not keep.
        self.seen: dict[Slot, list[range]] = defaultdict(list)
        # What the study wants and no file holds, by key and then by slot.
        self.lacking: dict[str, dict[Slot, list[range]]] = defaultdict(dict)
        for slot in self.manifest.places:
            if gaps := without(self._wanted(slot), self.catalog.covered(slot)):
                self.lacking[slot.key][slot] = gaps
        before = {file: file.place for file in self.catalog.files.values()}
        ranked = sorted(before, key=lambda file: file.rank)
        arriving = [holder for file in ranked for holder in self._sort_out(file)]
        # Last, so that even a reader who looks now finds no row twice.
        for file in arriving:
            self._put(file, ESTIMATES)
        return before != {file: file.place for file in self.catalog.files.values()}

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
        kept, lent, aside = [], [], []
        for piece in file.pieces:
            slot, wanted = piece.slot, self._wanted(piece.slot)
            lent += (loans := self._lend(file, piece))
            for span in without(piece.span, self.seen[slot]):
                if own := overlap(span, wanted):
                    kept.append(Part(file, piece, own, slot))
                rest = without(span, [wanted, *(loan.span for loan in loans)])
                aside += [Part(file, piece, left, slot) for left in rest]
            self.seen[slot] = union([*self.seen[slot], piece.span])
        if file.place == SET_ASIDE:
            self.taken_back += sum(len(part.span) for part in kept + lent)
        else:
            for part in aside:
                self.set_aside[part.slot.model] += len(part.span)
        size = sum(len(piece.span) for piece in file.pieces)
        arriving = _write(self.catalog, lent, self._relabelled)
        if sum(len(part.span) for part in kept) == size:
            return [file, *arriving]
        if sum(len(part.span) for part in aside) == size:
            self._put(file, SET_ASIDE)
            return arriving
        arriving += _write(self.catalog, kept, self._relabelled)
        for written in _write(self.catalog, aside, self._relabelled):
            self._put(written, SET_ASIDE)
        _remove(self.catalog, file)
        return arriving

    def _lend(self, file: File, piece: Piece) -> list[Part]:
        """Fill gaps in slots of the same content, whose factors or alpha alone differ."""
        loans = []
        lacking = self.lacking.get(piece.slot.key, {})
        for slot, gaps in list(lacking.items()):
            if slot.alpha == piece.slot.alpha or self.restate:
                spans = filter(None, (overlap(gap, piece.span) for gap in gaps))
                loans += [Part(file, piece, span, slot) for span in spans]
                lacking[slot] = [left for gap in gaps for left in without(gap, [piece.span])]
                if not lacking[slot]:
                    del lacking[slot]
        return loans

    def _relabelled(self, part: Part) -> Outcome:
        outcome = self.catalog.read_piece(part.file, part.piece, part.span)
        if self.restate and part.slot.alpha != part.piece.slot.alpha:
            self.restated += len(part.span)
            return self.restate(*self.manifest.places[part.slot], outcome)
        return outcome

    def _put(self, file: File, place: str) -> None:
        if file.place != place:
            file.path = move(file.path, self.catalog.folder / place)


def _write(catalog: Catalog, parts: list[Part], read: Callable[[Part], Outcome]) -> list[File]:
    """Copy parts into new files that outrank their sources."""
    generation = 1 + max((part.file.generation for part in parts), default=0)
    batches: dict[int, list[Part]] = defaultdict(list)
    size = 0
    for part in parts:
        batches[size // FILE_ROWS].append(part)
        size += len(part.span) * len(part.piece.terms)
    written = []
    for batch in batches.values():
        # Read first: a source that has moved is not a failure to write.
        rows = [Rows(part.slot, part.span.start, read(part)) for part in batch]
        written.append(write_file(catalog.folder / INCOMING, rows, generation))
        catalog.add(written[-1])
    return written


def _remove(catalog: Catalog, file: File) -> None:
    with writing(file.path):
        file.path.unlink(missing_ok=True)
    catalog.forget(file)
