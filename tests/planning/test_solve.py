import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy.run.tasks.task import Task
from tests.support.conditions import CLUSTERED, T_TEST, changed


@pytest.fixture
def solve(tmp_path):
    def call(condition, **keys):
        settings = {"output": tmp_path, "quiet": True, "cluster": {"workers": 1}}
        return simstudy.solve(condition, **settings | {"term": "arm"} | keys)

    return call


def t_power(units, effect):
    critical = stats.t.isf(0.025, units - 2)
    return stats.nct.sf(critical, units - 2, effect * math.sqrt(units) / 2)


def clusters_needed(size):
    effect = 0.4 / math.sqrt(0.2 + 0.8 / size)
    return next(clusters for clusters in range(4, 500) if t_power(clusters, effect) >= 0.8)


def test_the_t_test_needs_128_and_resumes(solve, monkeypatch):
    found = solve(T_TEST, vary="n", power=0.8, factors={"d": [0, 0.5]})
    null, answer = found.to_dict("records")
    assert (null["status"], math.isnan(null["n"])) == ("unreachable", True)
    assert (answer["status"], answer["n"]) == ("solved", pytest.approx(128, rel=0.04))
    assert answer["lower"] <= answer["n"] <= answer["upper"]
    assert answer["power"] == pytest.approx(t_power(answer["n"], 0.5), abs=4 * answer["power_mcse"])
    assert answer["type_i_error"] == pytest.approx(0.05, abs=0.007)
    monkeypatch.setattr(Task, "__call__", lambda task: pytest.fail("it computed again"))
    assert solve(T_TEST, vary="n", factors={"d": [0, 0.5]}).equals(found)


@pytest.mark.parametrize(("power", "d"), [(0.5, 0.08), (0.99, 0.8)])
def test_low_and_high_targets(solve, power, d):
    found = solve(T_TEST, vary="n", power=power, factors={"n": 6, "d": d}, precision=0.01)
    assert found.status[0] == "solved"
    assert stats.norm.ppf(t_power(found.n[0], d)) == pytest.approx(stats.norm.ppf(power), abs=0.12)


def test_a_negative_effect(solve):
    found = solve(T_TEST, vary="d", factors={"n": 128, "d": -1}, precision=0.006)
    assert found.d[0] == pytest.approx(-0.499, rel=0.04)
    assert found.lower[0] < found.d[0] < found.upper[0]


def test_a_width(solve):
    # 4 t s / sqrt(n) is 1 at n = 63.5.
    found = solve(T_TEST, vary="n", width=1.0, precision=0.01)
    assert found.n[0] == pytest.approx(64, abs=1)


def test_a_size_stays_whole(solve):
    halves = changed(T_TEST, data=T_TEST["data"] | {"units": {"pair": "n / 2", "id": 2}})
    assert solve(halves, vary="n", factors={"d": 1.2}, precision=0.005).n[0] in (24, 26)


def test_a_range_that_is_too_short(solve):
    [answer] = solve(T_TEST, vary="n", within=(10, 60)).to_dict("records")
    assert (answer["n"], answer["status"]) == (None, "unreachable")
    assert "n up to 60" in answer["reason"]


def test_larger_clusters_cannot_make_up_for_too_few(solve):
    assert solve(CLUSTERED, vary="size").status[0] == "unreachable"


def test_an_inflated_test_is_reported(solve):
    [answer] = solve(CLUSTERED, vary="clusters", model="pooled", precision=0.01).to_dict("records")
    expected = 2 * stats.norm.sf(1.96 / math.sqrt(1 + 9 * 0.2))
    assert (answer["status"], answer["type_i_error"]) == (
        "inflated",
        pytest.approx(expected, abs=0.05),
    )


def test_the_null_of_a_comparison(solve):
    tests = {"varies": {"compare": ["pooled", "mixed"]}}
    found = solve(changed(CLUSTERED, tests=tests), vary="clusters", term="varies", precision=0.01)
    assert found.status[0] == "solved"
    assert 0.01 < found.type_i_error[0] < 0.07


def test_the_null_of_a_joint_test_has_all_its_effects_at_0(solve):
    truth = {"Intercept": 1, "arm[b]": "d", "arm[c]": "2 * d", "var(residual)": 1}
    data = T_TEST["data"] | {"variables": {"arm": 'allocate("a", "b", "c")'}, "truth": truth}
    joint = changed(T_TEST, data=data, tests={"any": {"effect": "arm"}})
    [answer] = solve(joint, vary="n", term="any", precision=0.008).to_dict("records")
    # The noncentrality is n / 6, and 9.63 gives a chi-square on 2 df a power of 0.8.
    assert answer["n"] == pytest.approx(6 * 9.63 + 3, rel=0.07)
    assert answer["type_i_error"] == pytest.approx(0.05, abs=0.02)


def test_a_factor_gives_the_null_of_an_own_generator(solve):
    @simstudy.generator
    def two_arms(rng, n, d):
        arm = np.arange(n) % 2
        return pd.DataFrame({"arm": arm, "y": d * arm + rng.normal(size=n)})

    own = changed(T_TEST, data={"generator": "two_arms", "truth": {"arm": "d"}}, replications=500)
    [answer] = solve(own, vary="n", factors={"d": 1}, precision=0.02).to_dict("records")
    assert t_power(answer["n"], 1) == pytest.approx(0.8, abs=0.07)
    assert answer["type_i_error"] == pytest.approx(0.05, abs=0.035)


def test_no_effect_is_no_effect_on_another_scale(solve):
    cut = changed(T_TEST, models={"t": {"formula": "I(y > 0) ~ arm"}})
    found = solve(cut, vary="n", precision=0.01)
    assert found.type_i_error[0] == pytest.approx(0.05, abs=0.025)


def test_nothing_to_detect(solve):
    assert solve(T_TEST, vary="n", factors={"d": 0}).status.tolist() == ["unreachable"]


@pytest.mark.slow
def test_cluster_trials_agree_with_the_closed_form(solve):
    sizes = [2, 6, 40]
    keys = {"factors": {"size": sizes}, "cost": "clusters * (10 + size)"}
    [answer] = solve(CLUSTERED, vary=["clusters", "size"], **keys).to_dict("records")
    needed = [design["clusters"] for design in answer["designs"]]
    assert needed == pytest.approx(list(map(clusters_needed, sizes)), rel=0.04)
    assert (answer["size"], answer["total_cost"]) == (6, 16 * answer["clusters"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vary": "nn"}, "mean 'n'"),
        ({"term": "arms"}, "mean 'arm'"),
        ({"term": "var(residual)"}, "has no test"),
        ({"power": 80}, "between 0 and 1"),
        ({"power": 0.8, "width": 1}, "not at both"),
        ({"vary": "n,d"}, "cost"),
        ({"cost": "2 * m"}, "cost: unknown"),
        ({"within": "10"}, "the least and the most"),
        ({"within": (0, "x")}, "above 0"),
    ],
)
def test_bad_questions(solve, tmp_path, keys, message):
    with pytest.raises(simstudy.InputError, match=message):
        solve(T_TEST, **{"vary": "n"} | keys)
    assert not list(tmp_path.iterdir())
