"""One pass over a results folder, cell after cell, in memory that replications do not add to."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from simstudy.numeric.arrays import Floats, Ints
from simstudy.store.reader import Store
from simstudy.summarize import limits
from simstudy.summarize.block import ABSENT, Places, lined_up
from simstudy.summarize.plot_samples import MOST_ROWS, plot_sample
from simstudy.summarize.quantile import RunningQuantile
from simstudy.summarize.scores import SUMS, Moments, accumulate, score
from simstudy.summarize.size_adjusted import SizeAdjustment
from simstudy.summarize.together import add_families, families

# `source` is the model, test or family that gives the term; a test may count a criterion's choices.
LABELS = [("cell", int), *((name, object) for name in ("source", "model", "term", "criterion"))]
# The limit comes with its model-based error, and the number of data sets in its large draws.
NUMBERS = [(name, float) for name in ("truth", "null", "limit", "limit_se", "limit_sets")]
UNKNOWN = (None, None)


class Totals:
    """All that is gathered for the `rows` of a summary. `totals[score]` are a score's moments."""

    def __init__(self, store: Store, levels: Ints) -> None:
        self._store, self._alpha = store, float(store.record["alpha"])
        self.rows = rows = np.rec.array(list(_rows(store)), LABELS + NUMBERS)
        self.sums = np.zeros((len(rows), *SUMS))
        self.statuses = np.zeros((len(rows), ABSENT + 1), int)
        self.medians = np.empty((len(rows), 2))
        self.adjustment = SizeAdjustment(rows, levels, self._alpha)
        # The sums of one row's scores less another's.
        self.differences: dict[tuple[int, int], Floats] = defaultdict(lambda: np.zeros(SUMS))
        self.plot_samples: list[dict[str, NDArray]] = []
        # How many results are on disk, and how many of each model or test are unusable, by reason.
        self.done, self.reasons = 0, {name: Counter[str]() for name in dict.fromkeys(rows.source)}
        bounds = np.searchsorted(rows.cell, range(len(levels) + 1)).tolist()
        for cell, (start, stop) in enumerate(pairwise(bounds)):
            self._add_cell(cell, start, np.asarray(rows)[start:stop])
        store.catalog.release()

    def __getitem__(self, name: str) -> Moments:
        return Moments(self.sums, name)

    def _add_cell(self, cell: int, start: int, rows: NDArray) -> None:
        places, targets = defaultdict[str, dict[str, int]](dict), []
        for place, (_, source, _, term, _, truth, _, limit, _, sets) in enumerate(rows.tolist()):
            places[source][term] = place
            targets.append((truth, limit, sets**-0.5, self._alpha))
        medians, windows = [RunningQuantile(0.5) for _ in targets], self._store.windows(cell)
        for index, (window, stored) in enumerate(chain([next(windows, (range(1), {}))], windows)):
            fits, status = block = lined_up(window, stored, places)
            add_families(block, places, self._store.record, cell)
            for place, target in enumerate(targets):
                accumulate(self.sums[start + place], score(fits[place], target))
                self.statuses[start + place] += np.bincount(status[place], minlength=ABSENT + 1)
                medians[place].add(fits[place, 0])
                self.adjustment.add(start + place, fits[place, -1])
            for ours, theirs in self._pairs(cell, places):
                gain = score(fits[ours], targets[ours])
                gain -= score(fits[theirs], targets[theirs])
                accumulate(self.differences[start + ours, start + theirs], gain)
            for name, (_, outcome) in stored.items():
                self.done += len(outcome.status)
                for reason, count in enumerate(np.bincount(outcome.reason[~outcome.usable])):
                    self.reasons[name] += {outcome.reasons[reason]: int(count)}
            if index == 0 and len(self.rows) <= MOST_ROWS:
                self.plot_samples.append(plot_sample(block, rows["truth"], len(self.rows)))
        self.adjustment.end_cell()
        self.medians[start : start + len(rows)] = [median.median() for median in medians]

    def _pairs(self, cell: int, places: Places) -> Iterator[tuple[int, int]]:
        """The shared terms of each stated pair of models, or else of each model and the first."""
        study = self._store.record
        first, *others = (n for n, o in study["cells"][cell]["outcomes"].items() if o["model"] == n)
        stated = dict.fromkeys(map(tuple, study.get("differences", {}).values()))
        for model, versus in stated or [(name, first) for name in others]:
            ours, theirs = places[model], places[versus]
            yield from ((ours[term], theirs[term]) for term in ours if term in theirs)


def _rows(store: Store) -> Iterator[tuple]:
    study = store.record
    tests, effort = study["condition"].get("tests") or {}, limits.Effort.of(study)
    found = limits.load(store) if study.get("limits", True) else {}
    for cell, slots in enumerate(store.manifest.slots):
        for name, outcome in (study["cells"][cell]["outcomes"] | families(study, cell)).items():
            sets, terms = found.get(effort.key(outcome["key"]), (None, {}))
            criterion = (tests.get(name) or {}).get("by")
            # A user's own fitter may have stored terms that have no truth.
            pieces = store.catalog.copies[slots[name]] if name in slots else ()
            stored = sorted({piece.terms for piece in pieces})
            for term in dict.fromkeys(chain(outcome["truths"], *stored)):
                truth, limit = outcome["truths"].get(term, UNKNOWN), terms.get(term, UNKNOWN)
                yield cell, name, outcome["model"], term, criterion, *truth, *limit, sets or None
