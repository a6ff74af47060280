"""One pass over a results folder, cell after cell, in memory that replications do not add to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.store.reader import Store, Stored
from simstudy.summarize import limits
from simstudy.summarize.block import Block, lined_up
from simstudy.summarize.own_measures import OwnMeasures
from simstudy.summarize.plot_samples import plot_sample, zip_size
from simstudy.summarize.scores import SUMS, add_scores
from simstudy.summarize.size_adjusted import Place, SizeAdjustment
from simstudy.summarize.tally import UNKNOWN, Tally
from simstudy.summarize.together import family_block, with_families

# Some replications of a cell, and what is on disk of them by the name of the model or test.
Window = tuple[range, Mapping[str, Stored]]
# Two models' differences in one term: `model` less `versus`.
PAIR = np.dtype(
    [("cell", int), ("model", object), ("versus", object), ("term", object), ("sums", float, SUMS)]
)


class Gathered:
    """Reads the folder. `totals` then has the fields of `TOTALS`, and `pairs` those of `PAIR`."""

    def __init__(self, store: Store) -> None:
        self._study = study = store.record
        self.totals: list[tuple[Any, ...]] = []
        self.places: list[Place] = []
        self.pairs: list[tuple[Any, ...]] = []
        self.plot_samples: list[dict[str, NDArray]] = []
        # How many results are on disk, and how many of each model or test are unusable, by reason.
        self.done, self.reasons = 0, defaultdict[str, Counter[str]](Counter)
        # Each cell's level of each factor: (cells, factors).
        self.levels = _level_codes(study)
        # The criterion of each test that counts a criterion's choices.
        tests = study["condition"].get("tests") or {}
        self.criteria = {name: test["by"] for name, test in tests.items() if (test or {}).get("by")}
        self.own = OwnMeasures()
        cells = [with_families(cell["outcomes"], study) for cell in study["cells"]]
        self.adjustment = SizeAdjustment(self.levels, cells, self.criteria, study["alpha"])
        self._limits = limits.load(store) if study.get("limits", True) else {}
        self._effort = limits.Effort.of(study)
        self._zip_size = zip_size(sum(len(o["truths"]) for cell in cells for o in cell.values()))
        for cell, outcomes in enumerate(cells):
            windows = store.windows(cell)
            # Users' own measures need all of a cell at once.
            self._add_cell(cell, outcomes, list(windows) if self.own.functions else windows)
        store.catalog.release()

    def _add_cell(self, cell: int, outcomes: Mapping[str, Any], windows: Iterable[Window]) -> None:
        rest = iter(windows)
        first = next(rest, (range(0), {}))
        tallies = {name: self._tally(each, first[1].get(name)) for name, each in outcomes.items()}
        comparisons = list(self._comparisons(cell, tallies))
        for window in chain([first], rest):
            blocks = self._blocks(window, outcomes, tallies)
            for name, tally in tallies.items():
                tally.add(block := blocks[name])
                for term, p in zip(tally.terms, block.p.T, strict=True):
                    self.adjustment.add((cell, name, term), p)
                if window is first and self._zip_size:
                    self.plot_samples += [plot_sample(block, tally.targets.truth, self._zip_size)]
            for sums, (model, versus), (ours, theirs) in comparisons:
                add_scores(sums, (blocks[model], ours), (blocks[versus], theirs), True)
        self.adjustment.end_cell()
        for name, tally in tallies.items():
            self.totals += tally.totals(cell)
            self.places += [(cell, name, term) for term in tally.terms]
            if self.own.functions:
                self.own.add(tally, [stored[name] for _, stored in windows if name in stored])

    def _tally(self, outcome: Mapping[str, Any], first: Stored | None) -> Tally:
        # A user's own fitter may bring terms that have no truth.
        terms = [*outcome["truths"], *(first.outcome.terms if first else ())]
        truths = {term: outcome["truths"].get(term, UNKNOWN) for term in terms}
        limit = self._limits.get(self._effort.key(outcome["key"]), limits.Limit(0, {}))
        return Tally(outcome["model"], truths, limit, self._study["alpha"])

    def _comparisons(self, cell: int, tallies: Mapping[str, Tally]) -> Iterator[tuple[Any, ...]]:
        """The sums, names and targets of each stated pair, or else of each model and the first."""
        models = [name for name, tally in tallies.items() if tally.model == name]
        stated = self._study.get("differences", {}).values()
        for pair in dict.fromkeys(map(tuple, stated)) or [(name, models[0]) for name in models[1:]]:
            if set(pair) <= set(models):
                ours, theirs = (tallies[name] for name in pair)
                terms = [term for term in ours.terms if term in theirs.terms]
                sums = np.zeros((len(terms), *SUMS))
                self.pairs += [(cell, *pair, *each) for each in zip(terms, sums, strict=True)]
                yield sums, pair, (ours.targets_of(terms), theirs.targets_of(terms))

    def _blocks(self, window: Window, outcomes: Mapping, tallies: Mapping) -> dict[str, Block]:
        (replications, stored), blocks = window, dict[str, Block]()
        for name, outcome in outcomes.items():
            reasons = self.reasons[name]
            if "members" in outcome:
                blocks[name] = family_block(outcome["members"], tallies, blocks)
            else:
                blocks[name] = lined_up(stored.get(name), replications, tallies[name].terms)
            if name in stored:
                fits = stored[name].outcome
                self.done += len(fits.status)
                for reason, count in enumerate(np.bincount(fits.reason[~fits.usable]).tolist()):
                    reasons += {fits.reasons[reason]: count}
        return blocks


def _level_codes(study: Mapping[str, Any]) -> NDArray:
    codes = {name: {v: code for code, v in enumerate(vs)} for name, vs in study["factors"].items()}
    return np.array([[codes[n][cell["factors"][n]] for n in codes] for cell in study["cells"]], int)
