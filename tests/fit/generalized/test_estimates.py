import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import linprog, minimize
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from simstudy.errors import InputError
from simstudy.fit.generalized import fit, nodes_of
from simstudy.fit.generalized.separation import have_a_side
from simstudy.fit.result import Ending
from simstudy.model.build import build_design
from simstudy.model.frames import to_batch, to_frame
from simstudy.model.options import parse_model
from simstudy.numeric.blocks import block_of_row
from tests.support.generalized import MODELS, errors, example, fitted, frame_of

REGRESSIONS = {
    "binary": lambda d, x: sm.Logit(d.outcome, x),
    "trials": lambda d, x: sm.GLM(
        np.c_[d.outcome, d.trials - d.outcome], x, sm.families.Binomial()
    ),
    "poisson": lambda d, x: sm.Poisson(d.outcome, x, offset=d.offset),
    "negbin": lambda d, x: sm.NegativeBinomial(d.outcome, x, offset=d.offset),
    "ordinal": lambda d, x: OrderedModel(d.outcome, x, distr="logit"),
    "multinomial": lambda d, x: sm.MNLogit(d.outcome, x),
}


@pytest.mark.parametrize("kind", REGRESSIONS)
def test_regressions_equal_statsmodels(kind):
    design, fits = fitted(*example(kind, "none"))
    expected = REGRESSIONS[kind](design, design.location.values.T).fit(method="newton", disp=0)
    count = sum(parameter.kind == "location" for parameter in design.parameters)
    assert fits.loglik[0] == pytest.approx(expected.llf, abs=1e-7)
    assert fits.estimate[0, :count] == pytest.approx(expected.params.T.ravel()[:count], abs=1e-5)
    assert errors(fits)[0, :count] == pytest.approx(expected.bse.T.ravel()[:count], rel=1e-4)


@pytest.mark.parametrize("method", ["pql", "mql"])
@pytest.mark.parametrize("kind", ["trials", "poisson", "ordinal", "multinomial"])
def test_quasi_likelihood_without_random_effects_is_maximum_likelihood(kind, method):
    model, batch = example(kind, "none")
    quasi, exact = fitted(model | {"method": method}, batch)[1], fitted(model, batch)[1]
    assert quasi.estimate == pytest.approx(exact.estimate, abs=1e-6)
    assert errors(quasi) == pytest.approx(errors(exact), rel=0.03 if kind == "ordinal" else 1e-4)
    assert np.isnan(quasi.loglik).all()
    assert quasi.likelihood is None


@pytest.mark.parametrize("method", ["pql", "mql"])
@pytest.mark.parametrize(
    ("kind", "random"), [("binary", "intercept"), ("binary", "crossed"), ("negbin", "intercept")]
)
def test_quasi_likelihood_is_the_fixed_point_of_a_dense_working_model(kind, random, method):
    design, fits = fitted(*example(kind, random, 1.5, method=method))
    x, (beta, rest) = design.location.values.T, np.split(fits.estimate[0], [3])
    offset = 0 if design.offset is None else design.offset
    eta = x @ beta + offset
    for term, found in zip(design.random, fits.predict_effects(), strict=True):
        eta += found.estimate[term.group.codes, 0] * (method == "pql")
    mean = expit(eta) if kind == "binary" else np.exp(eta)
    weight = mean * (1 - mean) if kind == "binary" else mean
    working = eta - offset + (design.outcome - mean) / weight
    parts = [term.group.codes[:, None] == term.group.codes for term in design.random]
    if kind == "negbin":
        parts, rest[-1] = [*parts, np.eye(len(x))], 1 / rest[-1]

    def least_squares(sd):
        inverse = np.linalg.inv(np.diag(1 / weight) + np.tensordot(sd**2, parts, 1))
        covariance = np.linalg.inv(x.T @ inverse @ x)
        residual = working - x @ (best := covariance @ x.T @ inverse @ working)
        return residual @ inverse @ residual - np.linalg.slogdet(inverse)[1], best, covariance

    sd = minimize(lambda sd: least_squares(sd)[0], np.ones(len(parts))).x
    _, best, covariance = least_squares(sd)
    assert [*beta, *rest] == pytest.approx([*best, *sd**2], abs=1e-4)
    assert fits.covariance[0, :3, :3] == pytest.approx(covariance, abs=1e-4)


