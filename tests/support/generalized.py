"""Drawn data for each family, and slow, plain versions of their likelihoods."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp

from simstudy.fit.generalized import fit
from simstudy.generate.draw import draw
from simstudy.generate.spec import parse_data
from simstudy.model.build import build_design
from simstudy.model.frames import to_batch, to_frame
from simstudy.model.options import parse_model
from simstudy.model.structures import STRUCTURES

# The random part of the formula, and its variances.
RANDOM = {
    "none": ("", []),
    "intercept": ("+ (1 | id)", ["Intercept|id"]),
    "slope": ("+ (1 + x | id)", ["Intercept|id", "x|id"]),
    "nested": ("+ (1 | id/visit)", ["Intercept|id", "Intercept|id:visit"]),
    "crossed": ("+ (1 | id) + (1 | visit)", ["Intercept|id", "Intercept|visit"]),
}
MODELS = [
    *product(["binary", "trials", "poisson", "negbin", "ordinal", "multinomial"], ["intercept"]),
    *product(["binary", "ordinal"], ["none", "slope", "nested", "crossed"]),
]


def example(kind, random="intercept", variance=0.7, clusters=14, sets=(0,), truth=(), **keys):
    """The model's keys and a batch of its data, with clusters of unequal size."""
    family = "binomial" if kind in ("binary", "trials") else kind
    outcome = "cbind(y, 6 - y)" if kind == "trials" else "y"
    offset = "+ offset(log(days))" if kind in ("poisson", "negbin") else ""
    model = {"formula": f"{outcome} ~ x + arm {offset} {RANDOM[random][0]}", "family": family}
    prefixes, values = ["b.", "c."] if kind == "multinomial" else [""], {}
    for prefix in prefixes:
        values |= {f"{prefix}x": 0.5, f"{prefix}arm": -0.4}
        values |= {} if kind == "ordinal" else {f"{prefix}Intercept": 0.3}
        values |= {f"var({prefix}{effect})": variance for effect in RANDOM[random][1]}
    values |= {"theta": 2} if kind == "negbin" else {}
    values |= {f"threshold[{j}]": j - 2 for j in (1, 2, 3)} if kind == "ordinal" else {}
    data = {
        "units": {"id": clusters, "visit": 4, "row": "1 + poisson(1)"},
        "variables": {"x": "normal(1, 1)", "arm": "allocate(0, 1, per=id)", "days": "uniform(1,3)"},
        "truth": values | dict(truth),
        **model,
        **({"levels": ["a", "b", "c"]} if kind == "multinomial" else {}),
        **({"crossed": ["visit"]} if random == "crossed" else {}),
    }
    return model | keys, draw(parse_data(data, {}), 1, sets)


def frame_of(*arguments, **keys):
    model, batch = example(*arguments, **keys)
    return model, to_frame(batch, 0, [parse_model(model)])


def fitted(model, data):
    """The design and the fits, of a batch or a table."""
    spec = parse_model(model)
    design = build_design(spec, data if hasattr(data, "bounds") else to_batch(data, spec))
    return design, fit(design, spec)


def errors(fits):
    return np.sqrt(np.diagonal(fits.covariance, axis1=1, axis2=2))


class Plain:
    """The likelihood of a design's one data set, from scipy's distributions."""

    def __init__(self, family, design, values):
        self.family, self.design, self.values = family, design, values
        self.width = len(design.categories) - 1 if family == "multinomial" else 1
        x, kinds = design.location.values, np.array([p.kind for p in design.parameters])
        self.fixed = (values[kinds == "location"].reshape(self.width, -1) @ x).T
        self.fixed += 0 if design.offset is None else design.offset[:, None]
        self.cuts = np.array([-np.inf, *values[kinds == "threshold"], np.inf])
        # For each term, (rows, predictors, effects): how standard normal effects move each row.
        self.loadings, rest = [], values[(kinds == "variance") | (kinds == "correlation")]
        for term in design.random:
            size = self.width * len(term.effects.names)
            own, rest = np.split(rest, [size * (size + 1) // 2])
            root = np.linalg.cholesky(STRUCTURES["un"].matrix(own, size))
            z = np.array([np.kron(np.eye(self.width), row) for row in term.effects.values.T])
            self.loadings.append(z @ root)

    def log_density(self, rows, shift):
        """For shifts (..., rows, predictors), summed over the rows."""
        eta, y = self.fixed[rows] + shift, self.design.outcome[rows].astype(int)
        if self.family == "multinomial":
            logs = log_softmax(np.concatenate([0 * eta[..., :1], eta], -1), -1)
            return logs[..., np.arange(len(y)), y].sum(-1)
        eta, theta = eta[..., 0], self.values[-1]
        if self.family == "ordinal":
            return np.log(expit(self.cuts[y + 1] - eta) - expit(self.cuts[y] - eta)).sum(-1)
        if self.family == "binomial":
            trials = 1 if self.design.trials is None else self.design.trials[rows]
            return stats.binom.logpmf(y, trials, expit(eta)).sum(-1)
        if self.family == "poisson":
            return stats.poisson.logpmf(y, np.exp(eta)).sum(-1)
        return stats.nbinom.logpmf(y, theta, theta / (theta + np.exp(eta))).sum(-1)

    def by_unit(self, step=0.125):
        """Each top-level unit's integral, on a fixed grid."""
        every = np.arange(len(self.fixed))
        if not self.loadings:
            return np.array([self.log_density([row], 0.0) for row in every])
        return np.array(self._units(0, every, np.zeros_like(self.fixed), step))

    def _units(self, level, rows, shift, step):
        loading, codes = self.loadings[level], self.design.random[level].group.codes[rows]
        nodes = np.array(list(product(np.arange(-6, 6.01, step), repeat=loading.shape[2])))
        weights, found = (stats.norm.logpdf(nodes) + np.log(step)).sum(1), []
        for own in (codes == code for code in np.unique(codes)):
            moved = shift[..., None, own, :] + np.einsum("rak,nk->nra", loading[rows[own]], nodes)
            if level + 1 < len(self.loadings):
                value = sum(self._units(level + 1, rows[own], moved, step))
            else:
                value = self.log_density(rows[own], moved)
            found.append(logsumexp(value + weights, axis=-1))
        return found

    def laplace(self):
        """Laplace's approximation with dense matrices, the mode, and the curvature there."""
        blocks = [
            np.eye(term.group.counts[0])[term.group.codes][:, None, :, None] * loading[:, :, None]
            for term, loading in zip(self.design.random, self.loadings, strict=True)
        ]
        z = np.concatenate([block.reshape(*self.fixed.shape, -1) for block in blocks], -1)
        u, every = np.zeros(z.shape[-1]), np.arange(len(z))
        for _ in range(12):
            score, weight = map(np.array, zip(*map(self._slopes, every, z @ u), strict=True))
            curvature = np.eye(len(u)) + (z.mT @ weight @ z).sum(0)
            u += np.linalg.solve(curvature, np.einsum("rak,ra->k", z, score) - u)
        value = self.log_density(every, z @ u) - u @ u / 2 - np.linalg.slogdet(curvature)[1] / 2
        return value, u, curvature

    def _slopes(self, row, shift, step=1e-3):
        moves = step * np.eye(self.width)
        corners = np.array([a * moves[:, None] + b * moves for a in (1, -1) for b in (1, -1)]) / 2
        both, first, second, neither = self.log_density([row], (shift + corners)[..., None, :])
        return np.diag(both - neither) / (2 * step), (first + second - both - neither) / step**2
