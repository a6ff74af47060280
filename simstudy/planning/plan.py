"""What a run would do, and what it would cost, before any of it is done."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from simstudy.analysis.model_at import ModelAt, intraclass_correlations, mixed_r_squared
from simstudy.analysis.plots.data import DataPlots
from simstudy.generate.draw import checked_sample, complete_sample, draw
from simstudy.generate.spec import DataSpec
from simstudy.model.build import build_design
from simstudy.model.frames import to_batch
from simstudy.report.figure import Figure, evenly
from simstudy.report.markup import aligned, one_line
from simstudy.report.words import counted
from simstudy.run.cluster import parse_cluster
from simstudy.run.progress import Progress
from simstudy.run.tasks.work import rows_stored, weight
from simstudy.run.workers.local import allowed_cores
from simstudy.study.condition.scalars import as_text
from simstudy.study.load import Condition, load_study
from simstudy.study.models import specs_in
from simstudy.study.own.fitter import OwnModel
from simstudy.study.replicate import batch_size, draw_frame, replicate
from simstudy.study.spec import Cell, Study

MOST_CELLS, SHOWN_CELLS, SHOWN_VALUES, SHOWN_TERMS = 200, 24, 6, 40
# So many cells are timed, each on a batch that takes this long or is as large as a run's.
MOST_TRIED, TRIAL_SECONDS = 8, 0.05
ROW_BYTES = 50


@dataclass(frozen=True, repr=False)
class Plan:
    """It prints all of this but the figure."""

    study: Study
    # Each cell's factors and what they imply. Of many cells, some are taken evenly.
    cells: pd.DataFrame
    # For each model and term, its distinct truths over the cells; None where it has none.
    truths: dict[tuple[str, str], list[float | None]]
    # One drawn data set of the first cell.
    figure: Figure | None
    # For each cell; under `precision`, what a rate of 0.5 needs.
    replications: int
    core_seconds: float
    disk_bytes: float

    def mcse(self, rate: float) -> float:
        """The Monte Carlo error of a power, a Type I error or a coverage of this size."""
        return math.sqrt(rate * (1 - rate) / self.replications)

    def __repr__(self) -> str:
        return "\n\n".join([self._opening(), self._truths(), self._cells(), self._cost()])

    def _opening(self) -> str:
        study = self.study
        count = (
            f"up to about {self.replications:,}" if study.precision else f"{self.replications:,}"
        )
        lines = [
            one_line(": ".join(filter(None, [study.name, study.description]))),
            f"{counted(len(study.cells), 'cell')} x {count} replications",
            *(f"  {name}: {_listed(levels)}" for name, levels in study.factors.items()),
            "",
        ]
        for name, keys in study.condition["models"].items():
            model = study.cells[0].models[name]
            how = f"fitter {model.method.name}" if isinstance(model, OwnModel) else model.method
            keys = keys if isinstance(keys, dict) else {"formula": keys}
            stated = [f"{k} {v}" for k, v in keys.items() if k not in ("fitter", "method", "truth")]
            described = ", ".join(stated).removeprefix("formula ")
            lines.append(one_line(f"{name} ({how}): {described}").removesuffix(":"))
        return "\n".join(lines)

    def _truths(self) -> str:
        rows: list[list[str]] = []
        for model in self.study.cells[0].models:
            own = [[*key, _listed(v)] for key, v in self.truths.items() if key[0] == model]
            more = [[model, f"and {len(own) - SHOWN_TERMS:,} more", ""]]
            rows += own[:SHOWN_TERMS] + more * (len(own) > SHOWN_TERMS)
        return aligned(["model", "term", "truth"], rows, 3)

    def _cells(self) -> str:
        constant = [name for name, levels in self.study.factors.items() if len(levels) == 1]
        table = self.cells.drop(columns=constant).iloc[evenly(len(self.cells), SHOWN_CELLS)]
        varied = len(self.study.factors) - len(constant)
        rows = [
            [
                *map(as_text, row[:varied]),
                f"{row[varied]:,.0f}",
                *map("{:.3f}".format, row[varied + 1 :]),
            ]
            for row in table.itertuples(index=False)
        ]
        some = f" ({len(rows)} of the cells)" if len(rows) < len(self.study.cells) else ""
        return f"What the truths imply{some}:\n{aligned(list(table.columns), rows, varied)}"

    def _cost(self) -> str:
        cluster, alpha = parse_cluster(self.study.cluster), self.study.alpha
        cores = cluster.workers or (allowed_cores() if cluster.name == "local" else 1)
        megabytes = max(self.disk_bytes / 1e6, 0.1)
        shared = f", {_duration(self.core_seconds / cores)} on {cores}" if cores > 1 else ""
        return (
            f"Time: about {_duration(self.core_seconds)} on one core like this one{shared}, "
            "then the limits and the report.\n"
            f"Disk: about {megabytes:,.1f} MB of estimates in {self.study.output}.\n"
            f"Monte Carlo error: {self.mcse(0.8):.2g} for a power of 0.8; {self.mcse(alpha):.2g} "
            f"for a Type I error of {alpha:g} or a coverage of {1 - alpha:g}; "
            f"{self.replications**-0.5:.2g} empirical standard errors for a bias."
        )


def plan(condition: Condition, **settings: Any) -> Plan:
    """Check a condition and time a short trial of it. Keywords are as for `simstudy.run`."""
    return plan_study(load_study(condition, settings))


def plan_study(study: Study) -> Plan:
    # A bad cluster setting is refused before the trial, not when the plan is printed.
    parse_cluster(study.cluster)
    cells = [study.cells[index] for index in evenly(len(study.cells), MOST_CELLS)]
    rows = [{**c.factors, **{_beside(k, study): v for k, v in _implied(c).items()}} for c in cells]
    truths: dict[tuple[str, str], set[float | None]] = {}
    for cell in study.cells:
        for name, terms in cell.truths.items():
            for term, truth in terms.items():
                truths.setdefault((cell.listed_under(name), term), set()).add(truth.value)
    ordered = {k: sorted(v, key=lambda x: math.inf if x is None else x) for k, v in truths.items()}
    count = math.ceil(0.25 / study.precision**2) if study.precision else study.replications
    disk = ROW_BYTES * count * sum(rows_stored(cell, cell.keys) for cell in study.cells)
    with threadpool_limits(1), Progress().compiling():
        seconds = _core_seconds(study, count)
    return Plan(study, pd.DataFrame(rows), ordered, _figure(study), count, seconds, disk)


def _beside(column: str, study: Study) -> str:
    return f"{column}_" if column in study.factors else column


def _figure(study: Study) -> Figure | None:
    cell = study.cells[0]
    if isinstance(cell.data, DataSpec):
        spec, batch = cell.data.model, draw(cell.data, study.seed, range(1))
    elif specs := specs_in(cell.models):
        spec, batch = specs[0], to_batch(draw_frame(cell, study.seed, 0), specs[0])
    else:
        return None
    return next(DataPlots(spec, batch, build_design(spec, batch)).figures())[1]


def _listed(values: Any) -> str:
    texts = [
        "none" if v is None else f"{v:.6g}" if type(v) is float else as_text(v) for v in values
    ]
    if len(texts) > SHOWN_VALUES:
        texts[SHOWN_VALUES - 2 : -1] = [f"... ({len(texts):,} in all)"]
    return one_line(", ".join(texts))


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 2 else f"{seconds:.1g} s"


def _implied(cell: Cell) -> dict[str, float]:
    """Rows; each grouping's ICC; the fixed effects' share of the variance; the share missing.

    Outside the Gaussian family the ICC is the latent one, and no share of variance is given.
    """
    data = cell.data
    if not isinstance(data, DataSpec):
        return {"rows": data.expected_rows}
    sample = complete_sample(data)
    design = build_design(data.model, sample)
    observed = build_design(data.model, checked_sample(data)).bounds[-1]
    found = {"rows": data.expected_rows, "missing": 1 - observed / sample.n_rows}
    model = ModelAt(data.model, design, np.array([data.truth[p.name] for p in design.parameters]))
    with np.errstate(all="ignore"):
        found |= {f"icc({name})": icc for name, icc in intraclass_correlations(model).items()}
        if data.model.family == "gaussian":
            found["explained"] = mixed_r_squared(model, ddof=0)["marginal"]
    return found


def _core_seconds(study: Study, count: int) -> float:
    """Cells are tried evenly from the smallest to the largest; each stands for its neighbours."""
    ordered, rng, seconds = sorted(study.cells, key=weight), np.random.default_rng(0), 0.0
    for places in np.array_split(range(len(ordered)), min(MOST_TRIED, len(ordered))):
        # Not the middle one, which could share a level of some factor in every block.
        tried, load = ordered[rng.choice(places)], sum(weight(ordered[at]) for at in places)
        seconds += _time(study, tried, count) * load / weight(tried)
    return seconds * count


def _time(study: Study, cell: Cell, most: int) -> float:
    """The seconds of one replication, in a batch of at most so many."""
    # A first batch loads, or compiles, the kernels.
    replicate(cell, cell.keys, study.seed, study.alpha, range(1))
    count, most = 1, min(most, batch_size(cell))
    while True:
        began = time.process_time()
        replicate(cell, cell.keys, study.seed, study.alpha, range(count))
        seconds = max(time.process_time() - began, 1e-6)
        if seconds >= TRIAL_SECONDS or count == most:
            return seconds / count
        count = min(math.ceil(count * max(2 * TRIAL_SECONDS / seconds, 2)), most)
