"""What a worker does: replicate for a while, write one file, and hand back the rest."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from simstudy.errors import SimstudyError
from simstudy.infer.outcome import Outcome
from simstudy.run.stopping import stop_if_asked
from simstudy.run.tasks.work import Work
from simstudy.store.columns import Rows
from simstudy.store.files import FILE_ROWS, GROUP_ROWS, write_file
from simstudy.store.layout import INCOMING, MANIFEST
from simstudy.store.manifest import Slot
from simstudy.study.replicate import replicate
from simstudy.study.spec import Cell

Job = Callable[[], Any]

# Users are warned of a cell in which all of this many first fits fail.
FIRST_FITS = 8
# A task leaves this share of its time unused, since ever smaller batches would have to fill it.
UNUSED = 0.15
# This process's seconds for each unit of weight, by kind of work. A kind is entered when its
# kernels are loaded, and is infinitely slow until it has been timed.
_paces: dict[int, float] = {}


class Order(NamedTuple):
    """Work, with all that a worker needs for it."""

    work: Work
    cell: Cell
    slots: dict[str, Slot]


@dataclass
class Receipt:
    """What a task has done, and what it had no time for."""

    file: str = ""
    # With its seconds; None where they include loading or compiling kernels.
    done: list[tuple[Work, float | None]] = field(default_factory=list)
    left: list[Work] = field(default_factory=list)
    # The cell, the model or test, and the reason, for each of the first fits that is unusable.
    failures: list[tuple[int, str, str]] = field(default_factory=list)


@dataclass
class Task:
    """It stops after `seconds`, but does at least one replication."""

    folder: Path
    seed: int
    alpha: float
    orders: list[Order]
    seconds: float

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
        deadline, room = time.perf_counter() + self.seconds, FILE_ROWS
        for rest, cell, slots in self.orders:
            kind, width = rest.kind, rest.rows_stored
            while rest.span:
                began = time.perf_counter()
                if receipt.done and (room <= 0 or deadline - began < UNUSED * self.seconds):
                    receipt.left.append(rest)
                    break
                affordable = int((deadline - began) / (_paces.get(kind, inf) * rest.weight))
                work, rest = rest.split(max(1, min(affordable, GROUP_ROWS // width)))
                outcomes = replicate(cell, work.names, self.seed, self.alpha, work.span)
                stop_if_asked()
                for name in work.names:
                    yield Rows(slots[name], work.span.start, outcomes[name])
                    receipt.failures += _first_failures(work, name, outcomes[name])
                room -= width * len(work.span)
                seconds = time.perf_counter() - began
                receipt.done.append((work, seconds if kind in _paces else None))
                if kind in _paces:
                    _paces[kind] = seconds / work.load
                else:
                    _paces[kind] = inf
                    deadline += seconds


def rehearse(orders: list[Order], seed: int, alpha: float, backwards: bool) -> None:
    """Compile, or load, what the orders need, by replications that are thrown away.

    `backwards` takes the last model first, to meet a process that has begun with the first.
    """
    for work, cell, _ in reversed(orders) if backwards else orders:
        if work.kind not in _paces:
            models = [(name,) for name in reversed(work.names) if name in cell.models]
            for names in [*models, work.names] if backwards else [work.names]:
                replicate(cell, names, seed, alpha, work.span[:1])
                stop_if_asked()
            _paces[work.kind] = inf


def _until_error(parts: Iterator[Rows], errors: list[BaseException]) -> Iterator[Rows]:
    """So that what was computed before an error or Ctrl-C is still saved."""
    try:
        yield from parts
    except (Exception, KeyboardInterrupt) as error:
        errors.append(error)


def _first_failures(work: Work, name: str, outcome: Outcome) -> list[tuple[int, str, str]]:
    first = slice(max(0, FIRST_FITS - work.span.start))
    codes = outcome.reason[first][~outcome.usable[first]]
    return [(work.cell, name, outcome.reasons[code]) for code in codes]
