"""A study's results as whole Arrow tables, in the order of its cells."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from simstudy.infer.outcome import MEASURES, Outcome, cut
from simstudy.store.columns import Rows, to_table
from simstudy.store.files import row_groups
from simstudy.store.manifest import Manifest
from simstudy.store.reader import Stored

Blocks = Iterable[tuple[int, dict[str, Stored]]]


def estimates_table(manifest: Manifest, blocks: Blocks) -> pa.Table:
    parts = (rows for _, rows in _parts(manifest, blocks) if rows.outcome.terms)
    return _table(manifest, parts, ["term", *MEASURES, "status"])


def fits_table(manifest: Manifest, blocks: Blocks) -> pa.Table:
    parts = (
        rows._replace(outcome=replace(rows.outcome, terms=()))
        for name, rows in _parts(manifest, blocks)
        if name == rows.slot.model
    )
    return _table(manifest, parts, ["status", "loglik", "reason"])


def _parts(manifest: Manifest, blocks: Blocks) -> Iterator[tuple[str, Rows]]:
    for cell, block in blocks:
        for name, (numbers, outcome) in block.items():
            starts = np.flatnonzero(np.diff(numbers, prepend=-2) > 1).tolist()
            for start, stop in zip(starts, [*starts[1:], len(numbers)], strict=True):
                slot = manifest.slots[cell][name]
                yield name, Rows(slot, int(numbers[start]), cut(outcome, start, stop))


def _table(manifest: Manifest, parts: Iterable[Rows], columns: list[str]) -> pa.Table:
    names = [*manifest.record["cells"][0]["factors"], "replication", "model", *columns]
    none: Any = np.empty(0, np.int32)
    nothing = Outcome((), none, none, none, none, none, none, none, none, none, ())
    empty = to_table([Rows(next(iter(manifest.places)), 0, nothing)]).select(names)
    plain = pa.schema((f.name, getattr(f.type, "value_type", f.type)) for f in empty.schema)
    tables = [to_table(group).select(names).cast(plain) for group in row_groups(parts)]
    return pa.concat_tables([empty.cast(plain), *tables])
