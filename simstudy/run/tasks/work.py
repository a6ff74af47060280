"""What is left to do, and how it is shared among shards."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from simstudy.generate.spec import DataSpec
from simstudy.model.spec import ModelSpec
from simstudy.store.reader import Store
from simstudy.store.spans import union
from simstudy.study.spec import Cell, Study

# The replications that are asked for, by cell.
Share = dict[int, list[range]]

# A data set costs about this many rows more than it has.
FIXED_ROWS = 100
# A shard takes this many stretches of the study, so that none gets only the costly cells.
STRETCHES = 8


class Work(NamedTuple):
    """Replications of one cell that lack the same models and tests."""

    cell: int
    names: tuple[str, ...]
    span: range
    # Work of one kind has the same models.
    kind: int
    # Of one replication.
    weight: float
    rows_stored: int

    @property
    def load(self) -> float:
        return self.weight * len(self.span)

    def split(self, count: int) -> tuple["Work", "Work"]:
        return self._replace(span=self.span[:count]), self._replace(span=self.span[count:])


def weight(cell: Cell) -> float:
    """The cost of a replication, relative to others with the same models."""
    return cell.data.expected_rows + FIXED_ROWS


def rows_stored(cell: Cell, names: Iterable[str]) -> int:
    """By one replication of these models and tests."""
    return sum(len(cell.truths[name]) for name in names)


def everything(counts: Sequence[int]) -> Share:
    return {cell: [range(count)] for cell, count in enumerate(counts)}


def missing(study: Study, store: Store, share: Share) -> Iterator[Work]:
    """What the folder lacks of a share, cut wherever the models that lack it change."""
    for index, spans in share.items():
        cell = study.cells[index]
        gaps = {
            name: [gap for span in spans for gap in store.catalog.gaps(slot, span)]
            for name, slot in store.manifest.slots[index].items()
        }
        edges = {edge for own in gaps.values() for gap in own for edge in (gap.start, gap.stop)}
        for start, stop in pairwise(sorted(edges)):
            if names := tuple(n for n, own in gaps.items() if any(start in gap for gap in own)):
                size = weight(cell), rows_stored(cell, names)
                yield Work(index, names, range(start, stop), _kind(cell, names), *size)


def _kind(cell: Cell, names: tuple[str, ...]) -> int:
    source = cell.data.model if isinstance(cell.data, DataSpec) else None
    models = [m if isinstance(m, ModelSpec) else str(m.content()) for m in cell.models.values()]
    return hash((names, source, *models))


def deal(share: Share, study: Study, shards: int) -> list[Share]:
    """A share for each shard, of about equal cost."""
    if study.precision is not None:
        # When a cell stops depends on all its replications, so it is not divided.
        listed = list(share.items())
        return [dict(listed[shard::shards]) for shard in range(shards)]
    dealt: list[Share] = [{} for _ in range(shards)]
    # Whole numbers, so that every machine deals alike.
    costs = {cell: round(weight(study.cells[cell])) for cell in share}
    total = sum(costs[cell] * len(span) for cell, spans in share.items() for span in spans)
    stretch, spent = max(1, -(-total // (shards * STRETCHES))), 0
    for cell, spans in share.items():
        for span in spans:
            while span:
                turn, into = divmod(spent, stretch)
                taken = span[: -(-(stretch - into) // costs[cell])]
                own = dealt[turn % shards]
                own[cell] = union([*own.get(cell, []), taken])
                spent, span = spent + costs[cell] * len(taken), span[len(taken) :]
    return dealt
