"""What a worker does: replicate for a while, write one file, and hand back the rest."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from simstudy.errors import SimstudyError
from simstudy.infer.outcome import Outcome
from simstudy.run.stopping import stop_if_asked
from simstudy.run.work import Work, weight
from simstudy.store.catalog import INCOMING
from simstudy.store.columns import Rows
from simstudy.store.files import FILE_ROWS, GROUP_ROWS, write_file
from simstudy.store.manifest import MANIFEST, Slot
from simstudy.study.replicate import replicate
from simstudy.study.spec import Cell

FIRST_BATCH = 8
# The kinds of work that this process has done.
_warm: set[int] = set()


class Order(NamedTuple):
    """Work, with all that a worker needs for it. Work of one `kind` has the same models."""

    work: Work
    cell: Cell
    slots: dict[str, Slot]
    kind: int

    def rehearse(self, seed: int, alpha: float) -> None:
        """Compile what the work needs, by one replication that is thrown away."""
        replicate(self.cell, self.work.names, seed, alpha, self.work.span[:1])
        _warm.add(self.kind)


@dataclass
class Receipt:
    file: str = ""
    # With its seconds; None where they include loading or compiling kernels.
    done: list[tuple[Work, float | None]] = field(default_factory=list)
    left: list[Work] = field(default_factory=list)
    # The cell, the model or test, and the reason, for each unusable fit of a first batch.
    failures: list[tuple[int, str, str]] = field(default_factory=list)

    @property
    def replications(self) -> int:
        return sum(len(work.span) for work, _ in self.done)


@dataclass
class Task:
    folder: Path
    seed: int
    alpha: float
    orders: list[Order]
    seconds: float
    # Seconds for each unit of weight, by kind, where known.
    paces: dict[int, float]

    def __call__(self) -> Receipt:
        if not (self.folder / MANIFEST).exists():
            raise SimstudyError(
                f"a worker cannot see {self.folder}: the output folder was removed, or is not "
                "on a file system that the workers share"
            )
        receipt, errors = Receipt(), list[BaseException]()
        # Sums that BLAS spreads over threads would depend on the number of cores.
        with threadpool_limits(1):
            parts = self._compute(receipt)
            saved = chain([next(parts)], _until_error(parts, errors))
            receipt.file = write_file(self.folder / INCOMING, saved).path.name
        if errors:
            raise errors[0]
        return receipt

    def _compute(self, receipt: Receipt) -> Iterator[Rows]:
        deadline, room = time.monotonic() + self.seconds, FILE_ROWS
        for rest, cell, slots, kind in self.orders:
            width = rows_stored(cell, rest.names)
            while rest.span and (not receipt.done or (room > 0 and time.monotonic() < deadline)):
                began = time.monotonic()
                pace = self.paces.get(kind) if kind in _warm else None
                affordable = int((deadline - began) / (pace * weight(cell))) if pace else 0
                work, rest = rest.split(max(1, min(affordable, GROUP_ROWS // width)))
                outcomes = replicate(cell, work.names, self.seed, self.alpha, work.span)
                stop_if_asked()
                for name in work.names:
                    yield Rows(slots[name], work.span.start, outcomes[name])
                    reasons = _first_failures(outcomes[name], work.span.start)
                    receipt.failures += [(work.cell, name, why) for why in reasons]
                room -= width * len(work.span)
                seconds = time.monotonic() - began
                receipt.done.append((work, seconds if kind in _warm else None))
                if kind in _warm:
                    self.paces[kind] = seconds / (len(work.span) * weight(cell))
                else:
                    _warm.add(kind)
                    deadline += seconds
            if rest.span:
                receipt.left.append(rest)


def _until_error(parts: Iterator[Rows], errors: list[BaseException]) -> Iterator[Rows]:
    """So that what was computed before an error or Ctrl-C is still saved."""
    try:
        yield from parts
    except (Exception, KeyboardInterrupt) as error:
        errors.append(error)


def rows_stored(cell: Cell, names: tuple[str, ...]) -> int:
    return sum(max(1, len(cell.truths[name])) for name in names)


def _first_failures(outcome: Outcome, start: int) -> list[str]:
    first = slice(max(0, FIRST_BATCH - start))
    unusable = ~outcome.usable[first]
    return [outcome.reasons[code] for code in outcome.reason[first][unusable]]
