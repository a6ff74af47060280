"""The location-scale model: by maximum likelihood beside glmmTMB, by MCMC beside nutpie."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from scripts.benchmark.cases import Job, Peer, Row, Size, Timing, Unavailable
from scripts.benchmark.ours import through_run
from scripts.benchmark.peers import data_files, in_r
from simstudy.fit.estimators import fit_design
from simstudy.fit.mcmc.mixing import mixing_of
from simstudy.generate.draw import draw
from simstudy.model.build import build_design
from simstudy.study.load import load_study

PYMC_MODEL = Path(__file__).parents[2] / "pymc_location_scale.py"
# The same priors stand in the PyMC model.
PRIORS = {"location": "normal(0, 10)", "scale": "normal(0, 5)", "sd": "half_t(3, 1)"}
ESS_DATA_SETS, MANY_ROWS = 40, 10_000


def location_scale(size: Size, random: str = "(1 | id)", **model: Any) -> dict[str, Any]:
    """The first predictor is a subject's group, which also predicts the scale."""
    truth = {
        "Intercept": 0,
        "scale.Intercept": 0,
        "scale.x1": 0.3,
        "var(Intercept | id)": 1,
        "var(scale.Intercept | id)": 0.25 * size.variance,
        "cor(Intercept, scale.Intercept | id)": 0.3,
    }
    if "x2" in random:
        truth["var(x2 | id)"] = 0.2
    condition = size.condition(random, truth, model, scale="~ x1 + (1 | id)")
    condition["data"]["variables"]["x1"] = "allocate(0, 1, per=id)"
    return condition


def for_each_effective_draw(job: Job) -> Timing:
    """Whole replications through a run, over their mean bulk size for the worst parameter."""
    timing, cell = through_run(job), load_study(job.condition, {}).cells[0]
    model, count = cell.models["model"], min(ESS_DATA_SETS, 2 + int(0.5 / timing.seconds))
    design = build_design(model, draw(cell.data, 1, range(count)))
    draws = fit_design(design, model, design.bounds[1:]).draws
    return timing._replace(seconds=timing.seconds / mixing_of(draws).ess_bulk.min(axis=1).mean())


def nutpie(job: Job) -> float:
    """PYMC_PYTHON may name another environment's Python, as PyMC holds numba back."""
    python = os.environ.get("PYMC_PYTHON", sys.executable)
    # One data set, since each is compiled anew. A chain through many rows takes a minute.
    chains = 1 if job.size.subjects * job.size.occasions > MANY_ROWS else 4
    command = [python, PYMC_MODEL, data_files(job)[0], "1000", str(chains)]
    done = subprocess.run(command, capture_output=True, text=True)
    if "ModuleNotFoundError" in done.stderr:
        raise Unavailable("pip install pymc nutpie")
    done.check_returncode()
    found = json.loads(done.stdout.splitlines()[-1])
    return found["seconds"] / found["least_ess"]


# glmmTMB cannot let the two effects covary, so it fits one parameter fewer than we do.
GLMMTMB = in_r("glmmTMB", "glmmTMB(formula, d, dispformula = ~ x1 + (1 | id))")
ROWS = [
    Row("location_scale", 1000, location_scale, [GLMMTMB]),
    Row("location_scale_slope", 200, lambda size: location_scale(size, "(1 + x2 | id)"), [GLMMTMB]),
    Row(
        "location_scale_mcmc",
        20,
        lambda size: location_scale(size, method="mcmc", priors=PRIORS),
        [Peer("nutpie", nutpie)],
        ours=for_each_effective_draw,
    ),
]
