import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from simstudy.results.load import Results
from simstudy.store import reader
from simstudy.study.own import registry
from simstudy.summarize import quantile
from simstudy.summarize.size_adjusted import null_partners
from simstudy.summarize.summary import Summary
from tests.support.made_up import outcome, t_tests, write_folder

NAN = np.nan


def frame(folder):
    return Results(reader.open_store(folder)).summary


def only_row(folder, result, truth=0.5, **options):
    write_folder(folder, lambda: {"m": ({"x": truth}, result)}, **options)
    return frame(folder).iloc[0]


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e7, 1), (0, 1e-30)])
def test_measures_equal_their_formulas_in_any_units(tmp_path, offset, unit):
    rng = np.random.default_rng(1)
    truth = offset + unit * 0.5
    estimate = truth + unit * (rng.gamma(2, 1, 500) - 1.9)
    se, status = unit * rng.uniform(0.3, 1.5, 500), rng.choice(4, 500, p=[0.7, 0.2, 0.05, 0.05])
    row = only_row(tmp_path, outcome(["x"], estimate, se[:, None], status), truth)

    estimate, se = estimate[status < 2], se[status < 2]
    n, error, spread = len(estimate), estimate - truth, estimate.std(ddof=1)
    covered, rejected = abs(error) <= 1.959964 * se, abs(estimate / se) > 1.959964
    rmse, model_se = np.sqrt(np.mean(error**2)), np.sqrt(np.mean(se**2))
    excess = stats.kurtosis(error / unit)
    expected = {
        "mean": (estimate.mean(), stats.sem(error)),
        "bias": (error.mean(), stats.sem(error)),
        "relative_bias": (error.mean() / truth, stats.sem(error) / truth),
        "empirical_se": (spread, spread / 2 * np.sqrt(2 / (n - 1) + excess / n)),
        "model_se": (model_se, stats.sem(se**2) / (2 * model_se)),
        "rmse": (rmse, stats.sem(error**2) / (2 * rmse)),
        "coverage": (covered.mean(), covered.std() / n**0.5),
        "width": (3.919928 * se.mean(), 3.919928 * stats.sem(se)),
        "power": (rejected.mean(), rejected.std() / n**0.5),
    }
    for name, pair in expected.items():
        assert (row[name], row[f"{name}_mcse"]) == pytest.approx(pair, rel=1e-6, abs=0), name
    assert row.median_bias == pytest.approx(np.median(error), rel=1e-6, abs=0)
    assert row.sign_error == pytest.approx(np.mean(estimate[rejected] < 0))
    assert row.magnitude_error == pytest.approx(np.mean(abs(estimate[rejected])) / truth)
    counts = row[["replications", "usable", "boundary", "not_converged", "failed"]]
    assert list(counts) == [500, n, *np.bincount(status)[1:]]


def test_monte_carlo_errors_match_the_spread_between_studies(tmp_path):
    rng = np.random.default_rng(2)

    def make(study, effect):
        estimate = effect + (rng.gamma(4, 1, 600) - 4) / 2
        return {"m": ({"x": effect}, outcome(["x"], estimate, rng.uniform(0.6, 1, (600, 1))))}

    summary = Summary(write_folder(tmp_path, make, {"study": [*range(300)], "effect": [0, 2]}))
    rows = frame(tmp_path).query("effect == 2")
    measured = [name for name in summary.measures if rows[name].notna().all()]
    assert len(measured) == 13
    for name in set(measured) - {"sign_error"}:
        assert rows[f"{name}_mcse"].mean() == pytest.approx(rows[name].std(), rel=0.15), name


def test_nothing_usable_gives_missing_measures_and_the_reason(tmp_path):
    row = only_row(tmp_path, outcome(["x"], [9, 9, 9], status=[3, 3, 2]))
    summary = Summary(reader.open_store(tmp_path))
    assert row[summary.measures].isna().all()
    assert (row.replications, row.usable, row.failed) == (3, 0, 2)
    assert summary.reasons["m"] == {"rank deficient": 2, "no maximum": 1}


