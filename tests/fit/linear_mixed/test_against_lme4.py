"""Needs R with lme4 and pbkrtest: Rscript on the PATH, or named in RSCRIPT."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy.fit.result import Ending
from simstudy.infer.small_sample import kenward_roger, satterthwaite_rows
from tests.support.mixed_models import fitted, frame_for, small_frames

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not RSCRIPT, reason="R is absent")]
COUNT = int(os.environ.get("SIMSTUDY_HARD_SETS", 40))


def in_r(folder, frames, expression):
    """A row of numbers for each frame `d`."""
    pd.concat(frames, keys=range(len(frames)), names=["set"]).to_csv(folder / "sets.csv")
    script = f"""
        suppressMessages(library(lme4)); all <- read.csv("sets.csv")
        for (d in split(all, all$set)) cat(format(suppressMessages(suppressWarnings(
            tryCatch({expression}, error = function(e) NaN))), digits = 12), "\\n")
    """
    (folder / "fit.R").write_text(script)
    done = subprocess.run(
        [RSCRIPT, "fit.R"], cwd=folder, capture_output=True, text=True, check=True
    )
    return np.loadtxt(done.stdout.splitlines())


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize(
    "random", ["(1 | id)", "(t | id)", "(t || id)", "(x + time | id)", "(x | item) + (1 | id)"]
)
def test_the_likelihood_is_never_below_lme4s(tmp_path, random, method):
    frames, formula = small_frames(COUNT, 5, 6), f"y ~ x + t + {random}"
    fits = fitted({"formula": formula, "method": method}, *frames)[2]
    reml = str(method == "reml").upper()
    theirs = in_r(tmp_path, frames, f"as.numeric(logLik(lmer({formula}, d, REML = {reml})))")
    known = np.isfinite(theirs)
    assert known.mean() > 0.9 and (fits.ending[known] <= Ending.BOUNDARY).all()
    assert (fits.loglik[known] > theirs[known] - 1e-5).all()


def test_kenward_rogers_f_test_agrees_with_pbkrtest(tmp_path):
    frames, formula = small_frames(8, 12, 5), "y ~ x + time + (time | id) + (1 | item)"
    fits = fitted({"formula": formula, "df": "kenward_roger"}, *frames)[2]
    test = "unlist(pbkrtest::KRmodcomp(m, diag(3)[-1, ])$test[1, c('stat', 'ddf')])"
    theirs = in_r(tmp_path, frames, f"{{m <- lmer({formula}, d); c({test}, logLik(m))}}")
    # lme4 sometimes stops at a lower maximum.
    same = fits.loglik - theirs[:, 2] < 1e-4
    assert same.sum() > 5
    df, scale = kenward_roger(fits.sensitivity, np.eye(3)[1:])
    slopes = fits.estimate[:, 1:3, None]
    wald = (slopes.mT @ np.linalg.solve(fits.covariance[:, 1:3, 1:3], slopes)).ravel()
    assert_allclose(np.column_stack([scale * wald / 2, df])[same], theirs[same, :2], rtol=5e-3)


def test_weighted_kenward_roger_is_pbkrtests_for_the_rescaled_rows(tmp_path):
    """pbkrtest ignores lmer's `weights`, so it gets each row times the root of its weight."""
    keys = {"formula": "y ~ x + (1 | id)", "weights": "w", "df": "kenward_roger"}
    frames = [frame_for(keys, seed, subjects=12) for seed in range(4)]
    fits = fitted(keys, *frames)[2]
    script = """{
        d$r <- sqrt(d$w); m <- lmer(I(r * y) ~ 0 + r + I(r * x) + (0 + r | id), d)
        v <- pbkrtest::vcovAdj(m)
        c(diag(as.matrix(v)), apply(diag(2), 1, pbkrtest::Lb_ddf, V0 = vcov(m), Vadj = v))
    }"""
    ours = np.hstack(
        [fits.covariance.diagonal(0, 1, 2)[:, :2], satterthwaite_rows(fits.sensitivity)]
    )
    assert_allclose(ours, in_r(tmp_path, frames, script), rtol=1e-4)
