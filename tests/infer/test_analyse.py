import numpy as np
import pytest
from scipy import stats

from simstudy.fit.result import STATUSES
from simstudy.infer.outcome import MEASURES
from simstudy.infer.uncertainty.intervals import limits
from simstudy.model.options import parse_model
from tests.support.analysed import Trial, near_rate, rate

Z = stats.norm.ppf(0.975)


def test_power_of_a_t_test_is_that_of_the_noncentral_t():
    data = {
        "units": {"id": 24},
        "variables": {"group": "allocate(0, 1, per=id)"},
        "formula": "y ~ group",
        "truth": {"Intercept": 3, "group": 1.6, "var(residual)": 4},
    }
    outcome = Trial(data, {"m": "y ~ group"}).run(40_000)["m"]
    critical, shift = stats.t.ppf(0.975, 22), 0.8 * np.sqrt(6)
    power = stats.nct.sf(critical, 22, shift) + stats.nct.sf(critical, 22, -shift)
    assert rate(outcome, 1) == near_rate(power, 40_000)
    assert np.mean((outcome.lower[:, 1] < 1.6) & (outcome.upper[:, 1] > 1.6)) == near_rate(
        0.95, 40_000
    )


def ragged(missing):
    return {
        "units": {"id": "2 + poisson(9)", "time": 3},
        "variables": {"g": "bernoulli(0.4, per=id)", "x": "normal(0, 1)", "w": "uniform(1, 2)"},
        "formula": "y ~ x + (1 | id)",
        "truth": {"Intercept": 0, "x": 0.3, "var(residual)": 1, "var(Intercept|id)": 0.5},
        "missing": f"bernoulli({missing})",
    }


MIXED = "y ~ g * factor(time) + (1 | id)"
MODELS = {
    "ols": "y ~ g * factor(time)",
    "plain": "y ~ x",
    "hc4": {"formula": "y ~ g + x", "se": "hc4", "weights": "w", "df": "satterthwaite"},
    "cr2": {"formula": "y ~ g + x", "se": "cr2", "cluster": "id", "df": "satterthwaite"},
    "mixed": MIXED,
    "empty": {"formula": "y ~ 1 + (1 | id)", "interval": "profile"},
    "robust": {"formula": MIXED, "se": "cr2"},
    "counted": {"formula": MIXED, "df": "containment"},
    "split": {"formula": MIXED, "df": "between_within"},
    "steps": {"formula": "y ~ g * time + (time | id)", "method": "two_step"},
}
TESTS = {
    "variance": {"compare": ["ols", "mixed"]},
    "fixed": {"compare": ["empty", "mixed"]},
    "pick": {"compare": ["plain", "empty", "mixed"], "by": "aicc", "count": "sas"},
    "share": {"compare": ["empty", "mixed"], "pseudo_r2": "var(Intercept|id)"},
    "one": {"model": "steps", "contrast": "g + 2 * time:g"},
    "two": {"model": "cr2", "contrast": ["g", "x = 1"]},
    "z": {"model": "mixed", "wald_z": "var(Intercept | id)"},
    "repeated": {"model": "mixed", "rm_anova": "g:time", "correction": "huynh_feldt"},
    "mauchly": {"model": "mixed", "diagnostic": "mauchly"},
    **{f"f_{m}": {"model": m, "effect": "time"} for m in ("ols", "mixed", "robust", "counted")},
    **{
        f"{name}_{model}": {"model": model, "diagnostic": name}
        for name in ("white", "durbin_watson", "runs", "autocorrelation", "shapiro_wilk")
        for model in ("hc4", "mixed")
    },
}


@pytest.mark.parametrize("missing", [0.1, 0.85])
def test_a_data_set_has_the_same_numbers_in_any_batch_and_a_bad_one_stops_nothing(missing):
    trial = Trial(ragged(missing), MODELS, TESTS)
    whole = trial.run(40)
    for replication in (0, 7, 13, 26, 39):
        for name, alone in trial.run(range(replication, replication + 1)).items():
            for field in (*MEASURES, "status", "reason", "loglik"):
                found, expected = getattr(alone, field)[0], getattr(whole[name], field)[replication]
                np.testing.assert_array_equal(found, expected, err_msg=f"{name} {field}")
    failed = STATUSES.index("failed")
    assert (whole["ols"].status == failed).any() or missing < 0.5
    for name, outcome in whole.items():
        usable = outcome.status < STATUSES.index("not_converged")
        assert usable.mean() > 0.5 or missing > 0.5, name
        assert np.isfinite((outcome.estimate if name == "share" else outcome.p)[usable, 0]).all(), (
            name
        )
        assert all(outcome.reasons[reason] for reason in outcome.reason[~usable]), name


