"""Reading a results folder. This needs nothing but the folder, and changes nothing in it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy.infer.outcome import Outcome, join
from simstudy.numeric.arrays import Ints
from simstudy.store.catalog import Catalog
from simstudy.store.layout import KEPT_MANIFEST
from simstudy.store.manifest import Manifest

WINDOW = 1 << 14


class Stored(NamedTuple):
    """Replication numbers, rising, and their results. The arrays must not be written to."""

    replications: Ints
    outcome: Outcome


# By the name of the model or test. One that has no rows is left out.
Block = dict[str, Stored]


@dataclass(frozen=True, eq=False)
class Store:
    """The rows of one study, each once, wherever in the folder they lie."""

    manifest: Manifest
    catalog: Catalog

    @property
    def folder(self) -> Path:
        return self.catalog.folder

    @property
    def record(self) -> Mapping[str, Any]:
        """`Study.record()`, with `format`, `versions` and each cell's own `replications`."""
        return self.manifest.record

    def with_counts(self, counts: Sequence[int]) -> "Store":
        return Store(self.manifest.with_counts(counts), self.catalog)

    def done(self) -> list[dict[str, int]]:
        """For each cell, how many replications of each model and test are on disk."""
        gaps = self.catalog.gaps
        return [
            {name: count - sum(map(len, gaps(slot, range(count)))) for name, slot in slots.items()}
            for slots, count in zip(self.manifest.slots, self.manifest.counts, strict=True)
        ]

    def blocks(self, cells: Iterable[int] | None = None) -> Iterator[tuple[int, Block]]:
        """Each cell's index and the block of each of its windows."""
        for cell in range(len(self.manifest.counts)) if cells is None else cells:
            yield from ((cell, block) for _, block in self.windows(cell))
        self.catalog.release()

    def windows(self, cell: int, count: int | None = None) -> Iterator[tuple[range, Block]]:
        """The first `count` replications, or all, in stretches that do not depend on the files."""
        replications = range(count or self.manifest.counts[cell])
        for start in replications[::WINDOW]:
            if block := self.read(cell, window := replications[start : start + WINDOW]):
                yield window, block

    def read(self, cell: int, window: range) -> Block:
        block = {}
        for name, slot in self.manifest.slots[cell].items():
            if found := self.catalog.read(slot, window):
                numbers = np.concatenate([np.arange(rows.start, rows.span.stop) for rows in found])
                block[name] = Stored(numbers, join([rows.outcome for rows in found]))
        return block


def open_store(folder: "Store | Path | str") -> Store:
    """Open a folder, checking every file in it. An open store is handed back as it is.

    The path of an earlier study that was kept in a folder opens the rows of that study.
    """
    if isinstance(folder, Store):
        return folder
    path = Path(folder).expanduser().absolute()
    if path.match(KEPT_MANIFEST.format("*")):
        return Store(Manifest.read(path.parent, path.name), Catalog(path.parent))
    return Store(Manifest.read(path), Catalog(path))