@pytest.mark.parametrize("kind", ["ordinal", "multinomial"])
@pytest.mark.parametrize("method", ["ml", "pql"])
def test_two_categories_are_a_binary_outcome(kind, method):
    model, frame = frame_of("binary", method=method)
    binary, other = fitted(model, frame)[1], fitted(model | {"family": kind}, frame)[1]
    expected = binary.estimate[0]
    expected = expected[[1, 2, 0, 3]] * [1, 1, -1, 1] if kind == "ordinal" else expected
    assert other.estimate[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["ml", "pql"])
@pytest.mark.parametrize(("kind", "random"), MODELS)
def test_a_data_set_has_the_same_numbers_in_any_batch(kind, random, method):
    keys = {"variance": 0.2, "clusters": 6, "method": method}
    together = fitted(*example(kind, random, sets=range(7), **keys))[1]
    for index in (0, 3, 6):
        alone = fitted(*example(kind, random, sets=[index], **keys))[1]
        for name in ("estimate", "covariance", "loglik", "ending"):
            np.testing.assert_array_equal(getattr(alone, name)[0], getattr(together, name)[index])


@pytest.mark.parametrize(("kind", "random"), MODELS)
def test_row_order_units_and_labels_change_nothing(kind, random):
    model, frame = frame_of(kind, random, clusters=30)
    changed = frame.sample(frac=1, random_state=0).assign(x=1e4 * (frame.x + 500), id=-frame.id)
    before, after = fitted(model, frame)[1], fitted(model, changed)[1]
    slope = [parameter.name for parameter in before.parameters].index(
        "b.x" if kind == "multinomial" else "x"
    )
    assert after.loglik == pytest.approx(before.loglik, abs=1e-6)
    assert 1e4 * after.estimate[0, slope] == pytest.approx(before.estimate[0, slope], abs=1e-5)
    assert 1e4 * errors(after)[0, slope] == pytest.approx(errors(before)[0, slope], rel=1e-3)


@pytest.mark.parametrize("method", ["ml", "laplace"])
@pytest.mark.parametrize("random", ["intercept", "slope", "nested", "crossed"])
def test_with_no_true_variance_fits_are_usable_and_never_below_the_regression(random, method):
    model, batch = example("binary", random, 0, sets=range(60), method=method)
    fits = fitted(model, batch)[1]
    plain = fitted(model | {"formula": "y ~ x + arm"}, batch)[1]
    assert set(fits.ending) == {Ending.CONVERGED, Ending.BOUNDARY}
    assert (fits.loglik > plain.loglik - 1e-7).all()
    variances = [parameter.kind == "variance" for parameter in fits.parameters]
    zero = (fits.estimate[:, variances] == 0).all(axis=1)
    assert zero.sum() > 10
    assert (fits.ending[zero] == Ending.BOUNDARY).all()
    assert fits.estimate[zero, :3] == pytest.approx(plain.estimate[zero], abs=1e-6)
    assert (errors(fits)[:, variances] > 0).all()


def test_a_negative_binomial_without_overdispersion_is_the_poisson():
    model, batch = example("poisson", sets=range(30))
    poisson, fits = fitted(model, batch)[1], fitted(model | {"family": "negbin"}, batch)[1]
    edge = np.isinf(fits.estimate[:, -1])
    assert 10 < edge.sum() < 30
    assert (fits.ending == np.where(edge, Ending.BOUNDARY, Ending.CONVERGED)).all()
    assert fits.estimate[edge, :-1] == pytest.approx(poisson.estimate[edge], abs=1e-4)
    assert (fits.loglik > poisson.loglik - 1e-5).all()


def test_theta_is_infinite_just_where_the_score_for_overdispersion_is_negative():
    model, batch = example("poisson", "none", sets=range(100))
    design, poisson = fitted(model, batch)
    fixed = poisson.estimate[block_of_row(design.bounds)] * design.location.values.T
    excess = (design.outcome - np.exp(fixed.sum(axis=1) + design.offset)) ** 2 - design.outcome
    theta = fitted(model | {"family": "negbin"}, batch)[1].estimate[:, -1]
    assert np.isinf(theta).tolist() == (np.add.reduceat(excess, design.bounds[:-1]) < 0).tolist()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | id)"])
