"""One replication by itself: its data, its fits, and which ones failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, SimstudyError, located, unknown
from simstudy.fit.result import STATUSES
from simstudy.infer.outcome import MEASURES, Outcome
from simstudy.store.manifest import keys_of
from simstudy.store.reader import Store, open_store
from simstudy.study.cells import build_cells
from simstudy.study.condition.scalars import Level, as_settings, as_text, whole_between
from simstudy.study.condition.yaml_text import plain
from simstudy.study.load import Condition, load_study
from simstudy.study.replicate import draw_frame, replicate
from simstudy.study.spec import MAX_REPLICATIONS, Cell
from simstudy.version import NUMERICS


@dataclass(frozen=True, repr=False)
class Replay:
    """`estimates` and `fits` are computed anew from `data`, as the run computed them."""

    factors: Mapping[str, Level]
    replication: int
    data: pd.DataFrame
    estimates: pd.DataFrame
    fits: pd.DataFrame
    # Whether they equal the stored rows bit for bit; None if the folder lacks this replication.
    matches: bool | None

    def __repr__(self) -> str:
        title = as_settings({"replication": self.replication, **self.factors})
        verdict = {
            True: "These equal the stored results.",
            False: "These differ from the stored results, as they may on another machine.",
            None: "The folder does not hold this replication.",
        }[self.matches]
        tables = (t.to_string(index=False, na_rep="") for t in (self.fits, self.estimates))
        return "\n\n".join([f"{title}: {len(self.data):,} rows", *tables, verdict])


def draw(condition: Condition, replication: int = 0, **settings: Any) -> pd.DataFrame:
    """One data set of a condition's first cell. Choose another with `factors={"subjects": 50}`."""
    study = load_study(condition, settings)
    return draw_frame(study.cells[0], study.seed, replication_number(replication))


def replay(folder: Path | str, replication: int, /, **levels: Level) -> Replay:
    """Draw and fit one replication of a run again. Keywords give the levels of its cell."""
    store, replication = open_store(folder), replication_number(replication)
    index, *others = _select(store, levels)
    if others:
        cells = [store.record["cells"][i]["factors"] for i in (index, *others)]
        open_ = {k: v for k, v in cells[0].items() if any(cell[k] != v for cell in cells)}
        raise InputError(f"{len(cells):,} cells match: choose one, as in {as_settings(open_, ' ')}")
    cell, record = _rebuild(store, index), store.record
    window = range(replication, replication + 1)
    outcomes = replicate(cell, list(cell.keys), record["seed"], record["alpha"], window)
    stored = store.read(index, window)
    matches = all(_are_equal(outcomes[name], stored[name].outcome) for name in stored)
    estimates = [
        {"model": cell.listed_under(name), "term": term}
        | {measure: getattr(outcome, measure)[0, column] for measure in MEASURES}
        for name, outcome in outcomes.items()
        for column, term in enumerate(outcome.terms)
    ]
    fits = [{"model": name} | _ending(outcomes[name], 0) for name in cell.models]
    try:
        data = draw_frame(cell, record["seed"], replication)
    except SimstudyError:
        data = pd.DataFrame()
    frames = data, pd.DataFrame(estimates), pd.DataFrame(fits)
    return Replay(cell.factors, replication, *frames, matches if stored else None)


def failures(folder: Path | str, /, **levels: Level) -> pd.DataFrame:
    """The fits of a run that are not usable, with their reasons. Keywords keep some cells."""
    store = open_store(folder)
    rows = []
    for index, block in store.blocks(_select(store, levels)):
        factors = store.record["cells"][index]["factors"]
        for name, (replications, outcome) in block.items():
            rows += [
                {**factors, "replication": replications[row], "model": name} | _ending(outcome, row)
                for row in np.flatnonzero(~outcome.usable).tolist()
            ]
    columns = [*store.record["factors"], "replication", "model", "status", "reason"]
    return pd.DataFrame(rows, columns=columns)


def replication_number(value: Any) -> int:
    with located("replication"):
        return whole_between(0, MAX_REPLICATIONS)(plain(value))


def _select(store: Store, levels: Mapping[str, Any]) -> Sequence[int]:
    factors, wanted = store.record["factors"], {}
    for name, level in levels.items():
        if name not in factors:
            raise unknown("factor", name, factors)
        wanted[name] = as_text(plain(level))
        if wanted[name] not in map(as_text, factors[name]):
            raise unknown(f"level of {name}", wanted[name], map(as_text, factors[name]))
    found = [
        index
        for index, cell in enumerate(store.record["cells"])
        if all(as_text(cell["factors"][name]) == level for name, level in wanted.items())
    ]
    if not found:
        raise InputError(f"no cell has {as_settings(wanted)}")
    return found


def _rebuild(store: Store, index: int) -> Cell:
    record = store.record
    stored = record["cells"][index]
    with located(file=store.folder):
        condition, levels = record["condition"], [stored["factors"]]
        [cell] = build_cells(condition, levels, record["seed"], record["alpha"])
        if cell.keys != keys_of(stored):
            changed = "simstudy" if record["numerics"] != NUMERICS else "a method or the pilot data"
            raise InputError(f"{changed} changed since this run, so it cannot be replayed exactly")
    return cell


def _ending(outcome: Outcome, row: int) -> dict[str, Any]:
    return {
        "status": STATUSES[outcome.status[row]],
        "loglik": outcome.loglik[row],
        "reason": outcome.reasons[outcome.reason[row]],
    }


def _are_equal(first: Outcome, second: Outcome) -> bool:
    return all(
        np.array_equal(getattr(first, field), getattr(second, field), equal_nan=True)
        for field in (*MEASURES, "status")
    )
