"""How runs scale: ten million fits, 10,000 cells, two workers, and the driver's cost for a task.

Use a quiet machine. The whole of it needs 3 GB of disk in the temporary folder.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from scripts.pages import duration, fill, machine, table

REGRESSION = {
    "factors": {"effect": [0.2]},
    "data": {
        "units": {"id": 100},
        "variables": dict.fromkeys(("a", "b", "c"), "normal(0, 1)"),
        "formula": "y ~ a + b + c",
        "truth": {"Intercept": 0, "a": "effect", "b": 0.1, "c": 0, "var(residual)": 1},
    },
    "models": {"ols": {"formula": "y ~ a + b + c"}},
}
PROJECTED_WORKERS = 1000


class Usage(NamedTuple):
    seconds: float
    driver_megabytes: float
    all_megabytes: float


def timed(*runs):
    """Start `simstudy run` with each list of settings at once, and wait for them all."""
    began, driver, together = time.perf_counter(), 0, 0
    command = [sys.executable, "-m", "simstudy", "run", "--quiet"]
    drivers = [psutil.Popen([*command, *settings], stdout=subprocess.DEVNULL) for settings in runs]
    while psutil.wait_procs(drivers, timeout=0.2)[1]:
        with suppress(psutil.NoSuchProcess):
            own = [process.memory_info().rss for process in drivers]
            workers = [child.memory_info().rss for d in drivers for child in d.children()]
            driver, together = max(driver, *own), max(together, sum(own + workers))
    if any(process.returncode for process in drivers):
        sys.exit("a run failed")
    return Usage(time.perf_counter() - began, driver / 1e6, together / 1e6)


def regression(folder, cells, replications):
    path = folder / f"regression-{cells}-{replications}.yaml"
    factors = {"effect": [round(level / cells, 6) for level in range(1, cells + 1)]}
    path.write_text(json.dumps(REGRESSION | {"factors": factors, "replications": replications}))
    return [f"condition={path}", f"output={path.with_suffix('')}"]


def growth(size):
    shapes = [(1, round(count * size)) for count in (1e6, 1e7)]
    shapes += [(round(count * size), 1000) for count in (1e3, 1e4)]
    rows = []
    for cells, replications in shapes:
        with tempfile.TemporaryDirectory() as folder:
            settings = regression(Path(folder), cells, replications)
            first, again = timed(settings), timed(settings)
            files = sum(path.is_file() for path in Path(folder).rglob("*"))
        times = [duration(usage.seconds) for usage in (first, again)]
        memory = [f"{first.driver_megabytes:.0f} MB", f"{first.all_megabytes:.0f} MB"]
        rows.append([f"{cells:,}", f"{cells * replications:,}", *times, *memory, f"{files:,}"])
    return table(["Cells", "Fits", "Time", "Again", "Driver", "All processes", "Files"], rows, 0)


def workers(size):
    """Two workers on twice the work, against two runs of one worker side by side."""
    count = round(1000 * size)
    with tempfile.TemporaryDirectory() as folder:

        def settings(name, replications, workers):
            own = [f"output={folder}/{name}", f"cluster.workers={workers}"]
            return ["condition=scale_power", f"replications={replications}", *own]

        timed(settings("compile", 8, 1))
        apart = timed(settings("one", count, 1), settings("other", count, 1))
        shared = timed(settings("both", 2 * count, 2))
    return (
        f"Two workers run `scale_power` at {apart.seconds / shared.seconds:.0%} of the rate of two "
        f"separate runs, in {shared.all_megabytes:.0f} MB."
    )


def driver(size):
    """Processor time of the driver and its TLS scheduler, over many tasks that are made tiny."""
    from distributed import Client, LocalCluster

    from simstudy.run.cluster import Cluster
    from simstudy.run.engine import Engine
    from simstudy.run.progress import Progress
    from simstudy.run.tasks import backlog
    from simstudy.study.load import load_study

    class Counting(Progress):
        tasks = 0

        def advance(self, count, seconds_left):
            self.tasks += 1

    real = min(backlog.LONGEST, PROJECTED_WORKERS * backlog.SECONDS_FOR_EACH_WORKER)
    backlog.MOST_ORDERS, progress = 1, Counting(quiet=True)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "security": True}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(LocalCluster(n_workers=1, threads_per_worker=1, **loopback))
        client = stack.enter_context(Client(cluster))
        engine = stack.enter_context(Engine(Cluster(), progress, client))
        engine.fill(load_study(None, regression(folder, 2, 100)), [100] * 2)
        study = load_study(None, regression(folder, round(3000 * size), 100))
        progress.tasks, began = 0, time.process_time()
        engine.fill(study, [100] * len(study.cells))
        cost = (time.process_time() - began) / progress.tasks
    return (
        f"With a TLS scheduler the driver spends {duration(cost)} on a task. As a **projection**, "
        f"not a measurement:\n{PROJECTED_WORKERS:,} workers with tasks of {real:.0f} s would take "
        f"{PROJECTED_WORKERS * cost / real:.0%} of its time."
    )


def main():
    parser = argparse.ArgumentParser("python -m scripts.benchmark.scale", description=__doc__)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--size", type=float, default=1.0, help="a share of the full size")
    either.add_argument("--publish", action="store_true", help="write the figures into the manual")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        timed(regression(Path(folder), 1, 100))
    text = "\n\n".join([*(part(options.size) for part in (growth, workers, driver)), machine()])
    print(text)
    if options.publish:
        fill("docs/hpc.md", "scale", text)


if __name__ == "__main__":
    main()
