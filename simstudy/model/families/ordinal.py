"""Ordered categories, by cumulative logits."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.design import Design
from simstudy.model.families.binomial import bernoulli
from simstudy.model.families.family import Drawing, Family, Linearised, Rows, chosen, expit
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_sums


class Ordinal(Family):
    """F(a) - F(b) = F(a) (1 - F(b)) (1 - exp(b - a)) for the logistic F.

    So a category is a success at the threshold below it, a failure at the one above, and a term
    for the gap between them.
    """

    outcome = "category"
    has_thresholds = True

    def draw(self, drawing: Drawing) -> Floats:
        uniform = drawing.uniform()
        latent = drawing.predictor(np.log(uniform / (1 - uniform)))
        cuts = [drawing.truth[f"threshold[{j}]"] for j in range(1, drawing.n_categories)]
        return np.searchsorted(cuts, latent) + latent * 0

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        p, scores = self.probabilities(eta, own), np.arange(len(own) + 1)
        mean = p @ scores
        return mean, (p * (scores - mean[..., None]) ** 2).sum(axis=-1)

    def probabilities(self, eta: Floats, own: Floats) -> Floats:
        return np.moveaxis(_chances(np.moveaxis(eta - own, -1, 0)), 0, -1)

    def logits(self, probabilities: Floats) -> Floats:
        count = probabilities.shape[-1]
        above = np.tri(count, count - 1, -1)
        return np.log(probabilities @ above / (probabilities @ (1 - above)))

    def logit_labels(self, levels: Sequence[str]) -> list[str]:
        return [f"above {level}" for level in levels[:-1]]

    def describe(self, levels: Sequence[str]) -> str:
        return " < ".join(levels)

    def rows(self, design: Design) -> Rows:
        cuts, category = len(design.categories) - 1, design.outcome.astype(np.int64)
        both = np.stack([category > 0, category < cuts], axis=1).ravel()
        source, above = np.divmod(np.flatnonzero(both), 2)
        cut = category[source] - 1 + above
        steps = 1.0 * (cut == np.arange(cuts)[:, None])
        return Rows(
            bernoulli,
            bounds=np.searchsorted(source, design.bounds),
            outcome=1.0 - above,
            trials=np.ones(len(source)),
            offset=np.zeros(len(source)) if design.offset is None else design.offset[source],
            columns=np.concatenate([design.location.values[:, source], -steps]),
            source=source,
            tallies=steps * above * (cut > 0),
        )

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        below = np.cumsum(counts, axis=1)
        thresholds = rows.each(np.log(below[:, :-1] / (below[:, -1:] - below[:, :-1])).T)
        centre = block_sums(rows.offset, rows.bounds) / np.diff(rows.bounds)
        steps = rows.columns[-len(thresholds) :]
        return (1.2 * (steps * thresholds).sum(axis=0) - rows.each(centre))[None]

    def predictors(self, design: Design) -> tuple[Floats, Floats]:
        cuts, x = len(design.categories) - 1, design.location.values
        steps = np.broadcast_to(-np.eye(cuts)[:, :, None], (cuts, cuts, x.shape[1]))
        return np.concatenate([np.tile(x, (cuts, 1, 1)), steps], axis=1), np.ones((cuts, 1))

    def linearise(self, design: Design, eta: Floats) -> Linearised:
        p = _chances(eta)
        signs = np.eye(len(p), len(eta), -1) - np.eye(len(p), len(eta))
        slopes = signs[:, :, None] * (expit(eta) * expit(-eta)) / p[:, None]
        return Linearised(p, chosen(design) / p - 1, slopes)


def _chances(above: Floats) -> Floats:
    """Of each category, from the log odds of being above each threshold: (thresholds, ...)."""
    ends = np.full_like(above[:1], np.inf)
    lower, upper = np.concatenate([ends, above]), np.concatenate([above, -ends])
    return expit(lower) * expit(-upper) * -np.expm1(upper - lower)