def test_a_fit_without_an_interval_or_a_test_is_in_neither_denominator(tmp_path):
    result = outcome(["x"], [1, 2, 3, NAN], lower=[0, NAN, 1, NAN], p=[0, NAN, NAN, NAN])
    row = only_row(tmp_path, result)
    assert (row.usable, row.n_estimates, row.n_intervals, row.n_tests) == (4, 3, 2, 1)
    assert (row["mean"], row.coverage, row.power) == (2, 0.5, 1)


def test_no_truth_gives_no_bias_and_an_endless_interval_covers(tmp_path):
    result = outcome(["x"], [1, 2], lower=[0, 0], upper=[np.inf, 0.1])
    unknown = only_row(tmp_path / "unknown", result, truth=None)
    assert unknown[["truth", "bias", "bias_mcse", "rmse", "coverage", "null"]].isna().all()
    assert unknown["mean"] == 1.5
    known = only_row(tmp_path / "known", result)
    assert (known.coverage, known.width) == (0.5, np.inf)


def test_infinite_estimates_count_in_medians_and_rates_but_not_in_means(tmp_path):
    inf = np.inf
    result = outcome(["x"], [1, 2, 6, inf, inf], lower=[0, 1, 5, 0, 0], upper=[2, 3, 7, inf, inf])
    row = only_row(tmp_path, result, truth=2)
    assert (row.n_estimates, row.n_infinite, row.n_intervals) == (3, 2, 5)
    assert (row["mean"], row.bias, row.width) == (3, 1, 2)
    assert (row.empirical_se, row.rmse) == pytest.approx((7**0.5, (17 / 3) ** 0.5))
    assert (row.median_bias, row.coverage) == (4, 0.8)


def test_a_fitter_may_have_stored_other_terms_than_the_study_lists(tmp_path):
    result = outcome(["z", "x"], [[1, 2], [3, 6], [9, 9]], status=[0, 0, 3])
    write_folder(tmp_path, lambda: {"m": ({"w": 0, "x": 1}, result)}, replications=5)
    rows = frame(tmp_path)
    assert list(rows.term) == ["w", "x", "z"]
    np.testing.assert_equal(rows[["mean", "bias"]].to_numpy(), [[NAN, NAN], [4, 3], [2, NAN]])
    assert (list(rows.usable), list(rows.failed)) == ([2, 2, 2], [1, 1, 1])


def test_files_and_blocks_change_no_bit(tmp_path, monkeypatch):
    factors = {"n": [10, 40], "effect": [0.0, 0.5]}
    whole = Summary(write_folder(tmp_path / "whole", t_tests(900), factors))
    monkeypatch.setattr(reader, "WINDOW", 256)
    monkeypatch.setattr(quantile, "KEPT", 3)
    pieces = Summary(write_folder(tmp_path / "pieces", t_tests(900), factors, piece=77))
    np.testing.assert_equal(whole.columns, pieces.columns)
    np.testing.assert_equal(whole.differences, pieces.differences)


def test_a_partial_folder_counts_what_is_on_disk(tmp_path):
    def make(n):
        return {"m": ({"x": 1}, outcome(["x"], [1, 2, 3]) if n == 2 else None)}

    summary = Summary(write_folder(tmp_path, make, {"n": [1, 2, 3]}, replications=10))
    assert list(summary.columns["replications"]) == [0, 3, 0]
    np.testing.assert_equal(summary.columns["mean"], [NAN, 2, NAN])
    assert (summary.done, summary.wanted) == (3, 30)


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_a_running_quantile_is_exact_or_missing(share):
    noise = np.random.default_rng(3).normal(size=20_000)
    rising = np.arange(20_000.0)
    for values in (noise, np.where(rising % 3, noise, NAN), noise.round(), rising):
        running = quantile.RunningQuantile(share)
        for block in np.split(values, 20):
            running.add(block)
        rank = int(np.isfinite(values).sum() * share)
        [found] = running.at(rank)
        # Values in rising order defeat the method, which must then say so.
        assert found == np.sort(values)[rank] or (values is rising and np.isnan(found))


