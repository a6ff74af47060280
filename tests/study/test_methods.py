"""Users' own generators, fitters and measures, and the statsmodels adapters."""

import random
import subprocess
import sys
import warnings
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy.errors import InputError
from simstudy.study.load import load_study
from simstudy.study.own import registry
from simstudy.study.own.fingerprint import freeze
from simstudy.study.own.randomness import pickle_with_globals
from simstudy.study.replicate import draw_frame, replicate, restate
from tests.support.conditions import CLUSTERED, T_TEST, changed


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {kind: {} for kind in registry._REGISTERED})


def outcomes(condition, replications=range(6), alpha=0.05):
    [cell] = load_study(condition).cells
    return replicate(cell, list(cell.keys), 1, alpha, replications)


def reasons(outcome):
    return [outcome.reasons[code] for code in outcome.reason]


def difference(data, formula):
    first, second = (data.y[data.arm == arm] for arm in (0, 1))
    estimate = second.mean() - first.mean()
    se = estimate / stats.ttest_ind(second, first).statistic
    return pd.DataFrame({"term": ["arm"], "estimate": estimate, "se": se, "df": len(data) - 2})


def two_groups(rng, n, d):
    arm = np.arange(n) % 2
    return pd.DataFrame({"arm": arm, "y": d * arm + rng.normal(size=n)})


def with_fitter(function, base=T_TEST, **keys):
    simstudy.fitter(function, name="own")
    return changed(base, models=base["models"] | {"own": {"fitter": "own", **keys}})


def test_a_fitter_sees_the_same_data_and_gets_tests_and_intervals():
    condition = with_fitter(difference, formula="y ~ arm")
    found = outcomes(condition)
    for measure in ("estimate", "se", "df", "lower", "upper", "p"):
        own, ours = getattr(found["own"], measure), getattr(found["t"], measure)
        np.testing.assert_allclose(own[:, 0], ours[:, 1], rtol=1e-7)
    [cell] = load_study(condition).cells
    assert cell.truths["own"] == {"arm": (0.5, False)}
    old, new = found["own"], outcomes(condition, alpha=0.2)["own"]
    assert np.array_equal(restate(cell, "own", old.estimate, old.se, old.df, 0.2)[0], new.lower)


def test_exceptions_and_warnings_are_results():
    def fussy(data):
        if data.y[0] > 0.5:
            raise ValueError("too high")
        if data.y[0] < -0.5:
            warnings.warn("rather low", stacklevel=1)
        return pd.Series({"arm": 1.0})

    condition = with_fitter(fussy)
    outcome = outcomes(condition, range(20))["own"]
    [cell] = load_study(condition).cells
    firsts = np.array([draw_frame(cell, 1, number).y[0] for number in range(20)])
    expected = np.select(
        [firsts > 0.5, firsts < -0.5], ["ValueError: too high", "UserWarning: rather low"], ""
    )
    assert len(set(expected)) == 3
    assert reasons(outcome) == expected.tolist()
    assert outcome.status.tolist() == (3 * (firsts > 0.5)).tolist()


def test_random_fitters_and_generators_repeat_in_any_batch():
    def noisy(data, rng):
        return pd.Series({"a": rng.normal(), "b": np.random.normal(), "c": data.y.mean()})

    simstudy.generator(two_groups)
    data = {"generator": "two_groups", "truth": {"arm": "d"}}
    condition = with_fitter(noisy, changed(T_TEST, data=data))
    np.random.seed(1)
    whole, one = outcomes(condition), outcomes(condition, range(4, 5))
    assert np.random.normal() == np.random.RandomState(1).normal()
    for name, outcome in whole.items():
        assert np.array_equal(outcome.estimate[4], one[name].estimate[0])
        assert len(np.unique(outcome.estimate)) == outcome.estimate.size
    [cell] = load_study(condition).cells
    assert [truth.value for truth in cell.truths["t"].values()] == [None, 0.5, None]
    fit = simstudy.fit(draw_frame(cell, 1, 4), "y ~ arm")
    np.testing.assert_allclose(fit.terms.estimate, one["t"].estimate[0])


@pytest.mark.parametrize(
    "draw",
    [
        np.random.normal,
        np.random.default_rng(3).normal,
        np.random.RandomState(3).normal,
        stats.t(3).rvs,
        random.gauss,
        random.random,
    ],
)
def test_a_random_generator_that_a_function_holds_follows_the_replication(draw):
    condition = with_fitter(lambda data: pd.Series({"a": draw()}))
    keys, whole = load_study(condition).cells[0].keys, outcomes(condition)["own"].estimate
    draw()
    assert load_study(condition).cells[0].keys == keys
    assert outcomes(condition, range(4, 5))["own"].estimate == whole[4]
    assert len(np.unique(whole)) == len(whole)


