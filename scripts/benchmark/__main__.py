"""Time simstudy beside its peers, on one core and in CPU time.

Our time is a whole run divided by its replications. `fit` includes the design, standard errors and
tests; `rest` is the summary and the report. Where a row has several peers, the fastest counts.
"""

import argparse
import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from scripts.benchmark import rows as row_modules
from scripts.benchmark.cases import Comparison, Job, Row, Size, Unavailable
from scripts.benchmark.output import print_comparison, print_header, publish

SECONDS, QUICK_SECONDS = 2.0, 1.0
# A peer is stopped once a fit has taken this long, and has lost by twice the target.
LEAST_PATIENCE = 10.0


def main() -> None:
    # Before any library counts the cores. Peers' processes inherit it.
    for variable in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = {
        row.name: row
        for module in pkgutil.iter_modules(row_modules.__path__)
        for row in import_module(f"{row_modules.__name__}.{module.name}").ROWS
    }
    options = read_options(list(rows))
    seconds = options.seconds or (QUICK_SECONDS if options.quick else SECONDS)
    print_header()
    done = []
    for row in map(rows.__getitem__, options.rows or rows):
        row = row._replace(peers=()) if options.alone else row
        for size in options.sizes or row.sizes[: 1 if options.quick else None]:
            done.append(compare(row, size, seconds, options.publish))
            print_comparison(done[-1])
    if options.publish:
        publish(done)
    if missed := sum(comparison.misses for comparison in done):
        sys.exit(f"{missed} of {len(done)} missed the target")


def read_options(rows: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all: {', '.join(rows)}")
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=Size.from_name,
        help="such as 50x8, unequal, 8predictors or variance0, or several joined by +",
    )
    parser.add_argument("--quick", action="store_true", help="short runs, at each row's first size")
    parser.add_argument("--seconds", type=float, help="about how long each of our runs lasts")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--publish", action="store_true", help="write the figures into the manual")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(rows):
        parser.error(f"no row {', '.join(sorted(unknown))}; there are {', '.join(rows)}")
    if options.publish and (options.rows or options.sizes or options.quick or options.alone):
        parser.error("--publish takes every row, size and peer")
    return options


def compare(row: Row, size: Size, seconds: float, needs_peers: bool) -> Comparison:
    from scripts.benchmark.ours import through_run

    with tempfile.TemporaryDirectory() as folder:
        job = Job(size, row.condition(size), seconds, Path(folder))
        ours, times = (row.ours or through_run)(job), {}
        job = job._replace(patience=max(LEAST_PATIENCE, 2 * row.target * ours.seconds))
        for peer in row.peers:
            try:
                if peer_seconds := peer.measure(job):
                    times[peer.name] = peer_seconds
            except Unavailable as advice:
                print(f"{peer.name} is absent: {advice}", file=sys.stderr)
                if needs_peers:
                    sys.exit("--publish takes every peer")
    fastest = min(times, key=times.__getitem__, default=None)
    return Comparison(row, size, ours, fastest, times.get(fastest))


if __name__ == "__main__":
    main()