@pytest.mark.parametrize("log_mean", [12, 19])
def test_huge_counts_fit_as_the_gamma_that_they_approach(formula, log_mean):
    """Their level then moves only the intercept."""
    rng, units = np.random.default_rng(6), np.arange(2000) // 5
    x = rng.normal(size=(8, 2000))
    rates = np.exp(0.4 * x + rng.normal(size=400)[units]) * rng.gamma(5, 1 / 5, x.shape)
    found = []
    for level in (9, log_mean):
        counts = np.round(rates * np.exp(level))
        frames = [
            pd.DataFrame({"id": units, "x": own, "y": y}) for own, y in zip(x, counts, strict=True)
        ]
        spec = parse_model({"formula": formula, "family": "negbin"})
        fits = fit(build_design(spec, to_batch(frames, spec)), spec)
        assert (fits.ending == Ending.CONVERGED).all()
        found.append([fits.estimate[:, 1:], errors(fits)[:, 1:]])
    np.testing.assert_allclose(*found, rtol=0.02)


def test_close_thresholds_start_in_their_order():
    truth = {"threshold[1]": 0, "threshold[2]": 0.4, "threshold[3]": 0.8}
    fits = fitted(*example("ordinal", variance=3, clusters=10, sets=range(300), truth=truth))[1]
    assert Ending.ITERATION_LIMIT not in fits.ending


def spoilt(kind, fault):
    model, frame = frame_of("ordinal" if kind == "multinomial" else kind)
    model["family"] = kind if kind == "multinomial" else model["family"]
    low = frame.y.min()
    changes = {
        "complete": {"y": low + (frame.x > 1)},
        "quasi": {"y": frame.y.where(frame.arm == 0, low)},
        "by_cluster": {"y": low + (frame.id % 3 == 0)},
        "constant": {"y": 0},
        "repeated": {"arm": 2 * frame.x},
        "one_cluster": {"id": 1},
        "one_row_each": {"id": np.arange(len(frame))},
    }
    return model, frame.assign(**changes[fault])


@pytest.mark.parametrize("method", ["ml", "laplace", "pql", "mql"])
@pytest.mark.parametrize(
    ("kind", "fault", "ending"),
    [
        ("binary", "complete", Ending.SEPARATION),
        *[(kind, "quasi", Ending.SEPARATION) for kind in REGRESSIONS],
        ("binary", "constant", Ending.EMPTY_CATEGORY),
        ("poisson", "constant", Ending.EMPTY_CATEGORY),
        ("binary", "repeated", Ending.RANK_DEFICIENT),
        ("binary", "one_cluster", Ending.TOO_FEW_ROWS),
        ("binary", "one_row_each", Ending.NOT_IDENTIFIED),
    ],
)
def test_data_without_an_estimate_say_why(kind, fault, ending, method):
    model, frame = spoilt(kind, fault)
    fits = fitted(model | {"method": method}, frame)[1]
    assert fits.ending[0] == ending
    assert np.isnan(fits.estimate).all()


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_clusters_that_never_vary_have_no_finite_variance(method):
    model, frame = spoilt("binary", "by_cluster")
    assert fitted(model | {"method": method}, frame)[1].ending[0] > Ending.BOUNDARY


def test_a_stated_category_that_never_occurs_is_empty():
    model, frame = frame_of("ordinal", levels=[1, 2, 2.5, 3, 4])
    assert fitted(model, frame)[1].ending[0] == Ending.EMPTY_CATEGORY


@pytest.mark.parametrize("random", ["none", "intercept"])
def test_tiny_data_sets_never_give_a_huge_usable_estimate(random):
    fits = fitted(*example("binary", random, clusters=2, sets=range(2000), truth={"x": 2}))[1]
    usable = fits.ending <= Ending.BOUNDARY
    assert 0.2 < usable.mean() < 0.8
    assert np.abs(fits.estimate[usable, :3]).max() < 25