@pytest.mark.parametrize("effects", [[0.0, 0.3], [-0.3, 0.0]])
def test_size_adjustment_takes_away_what_small_errors_gave(tmp_path, effects):
    rows = frame(write_folder(tmp_path, t_tests(20_000), {"n": [25, 100], "effect": effects}))
    assert rows.query("effect == 0").size_adjusted_power.isna().all()
    for row in rows.query("term == 'x' and effect != 0").itertuples():
        shift = 0.3 * row.n**0.5
        exact = stats.norm.sf(1.959964 - shift) + stats.norm.cdf(-1.959964 - shift)
        assert abs(row.size_adjusted_power - exact) < 3.5 * row.size_adjusted_power_mcse
        assert row.model == "honest" or row.power > exact + 0.05


def test_the_null_partner_keeps_the_design_when_two_factors_make_the_effect():
    levels = np.array([[n, a, b] for n in (0, 1) for a in (0, 1) for b in (0, 1)])
    nulls = ~levels[:, 1:].any(axis=1)
    assert null_partners(levels, nulls) == {1: 0, 2: 0, 3: 0, 5: 4, 6: 4, 7: 4}


def test_tests_together_agree_with_statsmodels(tmp_path, monkeypatch):
    # statsmodels collects garbage in every call.
    monkeypatch.setattr("gc.collect", lambda: 0)
    rng = np.random.default_rng(4)
    truths = {"a": 2, "b": 2.5, "c": 0}
    result = outcome(truths, rng.normal([2, 2.5, 0], 1, (200, 3)), status=[3] + [0] * 199)
    together = {"f": {"model": "m", "terms": ["a", "b", "c"]}}
    write_folder(tmp_path, lambda: {"m": (truths, result)}, together=together)
    rows = frame(tmp_path).set_index("term")
    plain = result.p[1:] < 0.05
    holm = np.array([multipletests(p, method="holm")[0] for p in result.p[1:]])
    expected = {"any": plain.any(1), "all": plain.all(1), "holm:any": holm.any(1)}
    expected |= {"holm:all": holm.all(1), "holm(a)": holm[:, 0], "holm(c)": holm[:, 2]}
    for label, rejected in expected.items():
        assert rows.power[f"f[{label}]"] == pytest.approx(rejected.mean())
    assert list(rows.null[["f[any]", "f[all]", "f[holm(c)]"]]) == [False, True, True]
    assert rows.usable["f[any]"] == 199


def test_differences_pair_the_replications_that_both_models_could_use(tmp_path):
    rng = np.random.default_rng(5)
    first = rng.normal(2, 1, 100)
    second = first + rng.normal(0.1, 0.05, 100)
    models = {
        "a": ({"x": 2}, outcome(["x"], first, status=[3] + [0] * 99)),
        "b": ({"z": 0, "x": 2}, outcome(["z", "x"], np.c_[first * 0, second][:90], 0.8)),
    }
    [row] = pd.DataFrame(Summary(write_folder(tmp_path, lambda: models)).differences).itertuples()
    gain = (1.0 * (abs(second) > 1.959964 * 0.8) - (abs(first) > 1.959964))[1:90]
    shift = (second - first)[1:90]
    assert (row.model, row.versus, row.term, row.pairs) == ("b", "a", "x", 89)
    assert (row.mean_difference, row.mean_difference_mcse) == pytest.approx(
        (shift.mean(), stats.sem(shift))
    )
    assert (row.power_difference, row.power_difference_mcse) == pytest.approx(
        (gain.mean(), stats.sem(gain))
    )


def test_own_measures_see_the_usable_fits_and_may_fail(tmp_path, monkeypatch):
    own = {
        "worst": lambda estimates, truth: (estimates.estimate - truth).abs().max(),
        "pair": lambda estimates, truth: (len(estimates), 0.25),
        "broken": lambda estimates, truth: 1 / 0,
    }
    monkeypatch.setattr(registry, "measures", lambda: own)
    with pytest.warns(UserWarning, match="'broken'.*ZeroDivisionError"):
        row = only_row(tmp_path, outcome(["x"], [1, 3, 99], status=[0, 1, 2]))
    assert (row.worst, row.pair, row.pair_mcse) == (2.5, 2, 0.25)
    assert row[["worst_mcse", "broken"]].isna().all()


def test_a_factor_may_have_the_name_of_a_measure(tmp_path):
    rows = frame(write_folder(tmp_path, t_tests(10), {"boundary": [1, 2]}))
    assert set(rows.boundary) == {1, 2}
    assert set(rows.boundary_) == {0}
