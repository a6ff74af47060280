"""Timing MCPower, which draws, fits and tests, and R packages, whose fit alone is timed."""

import itertools
import json
import math
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

from scripts.benchmark.cases import AtLeast, Job, Peer, Size, Unavailable
from scripts.benchmark.r_session import session_of
from simstudy.generate.draw import draw
from simstudy.model.frames import to_frame
from simstudy.study.load import load_study

# MCPower refuses clusters smaller than this.
MCPOWER_SMALLEST_CLUSTER = 5
# Other peers get this many data sets, or as many as have this many rows.
DATA_SETS, DATA_ROWS = 10, 30_000
# Rows that differ only in how we fit share one measurement of their peer.
_MEASURED: dict[str, float | None] = {}


def mcpower(
    random: str,
    family: str,
    prepare: Callable[[Any, Size, int], object] | None = None,
    **options: Any,
) -> Peer:
    """`prepare` gets the model, the size and the number of clusters. `options` go to `find_power`.

    MCPower has no unequal clusters, and gets fewer clusters of 5 in place of smaller ones.
    """

    def measure(job: Job) -> float:
        try:
            from mcpower import MCPower
        except ImportError:
            raise Unavailable("pip install mcpower") from None
        warnings.filterwarnings("ignore", module=f"mcpower|{__name__}")
        size, rows = job.size, job.size.subjects * job.size.occasions
        model = MCPower(" + ".join(filter(None, [f"y ~ {size.fixed}", random])), family=family)
        model.set_effects(", ".join(f"{name}=0.1" for name in size.predictors))
        model.set_scenario_configs({"optimistic": {"truth_start": False}})
        if prepare:
            prepare(model, size, rows // max(size.occasions, MCPOWER_SMALLEST_CLUSTER))
        count = 10
        while True:
            began = time.process_time()
            model.find_power(rows, n_sims=count, verbose=False, progress_callback=False, **options)
            seconds = time.process_time() - began
            if seconds > job.seconds / 4:
                return seconds / count
            count = int(count * min(job.seconds / 2 / seconds, 30))

    return Peer("MCPower", measure)


def in_r(package: str, call: str, prepare: str = "", name: str | None = None) -> Peer:
    """`call` fits the data frame `d`, which simstudy draws and `prepare` may change untimed.

    It may use `formula`, which is the first model's.
    """

    def measure(job: Job) -> float | None:
        formula = next(iter(job.condition["models"].values()))["formula"]
        preparation = f"formula <- {formula}; {prepare or 'NULL'}"
        key = f"{preparation} {call} {job.condition['data']}"
        if key not in _MEASURED or isinstance(_MEASURED[key], AtLeast):
            _MEASURED[key] = _mean_in_r(job, package, preparation, call)
        return _MEASURED[key]

    return Peer(name or package, measure)


def _mean_in_r(job: Job, package: str, preparation: str, call: str) -> float | None:
    """Fits that fail are not counted."""
    session, paths, times = session_of(package), data_files(job), []
    # The first fit loads code, which matters little beside a long one.
    counts_from = 0.5 if session.has_fitted else 5
    for index in itertools.count():
        read = f"d <- read.csv({json.dumps(paths[index % len(paths)])}, stringsAsFactors = TRUE)"
        seconds = session.time_fit(f"{read}; {preparation}", call, job.patience)
        if isinstance(seconds, AtLeast):
            return AtLeast(statistics.fmean([*times, seconds]))
        if not math.isnan(seconds) and (index or seconds > counts_from):
            times.append(seconds)
        if sum(times) > job.seconds / 4 or (index >= len(paths) and not times):
            return statistics.fmean(times) if times else None


def data_files(job: Job) -> list[str]:
    """A few of the condition's data sets, as CSV."""
    data = load_study(job.condition, {}).cells[0].data
    count = max(1, min(DATA_SETS, int(DATA_ROWS / data.expected_rows)))
    batch = draw(data, 1, range(count))
    paths = [str(job.folder / f"data{index}.csv") for index in range(count)]
    for index, path in enumerate(paths):
        to_frame(batch, index, [data.model]).to_csv(path, index=False)
    return paths