def test_a_batch_of_empty_data_sets_fails_quietly():
    trial = Trial(ragged(0.1), MODELS, TESTS)
    trial.data = Trial(ragged(1), {}).data
    assert {STATUSES[s] for outcome in trial.run(2).values() for s in outcome.status} == {"failed"}


def test_stored_rows_give_the_intervals_of_a_fresh_run_at_another_alpha():
    models = {name: MODELS[name] for name in ("ols", "mixed", "cr2", "steps")}
    trial = Trial(ragged(0.1), models, {name: TESTS[name] for name in ("one", "two", "z")})
    fresh = trial.run(20, alpha=0.01)
    for name, old in trial.run(20).items():
        spec = trial.models[trial.tests[name].model if name in trial.tests else name]
        found = limits(spec, old.terms, old.estimate, old.se, old.df, 0.01)
        np.testing.assert_array_equal(found, (fresh[name].lower, fresh[name].upper))


@pytest.mark.parametrize(
    ("interval", "estimate", "lower", "upper"),
    [
        (
            "transformed",
            [0.2, 0.6],
            [0.2 * np.exp(-1.5 * Z), np.tanh(np.arctanh(0.6) - 0.3 * Z / 0.64)],
            [0.2 * np.exp(1.5 * Z), np.tanh(np.arctanh(0.6) + 0.3 * Z / 0.64)],
        ),
        ("wald", [0.2, 0.6], [0.2 - 0.3 * Z, 0.6 - 0.3 * Z], [0.2 + 0.3 * Z, 0.6 + 0.3 * Z]),
        ("wald", [np.inf, np.nan], [0, np.nan], [np.inf, np.nan]),
        ("transformed", [0, np.nan], [0, np.nan], [0.3 * Z, np.nan]),
        ("transformed", [0.3, -1], [0.3 / np.exp(Z), -1], [0.3 * np.exp(Z), 0.3 * Z - 1]),
    ],
)
def test_intervals_of_variances_and_correlations(interval, estimate, lower, upper):
    spec = parse_model({"formula": "y ~ x + (x | id)", "interval": interval})
    given = np.array([[estimate], [[0.3, 0.3]], [[np.nan, np.nan]]])
    found = limits(spec, ["var(x|id)", "cor(Intercept,x|id)"], *given, 0.05)
    np.testing.assert_allclose(found, [[lower], [upper]])


def test_a_log_interval_keeps_its_formula_near_zero_and_stays_finite():
    """Cutting it short there loses the true variance in a tenth of small samples."""
    spec, estimate = parse_model({"formula": "y ~ (1 | id)"}), np.array([[0.02], [0.3], [1e-12]])
    given = estimate, np.ones((3, 1)), np.full((3, 1), np.nan)
    upper = limits(spec, ["var(Intercept|id)"], *given, 0.05)[1]
    np.testing.assert_allclose(upper[:2], estimate[:2] * np.exp(Z / estimate[:2]))
    assert np.isfinite(upper[2])


def test_theta_has_the_interval_of_its_reciprocal():
    spec = parse_model({"formula": "y ~ (1 | id)", "family": "negbin"})
    variance, se = np.array([[0.01], [0.5], [4]]), np.full((3, 1), 0.3)
    lower, upper = limits(spec, ["var(Intercept|id)"], variance, se, se * np.nan, 0.05)
    found = limits(spec, ["theta"], 1 / variance, se / variance**2, se * np.nan, 0.05)
    np.testing.assert_allclose(1 / np.array(found), [upper, lower])


def test_a_coefficient_without_df_has_no_interval():
    given = np.array([[[0.5]], [[0.3]], [[np.nan]]])
    assert np.isnan(limits(parse_model({"formula": "y ~ x"}), ["x"], *given, 0.05)).all()
