"""Wall time of all else that a user waits for, from the command line and from Python.

Use a quiet machine. It starts from no compiled kernels, in a temporary folder.
"""

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import simstudy
from scripts.pages import ROOT, duration, fill, machine, table

T_TEST = """
factors: {n: 100}
data:
  units: {id: n}
  variables: {arm: "allocate(0, 1, per=id)"}
  formula: y ~ arm
  truth: {Intercept: 0, arm: 0.5, var(residual): 1}
models: {ols: {formula: y ~ arm}}
"""
OWN_CONDITION = "{defaults: [t_test], models: {ols: null, own: {fitter: difference}}}"
OWN_FITTER = """
import pandas as pd
import simstudy

@simstudy.fitter
def difference(data):
    means = data.groupby("arm").y.agg(["mean", "sem"])
    se = (means["sem"] ** 2).sum() ** 0.5
    return pd.DataFrame({"estimate": means["mean"].diff()[1], "se": se}, ["arm"])
"""
ONE_CELL = {"subjects": 100, "occasions": 10, "scale_var": 0.25, "effect": 0.3}
FORMULA, SCALE = "y ~ group + x + (1 | id)", "~ group + (1 | id)"


class Workload(NamedTuple):
    """The names of a workload's conditions and its data file begin with its `name`."""

    name: str
    study: dict[str, Any]
    checked_cells: int
    fitted_subjects: int
    question: dict[str, str]
    own_fits: int


SMALL = Workload(
    "small",
    study={"defaults": ["scale_power"], "factors": ONE_CELL, "replications": 100},
    checked_cells=1,
    fitted_subjects=100,
    question={"condition": "t_test", "vary": "n", "term": "arm"},
    own_fits=100,
)
LARGE = Workload(
    "large",
    study={"defaults": ["scale_power"]},
    checked_cells=10_000,
    fitted_subjects=10_000,
    question={"condition": "scale_power", "vary": "subjects", "term": "scale.group"},
    own_fits=10_000,
)
Action = Callable[[], object]


def python(*words: object) -> Action:
    return partial(subprocess.run, [sys.executable, *words], check=True, stdout=subprocess.DEVNULL)


def command(*words: str, **settings: object) -> Action:
    quiet = ["--quiet"] if words[0] == "run" else []
    return python("-m", "simstudy", *words, *quiet, *(f"{k}={v}" for k, v in settings.items()))


def timed(action: Action | None) -> str:
    if action is None:
        return ""
    began = time.perf_counter()
    action()
    return duration(time.perf_counter() - began)


def install() -> None:
    python("-m", "venv", "environment")()
    pip = ["environment/bin/pip", "install", "--quiet", "--no-cache-dir", ROOT]
    subprocess.run(pip, check=True)


def first_waits() -> dict[str, Action]:
    mixed = {"condition": "cluster_count", "factors.groups": 30, "replications": 1}
    return {
        "Make an environment and install": install,
        "The first run of `scale_power`, small, which compiles": command("run", condition="small"),
        "Then the first of a linear mixed model": command("run", **mixed),
        "Then the first of a logistic one": command(
            "run", condition="binary_trial", replications=1
        ),
        "`simstudy --help`": command("--help"),
        "Start Python and import `simstudy.run`": python("-c", "from simstudy import run"),
    }


def prepare(work: Workload) -> None:
    levels = f"range(10, {10 + work.checked_cells})"
    conditions = {
        work.name: work.study,
        f"{work.name}_cells": {"defaults": ["t_test"], "factors": {"n": levels}},
        f"{work.name}_own": {"defaults": ["own"], "replications": work.own_fits},
    }
    texts = {name: json.dumps(condition) for name, condition in conditions.items()}
    Path("conditions").mkdir(exist_ok=True)
    for name, text in (texts | {"t_test": T_TEST, "own": OWN_CONDITION}).items():
        Path(f"conditions/{name}.yaml").write_text(text, encoding="utf-8")
    Path("methods.py").write_text(OWN_FITTER, encoding="utf-8")


def waits(work: Workload) -> dict[str, tuple[Action | None, Action]]:
    """Each wait as a command and as a call. They run in this order, and write to `results`."""
    name, data, folder = work.name, f"{work.name}.csv", f"results/{work.name}"
    factors = ONE_CELL | {"subjects": work.fitted_subjects}
    simstudy.draw("scale_power", factors=factors).to_csv(data, index=False)
    run = partial(simstudy.run, quiet=True)
    study = command("run", condition=name), partial(run, name, output="results/called")
    fit, load = partial(simstudy.fit, data, FORMULA, scale=SCALE), partial(simstudy.load, folder)
    fit_words = ["fit", data, FORMULA, "--scale", SCALE]
    return {
        "Check a condition and draw a data set": (
            command("draw", condition=f"{name}_cells"),
            partial(simstudy.draw, f"{name}_cells"),
        ),
        "`plan`": (command("plan", condition=name), partial(simstudy.plan, name)),
        "`run`, with its report": study,
        "The finished run again": study,
        "`status`; `load().summary`": (command("status", folder), lambda: load().summary),
        "`load().estimates`": (None, lambda: load().estimates),
        "Summarise anew: `report`; `load().table()`": (
            command("report", folder),
            lambda: load().table(),
        ),
        "`fit`": (command(*fit_words), fit),
        "`fit`, with profile intervals": (
            command(*fit_words, "--interval", "profile"),
            partial(fit, interval="profile"),
        ),
        "`solve`": (
            command("solve", **work.question, output="results/asked"),
            partial(simstudy.solve, **work.question, output="results/solved", quiet=True),
        ),
        "`run` with your own fitter": (
            command("run", "--methods", "methods.py", condition=f"{name}_own"),
            partial(run, f"{name}_own", output="results/own"),
        ),
    }


def measure(work: Workload) -> dict[str, list[str]]:
    shutil.rmtree("results", ignore_errors=True)
    runpy.run_path("methods.py")
    return {wait: [*map(timed, actions)] for wait, actions in waits(work).items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.benchmark.waits", description=__doc__)
    parser.add_argument("--publish", action="store_true", help="write the figures into the manual")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["SIMSTUDY_CACHE"] = str(Path(folder, "kernels"))
        for work in (SMALL, LARGE):
            prepare(work)
        first = [[wait, timed(action)] for wait, action in first_waits().items()]
        # The first pass compiles and loads whatever else is needed.
        _, small, large = map(measure, (SMALL, SMALL, LARGE))
    titles = ["Wait", "Small: command", "Small: Python", "Large: command", "Large: Python"]
    rows = [[wait, *small[wait], *large[wait]] for wait in small]
    text = "\n\n".join([table(["Wait", "Time"], first), table(titles, rows), machine()])
    print(text)
    if options.publish:
        fill("docs/speed.md", "waits", text)


if __name__ == "__main__":
    main()
