"""Outcomes as Arrow columns, and back.

Arrays are read from their buffers, since `to_numpy` imports pandas, which is slow to load.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simstudy.fit.result import STATUSES
from simstudy.infer.outcome import MEASURES, Outcome
from simstudy.numeric.arrays import Floats
from simstudy.store.arrow import present, text_array, to_array
from simstudy.store.manifest import Slot

NUMBERS = (*MEASURES, "loglik")


class Rows(NamedTuple):
    """A slot's results for the replications from `start` on: a row for each of them and term."""

    slot: Slot
    start: int
    outcome: Outcome

    @property
    def span(self) -> range:
        return range(self.start, self.start + len(self.outcome.status))

    @property
    def size(self) -> int:
        return self.outcome.estimate.size


def to_table(parts: Sequence[Rows]) -> pa.Table:
    """Text is dictionary-encoded, and NaN is null."""
    sizes, outcomes = [part.size for part in parts], [part.outcome for part in parts]
    cells = [json.loads(part.slot.factors) for part in parts]
    terms, reasons = _Dictionary(), _Dictionary()

    def on_each_term(values: Iterable[NDArray]) -> NDArray:
        return _chained([v.repeat(len(o.terms)) for v, o in zip(values, outcomes, strict=True)])

    replication = on_each_term(np.arange(part.start, part.span.stop) for part in parts)
    term = _chained([np.tile(terms.codes(o.terms), len(o.status)) for o in outcomes])
    reason = on_each_term(reasons.codes(o.reasons)[o.reason] for o in outcomes)
    columns = {
        **{name: _repeated([cell[name] for cell in cells], sizes) for name in cells[0]},
        "replication": to_array(replication),
        "model": _repeated([part.slot.model for part in parts], sizes),
        "term": _text(term, terms),
        **{m: _nullable(_chained([getattr(o, m).ravel() for o in outcomes])) for m in MEASURES},
        "status": _text(on_each_term(o.status for o in outcomes), STATUSES),
        "reason": _text(reason, reasons),
        "loglik": _nullable(on_each_term(o.loglik for o in outcomes)),
    }
    schema = pa.schema(pa.field(name, c.type, name in NUMBERS) for name, c in columns.items())
    return pa.Table.from_arrays(list(columns.values()), schema=schema)


class Columns:
    """Stored rows as numpy arrays, from which outcomes are cut without a copy."""

    NAMES = (*NUMBERS, "status", "reason")

    def __init__(self, table: pa.Table) -> None:
        arrays = {name: table[name].chunk(0) for name in self.NAMES}
        self.unread = len(table)
        self.numbers = {name: _floats(arrays[name]) for name in NUMBERS}
        statuses = [STATUSES.index(name) for name in arrays["status"].dictionary.to_pylist()]
        self.status = np.array(statuses, np.int8)[_values(arrays["status"].indices, np.int32)]
        self.reason = _values(arrays["reason"].indices, np.int32)
        self.reasons = tuple(arrays["reason"].dictionary.to_pylist())

    def outcome(self, row: int, count: int, terms: tuple[str, ...]) -> Outcome:
        rows = slice(row, row + count * len(terms))
        fits = slice(rows.start, rows.stop, len(terms))
        estimate, se, df, lower, upper, p = (
            self.numbers[name][rows].reshape(count, -1) for name in MEASURES
        )
        ending = self.status[fits], self.numbers["loglik"][fits], self.reason[fits], self.reasons
        return Outcome(terms, estimate, se, df, lower, upper, p, *ending)


class _Dictionary(dict[str, int]):
    def codes(self, texts: Iterable[str]) -> NDArray[np.int32]:
        return np.array([self.setdefault(text, len(self)) for text in texts], np.int32)


def _chained(arrays: list[NDArray]) -> NDArray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _repeated(levels: list, sizes: list[int]) -> pa.Array:
    if isinstance(levels[0], str):
        texts = _Dictionary()
        return _text(texts.codes(levels).repeat(sizes), texts)
    return to_array(np.array(levels).repeat(sizes))


def _nullable(values: Floats) -> pa.Array:
    # In SQL and R's arrow, NaN < 0.05 is false: a failed fit would count as a non-rejection.
    return to_array(values.astype(np.float64, copy=False), present(values))


def _text(codes: NDArray, texts: Iterable[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(to_array(codes), text_array(texts), safe=False)


def _values(array: pa.Array, kind: type) -> NDArray:
    return np.frombuffer(array.buffers()[1], kind, len(array))


def _floats(array: pa.Array) -> Floats:
    values = _values(array, np.float64)
    if not array.null_count:
        return values
    bits = np.frombuffer(array.buffers()[0], np.uint8)
    return np.where(np.unpackbits(bits, count=len(array), bitorder="little"), values, np.nan)