def test_a_far_outlier_is_not_separation():
    model, frame = frame_of("binary", "none", clusters=40)
    before = fitted(model, frame)[1]
    outlier = pd.DataFrame({"y": [1], "x": [1e5], "arm": [0]})
    after = fitted(model, pd.concat([frame, outlier]))[1]
    assert after.ending[0] == Ending.CONVERGED
    assert after.estimate == pytest.approx(before.estimate, abs=1e-4)


def test_separation_agrees_with_a_linear_programme():
    rng, count, rows = np.random.default_rng(0), 300, 9
    x = np.dstack(
        [np.ones((count, rows)), *rng.integers(-1, 2, (2, count, rows)), rng.random((count, rows))]
    )
    vectors = x * rng.choice([-1, 1], (count, rows, 1))
    expected = [linprog(-a.sum(0), -a, np.zeros(rows), bounds=(-1, 1)).fun < -1e-7 for a in vectors]
    assert 50 < sum(expected) < 250
    assert list(map(have_a_side, vectors)) == expected


def test_nesting_is_read_from_the_data():
    model, frame = frame_of("binary", "nested")
    frame["room"] = 10 * frame.id + frame.visit
    apart = model | {"formula": "y ~ x + arm + (1 | room) + (1 | id)"}
    design, fits = fitted(apart, frame)
    assert nodes_of(design, parse_model(apart)) is None
    assert fits.estimate == pytest.approx(fitted(model, frame)[1].estimate, abs=1e-8)


def test_a_data_set_that_happens_to_be_nested_takes_quadrature_beside_crossed_ones():
    model, batch = example("binary", "crossed", clusters=40, sets=range(2))
    spec, sets = parse_model(model), block_of_row(batch.bounds)
    frame = pd.concat([to_frame(batch, index, [spec]) for index in range(2)])
    keep = (sets == 0) | (frame.visit % 4 == frame.id % 4).to_numpy()
    fits = fit(build_design(spec, batch, keep), spec)
    shares = fits.likelihood().by_unit(np.arange(2), np.nan_to_num(fits.estimate))
    assert fits.nodes[0] == 1 < fits.nodes[1]
    assert (shares != 0).sum(axis=1).tolist() == [1, 4]
    assert shares.sum(axis=1) == pytest.approx(fits.loglik, abs=1e-6)
    for index in range(2):
        alone = fitted(model, frame[keep & (sets == index)])[1]
        assert alone.estimate[0] == pytest.approx(fits.estimate[index], abs=1e-6)


@pytest.mark.parametrize("keys", [{"method": "agq"}, {"nagq": 7}])
def test_crossed_effects_take_laplace_and_refuse_quadrature(keys):
    model, batch = example("binary", "crossed")
    assert nodes_of(fitted(model, batch)[0], parse_model(model)) == 1
    with pytest.raises(InputError, match="method: laplace"):
        fitted(model | keys, batch)


def test_models_beyond_the_limits_are_refused():
    rng, size = np.random.default_rng(0), 80_000
    frame = pd.DataFrame({name: rng.integers(5000, size=size) for name in "ab"})
    frame["y"], frame["c"] = frame.a % 2, frame.b % 31
    for random, message in [("(1 | a) + (1 | b)", "3,000"), ("(factor(c) | a)", "up to 30")]:
        with pytest.raises(InputError, match=message):
            fitted({"formula": f"y ~ 1 + {random}", "family": "binomial"}, frame)


@pytest.mark.parametrize("method", ["ml", "pql"])
@pytest.mark.parametrize("random", ["none", "intercept", "slope", "nested", "crossed"])
@pytest.mark.parametrize("emptied", [[0, 2], [0, 1, 2]])
def test_data_sets_with_no_rows_spoil_no_others(emptied, random, method):
    model, batch = example("binary", random, sets=range(3), method=method)
    spec, keep = parse_model(model), ~np.isin(block_of_row(batch.bounds), emptied)
    fits = fit(build_design(spec, batch, keep), spec)
    assert (fits.ending[emptied] == Ending.TOO_FEW_ROWS).all()
    if 1 not in emptied:
        np.testing.assert_array_equal(fits.estimate[1], fitted(model, batch)[1].estimate[1])
