"""Small data sets for every kind of linear mixed model, and a dense, plain twin of the fitter."""

import numpy as np
import pandas as pd
from scipy import stats

from simstudy.fit.linear_mixed import fit
from simstudy.model.build import build_design
from simstudy.model.frames import to_batch
from simstudy.model.options import parse_model
from simstudy.model.structures import STRUCTURES


def over_time(structure, formula="y ~ x + arm", **keys):
    residual = {"structure": structure, "time": "time", "subject": "id"}
    return {"formula": formula, "residual": residual, **keys}


MODELS = {
    "regression": {"formula": "y ~ x", "method": "reml"},
    "scale": {"formula": "y ~ x", "scale": "~ x + arm", "method": "ml"},
    "intercept": {"formula": "y ~ x + arm + (1 | id)"},
    "no_location": {"formula": "y ~ 0 + (1 | id)"},
    "slope": {"formula": "y ~ x + time + (time | id)", "method": "ml"},
    "uncorrelated": {"formula": "y ~ x + offset(time) + (time || id)", "weights": "w"},
    "three_effects": {"formula": "y ~ x + (time + x | id)"},
    "slope_scale": {"formula": "y ~ x + (time | id)", "scale": "~ arm + time"},
    "scale_by_arm": {"formula": "y ~ x + (1 | id)", "scale": "~ 0 + arm"},
    "scale_through_0": {"formula": "y ~ x + (1 | id)", "scale": "~ 0 + x", "method": "ml"},
    "nested": {"formula": "y ~ x + (1 | school) + (time | id) + (1 | id:time)"},
    "crossed": {"formula": "y ~ x + (time || id) + (x | item)", "weights": "w"},
    "crossed_intercepts": {"formula": "y ~ x + (1 | id) + (1 | item)"},
    "crossed_scale": {"formula": "y ~ x + (1 | id) + (1 | item) + (1 | school)", "scale": "~ x"},
    **{
        f"random_{name}": {"formula": f"y ~ x + {name}(0 + factor(time) | id)"}
        for name in ("iid", "cs", "ar1", "hf")
    },
    **{name: over_time(name) for name in ("vc", "cs", "csh", "ar1", "arh1", "toep", "hf", "un")},
    "ar1_intercept": over_time("ar1", "y ~ x + (1 | id)", method="ml"),
    "ar1_scale": over_time("ar1", scale="~ x", weights="w"),
    "vc_slope": over_time("vc", "y ~ x + (x | id)"),
    "cs_nested": over_time("cs", "y ~ x + (x | school)"),
    "ar1_crossed": over_time("ar1", "y ~ x + (1 | item) + (0 + x | id)"),
}


def frame_for(keys, seed, subjects=36):
    """Four occasions with gaps; each has two rows unless the residuals are structured."""
    rng = np.random.default_rng(seed)
    repeats = 1 if "residual" in keys else 2
    id_, time, _ = np.indices((subjects, 4, repeats)).reshape(3, -1)
    n, item, school = len(id_), rng.integers(9, size=len(id_)), id_ % 6
    x, w = rng.normal(size=n), rng.uniform(0.5, 2, n)

    def effect(codes):
        return rng.normal(size=codes.max() + 1)[codes]

    y = 1 + x + effect(id_) + 0.6 * (time - 1) * effect(id_) + 0.8 * effect(4 * id_ + time)
    y += 0.7 * (effect(item) + effect(school)) + rng.normal(size=n) * np.exp(0.1 * x)
    y += 0.7 * x * (effect(id_) + effect(item) + effect(school))
    arm = np.where(id_ % 4 < 2, "a", "b")
    columns = {"id": id_, "time": time, "item": item, "school": school, "arm": arm}
    return pd.DataFrame({"y": y, "x": x, "w": w, **columns})[rng.random(n) > 0.12]


