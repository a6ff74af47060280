"""A results folder becomes a summary: one pass over its estimates, in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from simstudy.numeric.arrays import Ints
from simstudy.store.arrow import to_arrow
from simstudy.store.reader import Store, Stored, open_store
from simstudy.study.own import registry
from simstudy.summarize import limits
from simstudy.summarize.custom import CustomMeasures
from simstudy.summarize.entries import Entry, Record, cell_entries, compared_models, selections
from simstudy.summarize.measures import with_errors
from simstudy.summarize.rows import Columns, Rows, differences, performance
from simstudy.summarize.shapes import DIGESTS, zip_size
from simstudy.summarize.size_adjusted import SizeAdjustment, Term
from simstudy.summarize.tally import Comparison, Tally, family_block

Window = Mapping[str, Stored]


@dataclass(frozen=True)
class Summary:
    study: Record
    # Each cell's level of each factor: (cells, factors).
    levels: Ints
    # One row for each cell, model and term. `null` is 1 where the null hypothesis is true.
    rows: Columns
    # For each of those rows, the digests behind histograms and zip plots; none in a huge study.
    shapes: Columns
    # One row for each cell, pair of models and term: `model` less `versus`.
    differences: Columns
    # How many fits of each model or test were unusable for each reason.
    reasons: Mapping[str, Counter[str]]
    # How many results of models and tests are on disk, and how many the study asks for.
    done: int
    wanted: int

    @property
    def measures(self) -> list[str]:
        return [name for name in self.rows if f"{name}_mcse" in self.rows]

    def to_arrow(self) -> pa.Table:
        return to_arrow(self.labelled(self.rows))

    def labelled(self, columns: Columns) -> Columns:
        """With a column for each factor in place of `cell`."""
        codes = self.levels[columns["cell"]].T
        factors = {
            name: np.array(levels, object if isinstance(levels[0], str) else None)[code]
            for (name, levels), code in zip(self.study["factors"].items(), codes, strict=True)
        }
        # A factor keeps its name, even that of a measure.
        return factors | {
            f"{name}_" if name in factors else name: values
            for name, values in columns.items()
            if name != "cell"
        }


def summarize(folder: Path | str | Store) -> Summary:
    store = open_store(folder)
    with np.errstate(all="ignore"):
        gatherer = _Gatherer(store)
        for cell, windows in _by_cell(store):
            gatherer.add_cell(cell, windows)
        pa.default_memory_pool().release_unused()
        return gatherer.summary()


def _by_cell(store: Store) -> Iterator[tuple[int, Iterable[Window]]]:
    """Every cell, also those that have nothing on disk yet."""
    reached = 0
    for cell, blocks in groupby(store.blocks(), itemgetter(0)):
        yield from ((empty, ()) for empty in range(reached, cell))
        yield cell, map(itemgetter(1), blocks)
        reached = cell + 1
    yield from ((empty, ()) for empty in range(reached, len(store.record["cells"])))


def _levels(study: Record) -> Ints:
    codes = {
        name: {level: code for code, level in enumerate(levels)}
        for name, levels in study["factors"].items()
    }
    rows = [[codes[name][cell["factors"][name]] for name in codes] for cell in study["cells"]]
    return np.array(rows, np.int64)


class _Gatherer:
    def __init__(self, store: Store) -> None:
        self.study = study = store.record
        self.levels = _levels(study)
        self.limits = limits.load(store) if study.get("limits", True) else {}
        self.effort = limits.Effort.of(study)
        self.adjustment = SizeAdjustment(self.levels, self._nulls(), study["alpha"])
        self.custom = CustomMeasures(registry.measures())
        rows = sum(len(o["truths"]) for cell in study["cells"] for o in cell["outcomes"].values())
        self.intervals = zip_size(rows)
        self.rows, self.differences = Rows(performance), Rows(differences)
        # The model or test of each row.
        self.names: list[str] = []
        self.reasons: dict[str, Counter[str]] = defaultdict(Counter)
        self.done = 0

    def _nulls(self) -> dict[Term, dict[int, bool]]:
        nulls: dict[Term, dict[int, bool]] = defaultdict(dict)
        without_size = selections(self.study)
        for cell, record in enumerate(self.study["cells"]):
            for name, entry in cell_entries(self.study, record).items():
                for term, truth in entry.truths.items():
                    if truth.null is not None and name not in without_size:
                        nulls[name, term][cell] = truth.null
        return nulls

    def _tally(self, entry: Entry, first: Stored | None) -> Tally:
        limit = self.limits.get(self.effort.key(entry.key), limits.Limit(0, {}))
        return Tally(entry, first, limit, self.study["alpha"], self.intervals)

    def add_cell(self, cell: int, windows: Iterable[Window]) -> None:
        entries, windows = cell_entries(self.study, self.study["cells"][cell]), iter(windows)
        first = next(windows, {})
        tallies = {name: self._tally(entry, first.get(name)) for name, entry in entries.items()}
        comparisons = {
            (model, versus): Comparison(tallies[model], tallies[versus])
            for model, versus in compared_models(self.study, entries)
        }
        for window in chain([first], windows):
            blocks = {name: tallies[name].read(stored) for name, stored in window.items()}
            self.done += sum(len(block.status) for block in blocks.values())
            for name, entry in entries.items():
                if entry.members and all(source in blocks for source, _ in entry.members):
                    blocks[name] = family_block(entry, tallies, blocks)
            for name, block in blocks.items():
                tallies[name].add(block)
                for column, term in enumerate(tallies[name].terms):
                    if self.adjustment.wants(place := (cell, (name, term))):
                        self.adjustment.add(place, block.usable_only(block.results.p[:, column]))
            for (model, versus), comparison in comparisons.items():
                if model in blocks and versus in blocks:
                    comparison.add(blocks[model], blocks[versus])
            self.custom.keep(window)
        self.adjustment.end_cell()
        self.custom.end_cell(tallies)
        for name, tally in tallies.items():
            self.names += [name] * len(tally.terms)
            self.reasons[name].update(tally.reasons)
            self.rows.add(tally.columns(cell))
        for comparison in comparisons.values():
            self.differences.add(comparison.columns(cell))

    def summary(self) -> Summary:
        rows = self.rows.columns()
        shapes = {name: rows.pop(name) for name in DIGESTS if name in rows}
        places = zip(rows["cell"].tolist(), zip(self.names, rows["term"], strict=True), strict=True)
        rows |= with_errors({"size_adjusted_power": self.adjustment.power(places)})
        rows |= self.custom.columns()
        wanted = sum(cell["replications"] * len(cell["outcomes"]) for cell in self.study["cells"])
        paired = self.differences.columns()
        return Summary(
            self.study, self.levels, rows, shapes, paired, self.reasons, self.done, wanted
        )