def test_a_generator_that_fails_or_loses_a_level_spoils_one_data_set():
    @simstudy.generator
    def shaky(rng):
        kind = rng.integers(6)
        if kind == 0:
            raise RuntimeError("no data")
        arms = ["b", "c"] if kind == 1 else ["a", "b", "c"]
        return pd.DataFrame({"arm": arms * 5, "y": rng.normal(size=5 * len(arms))})

    outcome = outcomes(changed(T_TEST, factors={}, data={"generator": "shaky"}), range(40))["t"]
    assert outcome.terms[:3] == ("Intercept", "arm[b]", "arm[c]")
    assert {why[:19] for why in reasons(outcome)} == {
        "",
        "shaky: RuntimeError",
        "rank deficient desi",
    }
    assert np.array_equal(outcome.status == 0, np.array(reasons(outcome)) == "")


def test_a_new_level_fails_only_the_models_that_use_its_column():
    @simstudy.generator
    def rare_sites(rng):
        sites = ["a", "b", "c" if rng.random() < 0.02 else "b", "a"]
        return two_groups(rng, 12, 0).assign(site=sites * 3)

    alone = changed(T_TEST, factors={}, data={"generator": "rare_sites"})
    both = outcomes(changed(alone, models={"t": "y ~ arm", "sites": "y ~ site"}), range(200))
    assert any("'site' has a new level" in why for why in reasons(both["sites"]))
    assert np.array_equal(both["t"].estimate, outcomes(alone, range(200))["t"].estimate)


def test_a_fitter_that_changes_its_data_spoils_no_other():
    def careless(data):
        first = data.loc[0, "y"]
        data.loc[:, "y"] = 0.0
        return pd.Series({"first": first})

    simstudy.fitter(careless)
    simstudy.generator(two_groups)
    models = {"a": {"fitter": "careless"}, "b": {"fitter": "careless"}}
    for data in (T_TEST["data"], {"generator": "two_groups"}):
        found = outcomes(changed(T_TEST, data=data, models=models))
        assert found["a"].estimate.all()
        assert np.array_equal(found["a"].estimate, found["b"].estimate)


def test_a_result_that_raises_when_it_is_read_is_a_failed_fit():
    class Lazy:
        params = (1.0,)

        @property
        def bse(self):
            raise RuntimeError("no covariance")

    outcome = outcomes(with_fitter(lambda data: Lazy()))["own"]
    assert set(reasons(outcome)) == {"RuntimeError: no covariance"}


def test_a_factor_that_no_function_takes_is_noted():
    simstudy.generator(lambda rng, n, d=0: two_groups(rng, n, d), name="mine")
    condition = changed(T_TEST, factors={"n": 8, "dd": 1}, data={"generator": "mine"})
    with pytest.warns(UserWarning, match="nothing uses the factor 'dd'") as caught:
        load_study(condition)
    assert len(caught) == 1


def test_only_built_in_models_are_tested():
    simstudy.fitter(difference)
    models = T_TEST["models"] | {"arm": {"fitter": "difference", "formula": "y ~ arm"}}
    condition = changed(T_TEST, models=models, tests={"f": {"model": "t", "effect": "arm"}})
    assert list(load_study(condition).cells[0].tests) == ["f"]
    with pytest.raises(InputError, match="'arm' has a fitter of its own"):
        load_study(condition, ["tests.both={compare: [t, arm]}"])


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (difference, {}, "needs the argument 'formula'"),
        (difference, {"formula": "y ~ arm", "formla": 1}, "mean 'formula'"),
        (difference, {"formula": "y ~ I(exec('1'))"}, "exec"),
        (lambda data: 3.0, {}, "expected a DataFrame"),
        (lambda data: pd.DataFrame({"estimat": {"a": 1}}), {}, "mean 'estimate'"),
        (lambda data: pd.DataFrame({"estimate": {"a": 1}, "lower": {"a": 0}}), {}, "alpha"),
    ],
)
def test_a_wrong_fitter_is_refused_before_the_run(function, keys, message):
    with pytest.raises(InputError, match=message):
        load_study(with_fitter(function, **keys))


SOURCE = """
import numpy as np
from types import SimpleNamespace
from typing import NamedTuple
TRIM = 0.1
class Rule:
    def apply(self, x): return x + 1
class Limits(NamedTuple):
    most: float
    def cut(self, x): return min(x, self.most)
def helper(x): return np.mean(x) * TRIM
def halve(x): return x / 2
helper.limit = 7
def unrelated(): return 5
LIMITS, STEPS = Limits(9), SimpleNamespace(last=halve)
CHOICES = [np.floor, np.ceil]
chosen = CHOICES[0]
def method(data, power=2):
    assert chosen in CHOICES
    return STEPS.last(LIMITS.cut(chosen(Rule().apply(helper(data))))) ** power
"""


