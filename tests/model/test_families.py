import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from simstudy.model.families import FAMILIES

ETA, THRESHOLDS, NONE = np.array([[-0.7], [1.3]]), np.array([-1.0, 0.5, 2.0]), np.zeros(0)


def ordered(eta):
    return np.diff(expit(THRESHOLDS - eta), prepend=0, append=1)


@pytest.mark.parametrize(
    ("name", "own", "law"),
    [
        ("binomial", NONE, lambda eta: stats.bernoulli(expit(eta))),
        ("poisson", NONE, lambda eta: stats.poisson(np.exp(eta))),
        ("negbin", np.array([2.0]), lambda eta: stats.nbinom(2, 2 / (2 + np.exp(eta)))),
    ],
)
def test_moments_are_those_of_the_distribution(name, own, law):
    expected = np.array([law(eta).stats("mv") for eta in ETA[:, 0]]).T
    assert np.array(FAMILIES[name].moments(ETA, own)) == pytest.approx(expected)


def test_ordinal_moments_are_those_of_the_categories_numbers():
    p, scores = ordered(ETA), np.arange(4)
    mean, variance = FAMILIES["ordinal"].moments(ETA, THRESHOLDS)
    assert [*mean, *variance] == pytest.approx([*p @ scores, *p @ scores**2 - (p @ scores) ** 2])


def test_ordinal_logits_are_the_predictor_less_each_threshold():
    family = FAMILIES["ordinal"]
    assert family.probabilities(ETA, THRESHOLDS) == pytest.approx(ordered(ETA))
    assert family.logits(ordered(ETA)) == pytest.approx(ETA - THRESHOLDS)


def test_multinomial_logits_are_the_predictors():
    family, eta = FAMILIES["multinomial"], np.array([[0.4, -1.0], [700.0, 710.0]])
    p = family.probabilities(eta, NONE)
    assert p == pytest.approx(softmax(np.c_[[0, 0], eta], axis=1))
    assert family.logits(p[:1]) == pytest.approx(eta[:1])
