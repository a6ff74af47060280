"""Data for the location-scale model, and its likelihood by brute force, in plain numpy."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from simstudy.fit.location_scale import fit
from simstudy.model.build import build_design
from simstudy.model.frames import to_batch
from simstudy.model.options import parse_model

MODEL = {"formula": "y ~ g + x + (1 | id)", "scale": "~ g + (1 | id)"}


def draw_frame(seed, subjects=30, occasions=6, scale_var=0.3, location_var=1.0, slopes=0.0):
    """`occasions` is a count, or a range from which each subject's is drawn."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(subjects), rng.choice(np.atleast_1d(occasions), subjects))
    u, other, slope, scale_slope = rng.normal(size=(4, subjects))[:, ids]
    x, noise = rng.normal(size=(2, len(ids)))
    g, w = ids % 2, np.sqrt(scale_var) * (0.3 * u + np.sqrt(0.91) * other)
    mean = 0.3 * g + (0.2 + slopes * slope) * x + np.sqrt(location_var) * u
    y = mean + np.exp((0.3 * g + w + slopes * scale_slope * x) / 2) * noise
    return pd.DataFrame({"id": ids, "g": g, "x": x, "y": y, "wt": rng.uniform(0.5, 2, len(ids))})


def design_of(frames, **keys):
    spec = parse_model({**MODEL, **keys})
    return build_design(spec, to_batch(frames, spec)), spec


def fit_frames(frames, **keys):
    return fit(*design_of(frames, **keys))


def named(fits, values=None):
    values = fits.estimate[0] if values is None else values
    return dict(zip((parameter.name for parameter in fits.parameters), values, strict=True))


def brute_force(frame, values, weights=None, grid=61):
    """Each subject's log-likelihood: a dense normal density, summed on a grid of scale effects."""
    effects = [name[4:-4] for name in values if name.startswith("var(") and name.endswith("|id)")]
    effects.sort(key=lambda name: not name.startswith("scale."))
    scale = sum(name.startswith("scale.") for name in effects)
    sd = np.sqrt([values[f"var({name}|id)"] for name in effects])
    upper = np.array([[values.get(f"cor({a},{b}|id)", 0) for a in effects] for b in effects])
    root = sd[:, None] * np.linalg.cholesky(np.eye(len(effects)) + upper + upper.T)
    line = np.linspace(-6.5, 6.5, grid)
    v = np.array(np.meshgrid(*[line] * scale)).reshape(scale, grid**scale).T
    prior = (np.log(line[1] - line[0]) - (v**2 + np.log(2 * np.pi)) / 2).sum(axis=1)
    found = []
    for _, own in frame.assign(Intercept=1.0).groupby("id"):

        def linear(prefix, own=own):
            terms = (values.get(prefix + name, 0) * own[name] for name in ("Intercept", "g", "x"))
            return sum(terms).to_numpy()

        loadings = own[[name.removeprefix("scale.") for name in effects]].to_numpy(copy=True)
        for name, prefix in (("Intercept", "between."), ("scale.Intercept", "scale_between.")):
            if name in effects:
                loadings[:, effects.index(name)] *= np.exp(linear(prefix) / 2)
        location = loadings[:, scale:] @ root[scale:]
        log_variance = linear("scale.") + v @ (loadings[:, :scale] @ root[:scale, :scale]).T
        variance = np.exp(log_variance) * values.get("var(residual)", 1)
        variance /= own[weights].to_numpy() if weights else 1
        total = location[:, scale:] @ location[:, scale:].T + variance[:, None] * np.eye(len(own))
        error = own["y"].to_numpy() - linear("") - v @ location[:, :scale].T
        squares = (error * np.linalg.solve(total, error[..., None])[..., 0]).sum(axis=1)
        density = -(np.linalg.slogdet(2 * np.pi * total)[1] + squares) / 2
        found.append(logsumexp(density + prior))
    return np.array(found)