@pytest.mark.parametrize(
    ("old", "new", "outdates"),
    [
        ("** power", "* power", True),
        ("power=2", "power=3", True),
        ("np.mean", "np.median", True),
        ("0.1", "0.2", True),
        ("x + 1", "x + 2", True),
        ("CHOICES[0]", "CHOICES[1]", True),
        ("limit = 7", "limit = 8", True),
        ("x / 2", "x / 3", True),
        ("min(x", "max(x", True),
        ("return 5", "return 6", False),
        ("TRIM = 0.1", "TRIM = 0.1; mean = 3", False),
        ("TRIM = 0.1", "# A comment.\n\nTRIM = 0.1", False),
    ],
)
def test_an_edit_outdates_what_depends_on_it(old, new, outdates, monkeypatch):
    def fingerprint(source):
        monkeypatch.setitem(sys.modules, "mine", module := ModuleType("mine"))
        exec(source, vars(module))
        return freeze(module.method, pickle_with_globals).fingerprint

    assert (fingerprint(SOURCE) != fingerprint(SOURCE.replace(old, new))) == outdates


def test_an_edit_outdates_the_results_of_a_generator():
    def keys(chosen):
        choices = [np.floor, np.ceil]
        rounding = choices[chosen]

        @simstudy.generator
        def rounded(rng):
            assert rounding in choices
            return pd.DataFrame({"arm": [0, 1] * 4, "y": rounding(rng.normal(size=8))})

        return load_study(changed(T_TEST, factors={}, data={"generator": "rounded"})).cells[0].keys

    assert keys(0) == keys(0) != keys(1)


BINARY = {"family": "binomial", "truth": {"Intercept": 0, "arm": "d", "var(Intercept|id)": 0.2}}


@pytest.mark.parametrize(
    ("data", "theirs", "ours", "tolerance"),
    [
        ({}, {"fitter": "statsmodels.ols", "cov_type": "HC3"}, {"se": "hc3"}, 1e-8),
        (BINARY, {"fitter": "statsmodels.glm", "family": "binomial"}, {"family": "binomial"}, 1e-4),
        ({}, {"fitter": "statsmodels.gee", "groups": "id"}, {"se": "cr0", "cluster": "id"}, 1e-6),
        ({}, {"fitter": "statsmodels.mixedlm"}, {}, 1e-2),
    ],
)
def test_statsmodels_agrees_with_our_fits(data, theirs, ours, tolerance):
    formula = {"formula": "y ~ arm" + " + (1 | id)" * (not ours)}
    models = {"theirs": theirs | formula, "ours": ours | formula}
    found = outcomes(changed(CLUSTERED, data=CLUSTERED["data"] | data, models=models), range(2))
    theirs, ours = found["theirs"], found["ours"]
    size = len(theirs.terms)
    assert theirs.terms == ours.terms[:size]
    np.testing.assert_allclose(theirs.estimate, ours.estimate[:, :size], tolerance, 1e-6)
    np.testing.assert_allclose(theirs.se[:, :2], ours.se[:, :2], tolerance)


MODULE = """
import pandas as pd, simstudy, helpers

@simstudy.fitter
def mean(data):
    return pd.Series({"Intercept": helpers.centre(data.y)})

@simstudy.measure
def largest(estimates, truth):
    return estimates.estimate.max()
"""


@pytest.mark.slow
def test_a_module_runs_on_workers_resumes_and_is_outdated_by_an_edit(tmp_path):
    def run():
        words = ["condition=scale_power", "factors={subjects: 9, occasions: 3, scale_var: 0}"]
        words += ["models={own: {fitter: mean}, location_scale: null, fixed_scale: null}"]
        words += ["~tests.detect", "replications=300", "cluster.workers=2", "output=out"]
        command = [
            sys.executable,
            "-B",
            "-m",
            "simstudy",
            "run",
            *words,
            "--methods",
            "code/mine.py",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stderr, simstudy.load(tmp_path / "out")

    code = Path(tmp_path, "code")
    code.mkdir()
    (code / "mine.py").write_text(MODULE)
    (code / "helpers.py").write_text("def centre(y): return y.mean()")
    _, first = run()
    assert first.summary.largest.max() == first.estimates.estimate.max()
    assert "Nothing to do" in run()[0]
    (code / "helpers.py").write_text("def centre(y): return y.mean() + 1")
    np.testing.assert_allclose(run()[1].estimates.estimate, first.estimates.estimate + 1)
