"""Which files a results folder holds, and which replications they cover.

Other processes may move or replace files at any moment. Whatever a file holds is in another
before it goes, so on `FileNotFoundError` it is always right to refresh and try again.
"""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from simstudy.store.atomic import StorageError
from simstudy.store.columns import Columns, Rows
from simstudy.store.files import DamagedError, File, Piece, open_file
from simstudy.store.layout import ESTIMATES, INCOMING, SET_ASIDE
from simstudy.store.manifest import Slot
from simstudy.store.spans import overlap, without

PLACES = (INCOMING, SET_ASIDE, ESTIMATES)
LISTINGS = 4
GROUPS_HELD = 32
ATTEMPTS = 100

T = TypeVar("T")


class Catalog:
    """`files` are by name. `copies` says where each slot's rows lie, perhaps more than once."""

    def __init__(self, folder: Path, *, verify: bool = True) -> None:
        self.folder = folder
        self.files: dict[str, File] = {}
        self.damaged: list[Path] = []
        self.copies: dict[Slot, set[Piece]] = defaultdict(set)
        # Names that were once found damaged, and are always checked.
        self._suspect: set[str] = set()
        self._groups: dict[tuple[File, int], Columns] = {}
        self.refresh(verify=verify)

    def refresh(self, *, verify: bool = False) -> None:
        """Look at the folder again. Without `verify`, a checksum waits until its file is read."""
        self.steadily(lambda: self._scan(verify), refresh=False)

    def steadily(self, action: Callable[[], T], *, refresh: bool = True) -> T:
        """Do `action`, again if another process took a file from under it."""
        for _ in range(ATTEMPTS):
            try:
                return action()
            except DamagedError:
                self.refresh(verify=True)
            except OSError as error:
                # On NFS, a file that another node removes goes stale.
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise StorageError(f"cannot use {self.folder}: {error}") from error
                if refresh:
                    self.refresh()
        raise StorageError(f"the files in {self.folder} keep moving; try again when other runs end")

    def listed(self, place: str) -> list[str]:
        try:
            names = os.listdir(self.folder / place)  # noqa: PTH208 (paths cost ten times as much)
        except FileNotFoundError:
            return []
        return [name for name in names if name.endswith(".parquet") and name[0] not in "._"]

    def add(self, file: File) -> None:
        self.files[file.path.name] = file
        for piece in file.pieces:
            self.copies[piece.slot].add(piece)

    def forget(self, file: File) -> None:
        del self.files[file.path.name]
        for piece in file.pieces:
            self.copies[piece.slot].discard(piece)

    def gaps(self, slot: Slot, span: range) -> list[range]:
        """The replications of `span` that no file holds."""
        return without(span, (piece.span for piece in self.copies[slot]))

    def read_piece(self, piece: Piece) -> Rows:
        """A row group is held until all its rows were asked for, or newer ones crowd it out."""
        where = piece.file, piece.group
        group = self._groups.pop(where, None) or piece.file.read_group(piece.group)
        group.unread -= piece.size
        if group.unread > 0:
            self._groups[where] = group
        if len(self._groups) > GROUPS_HELD:
            del self._groups[next(iter(self._groups))]
        outcome = group.outcome(piece.row, len(piece.span), piece.terms)
        return Rows(piece.slot, piece.span.start, outcome)

    def read(self, slot: Slot, window: range) -> list[Rows]:
        """The slot's replications inside the window, in order and each once."""
        return self.steadily(lambda: list(map(self.read_piece, self._sources(slot, window))))

    def release(self) -> None:
        """Free the rows that reading has kept in memory."""
        self._groups.clear()

    def _sources(self, slot: Slot, window: range) -> Iterator[Piece]:
        found = (piece for piece in self.copies[slot] if overlap(piece.span, window))
        for piece in sorted(found, key=lambda piece: (piece.span.start, piece.file.rank)):
            if (unread := piece.within(window)).span:
                yield unread
                window = range(unread.span.stop, window.stop)

    def _places(self) -> dict[str, str]:
        """Where each file lies. A moving one can slip a listing, so look until two agree."""
        places: dict[str, str] | None = None
        for _ in range(LISTINGS):
            earlier = places
            places = {name: place for place in PLACES for name in self.listed(place)}
            if places == earlier:
                break
        return places or {}

    def _scan(self, verify: bool) -> None:
        places = self._places()
        for name in self.files.keys() - places.keys():
            self.forget(self.files[name])
        self.damaged = []
        for name, place in places.items():
            file = self.files.get(name)
            try:
                if file is None:
                    self.add(file := open_file(self.folder / place / name))
                if file.place != place:
                    file.path = self.folder / place / name
                if verify or name in self._suspect:
                    file.verify()
            except DamagedError:
                self._suspect.add(name)
                self.damaged.append(self.folder / place / name)
                if file:
                    self.forget(file)
