"""Timing MCPower, which draws, fits and tests, and R packages, whose fit alone is timed."""

import json
import math
import os
import shutil
import subprocess
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from scripts.benchmark.cases import Job, Peer, Size, Unavailable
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
        functions = f"function(d) {{{prepare or 'NULL'}; d}}, function(d) {call}"
        key = f"{formula} {functions} {job.condition['data']}"
        if key not in _MEASURED:
            paths = ", ".join(map(json.dumps, data_files(job)))
            timing = f"time_fits(c({paths}), {functions}, {job.seconds / 2})"
            _MEASURED[key] = _ask(package, f"formula <- {formula}; {timing}")
        return _MEASURED[key]

    return Peer(name or package, measure)


def _ask(package: str, line: str) -> float | None:
    session = _session(package)
    with suppress(BrokenPipeError):
        session.stdin.write(f"{line}\n".encode())
    for answer in session.stdout:
        if answer.startswith(b"seconds "):
            seconds = float(answer.split()[1])
            return None if math.isnan(seconds) else seconds
    raise Unavailable(f"R ended; is its package {package} installed?")


@cache
def _session(package: str) -> subprocess.Popen[bytes]:
    """R takes longer to start than most measurements do, so it stays until this process ends."""
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    if rscript is None:
        raise Unavailable("put Rscript on the PATH, or name it in RSCRIPT")
    command = [rscript, Path(__file__).with_name("peer.R"), package]
    return subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def data_files(job: Job) -> list[str]:
    """A few of the condition's data sets, as CSV."""
    data = load_study(job.condition, {}).cells[0].data
    count = max(1, min(DATA_SETS, int(DATA_ROWS / data.expected_rows)))
    batch = draw(data, 1, range(count))
    paths = [str(job.folder / f"data{index}.csv") for index in range(count)]
    for index, path in enumerate(paths):
        to_frame(batch, index, [data.model]).to_csv(path, index=False)
    return paths