def small_frames(count, subjects, occasions):
    """Outcomes near a million and years near 2000, with any variances; every other is unequal."""
    rng, frames = np.random.default_rng(count), []
    for index in range(count):
        sizes = (
            rng.integers(2, 2 * occasions - 1, subjects) if index % 2 else [occasions] * subjects
        )
        id_, time = np.repeat(np.arange(subjects), sizes), np.concatenate([*map(np.arange, sizes)])
        x, item = rng.normal(size=len(id_)), rng.integers(4, size=len(id_))
        effects = rng.choice([0, 0.1, 0.3, 1, 3], (4, 1)) * rng.normal(size=(4, subjects))
        y = effects[0, id_] + (effects[1, id_] * time + effects[2, id_] * x + effects[3, item]) / 2
        columns = {"x": x, "id": id_, "item": item, "time": time, "t": 2000 + time}
        frames.append(pd.DataFrame({"y": 1e6 + y + rng.normal(size=len(y)), **columns}))
    return frames


def fitted(keys, *frames):
    spec = parse_model(keys)
    design = build_design(spec, to_batch(list(frames), spec))
    return spec, design, fit(design, spec)


class Twin:
    """The textbook formulas on the whole covariance matrix of a design's only data set."""

    def __init__(self, spec, design):
        self.spec, self.design, self.x = spec, design, design.location.values.T
        self.y = design.outcome - (0 if design.offset is None else design.offset)

    def parts(self, values):
        """R, and each term's G, from the values that follow the location coefficients."""
        design, at = self.design, self.design.occasions
        variances, rest = np.ones(len(self.y)), list(values)

        def take(structure, size):
            count = len(structure.parameters("g", "w", list(map(str, range(size)))))
            return structure.matrix(np.array([rest.pop(0) for _ in range(count)]), size)

        if design.scale:
            variances = np.exp([rest.pop(0) for _ in design.scale.names] @ design.scale.values)
            rest.insert(0, 1.0)
        if at:
            own = take(STRUCTURES[self.spec.residual.structure], len(at.labels))
            residual = own[np.ix_(at.times, at.times)] * _same(at.subject)
        else:
            residual = rest.pop(0) * np.eye(len(self.y))
        sd = np.sqrt(variances / (1 if design.weights is None else design.weights))
        effects = [take(STRUCTURES[t.structure], len(t.effects.names)) for t in design.random]
        return residual * np.outer(sd, sd), effects

    def covariance(self, values):
        total, effects = self.parts(np.nan_to_num(values))
        for term, matrix in zip(self.design.random, effects, strict=True):
            total += term.effects.values.T @ matrix @ term.effects.values * _same(term.group)
        return total

    def solve(self, values):
        """The coefficients, their covariance, and the profiled log-likelihood."""
        covariance = self.covariance(values)
        whitened = np.linalg.solve(covariance, self.x)
        inverse = np.linalg.inv(self.x.T @ whitened)
        location = inverse @ whitened.T @ self.y
        loglik = _log_density(self.y - self.x @ location, covariance)
        if self.spec.method == "reml":
            loglik += np.linalg.slogdet(2 * np.pi * inverse)[1] / 2
        return location, inverse, loglik

    def full(self, values, rows=slice(None)):
        location, rest = np.split(values, [self.x.shape[1]])
        residuals = (self.y - self.x @ location)[rows]
        return stats.multivariate_normal(cov=self.covariance(rest)[rows][:, rows]).logpdf(residuals)

    def information(self, values):
        """Expected, with the derivatives of V."""
        inverse = np.linalg.inv(self.covariance(values))
        if self.spec.method == "reml":
            inverse -= inverse @ self.x @ self.solve(values)[1] @ self.x.T @ inverse
        changes = differences(self.covariance, values)
        return np.einsum("kij,lji->kl", inverse @ changes, inverse @ changes) / 2, changes


def _same(group):
    return group.codes[:, None] == group.codes


def _log_density(residuals, covariance):
    squares = residuals @ np.linalg.solve(covariance, residuals)
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + squares) / 2


def differences(function, point, step=1e-4):
    moves = step * np.eye(len(point))
    return (
        np.array([(function(point + move) - function(point - move)) / 2 for move in moves]) / step
    )
