"""A fitted term's truth: the right number or none, and never a false 0."""

import math

import pytest

from simstudy.errors import InputError
from simstudy.study.load import load_study
from simstudy.study.replicate import draw_frame

VARIABLES = {
    "arm": 'allocate("low", "mid", "high", per=id)',
    "g": "allocate(0, 1, per=id)",
    "x": "normal(3, 1)",
    "z": "normal(0, 1)",
    "related": "x + normal(0, 1)",
    "centred": "x - 3",
    "total": "x + z",
    "cut": "x > 3",
    "exposure": "uniform(1, 2)",
    "time": "occasion",
    "site": "id // 4",
}
AR1 = {"structure": "ar1", "time": "occasion", "subject": "id"}
CS, UN = AR1 | {"structure": "cs"}, AR1 | {"structure": "un"}
LINE = {"formula": "y ~ x", "truth": {"Intercept": 1, "x": 2, "var(residual)": 3}}


def having(base, formula=None, truth=(), **keys):
    return (
        base | {"formula": formula or base["formula"], "truth": base["truth"] | dict(truth)} | keys
    )


ARMS = {
    "formula": "y ~ arm + z",
    "truth": {"Intercept": 1, "arm[mid]": 2, "arm[high]": 4, "z": 5, "var(residual)": 3},
}
PRODUCT = having(LINE, "y ~ x * g", {"g": 4, "x:g": 5})
MIXED = having(LINE, "y ~ x + (1 | id)", {"var(Intercept|id)": 4})
SLOPES = having(MIXED, "y ~ x + (time | id)", {"var(time|id)": 5, "cor(time,Intercept|id)": 0.3})
SERIAL = having(LINE, truth={"rho(residual)": 0.5}, residual=AR1)
EXCHANGEABLE = SERIAL | {"residual": CS}
BINARY = {"formula": "y ~ x", "family": "binomial", "truth": {"Intercept": -1, "x": 0.5}}
RATES = having(BINARY, "y ~ x + offset(log(exposure))", family="poisson")
ORDERED = {
    "formula": "y ~ x",
    "family": "ordinal",
    "truth": {"x": 0.5, "threshold[1]": 1, "threshold[2]": 2},
}
BETWEEN = having(MIXED, truth={"between.g": 0.5}, between="~ g")
BY_TIME = having(LINE, "y ~ x + cs(0 + time | id)", {"var(time|id)": 2, "rho(time|id)": 0.5})
CELLS = having(LINE, "y ~ 0 + x + factor(g)", {"factor(g)[0]": 1, "factor(g)[1]": 1})
del CELLS["truth"]["Intercept"]
CHOICES = {
    "formula": "y ~ x",
    "family": "multinomial",
    "levels": ["a", "b", "c"],
    "truth": {"b.Intercept": 1, "c.Intercept": 2, "b.x": 0.1, "c.x": -0.2},
}


def scaled(effect, variance):
    truth = {"Intercept": 1, "x": 2, "var(Intercept|id)": 4, "scale.Intercept": 0.5}
    truth |= {"scale.g": effect, "var(scale.Intercept|id)": variance}
    truth |= {"cor(scale.Intercept,Intercept|id)": 0.3}
    return {"formula": "y ~ x + (1 | id)", "scale": "~ g + (1 | id)", "truth": truth}


def scale_model(scale, **keys):
    return {"formula": "y ~ x + (1 | id)", "scale": scale, **keys}


COR = "cor(Intercept,scale.Intercept|id)"
CASES = {
    "any order": (PRODUCT, "y ~ g * x", {"Intercept": 1, "x": 2, "g": 4, "g:x": 5}),
    "extra": (LINE, "y ~ x * z + I(x^2)", {"x": 2, "z": 0, "x:z": 0, "I(x^2)": 0}),
    "omitted": (PRODUCT, "y ~ x", {"Intercept": 1, "x": 2, "var(residual)": 3}),
    "another in its place": (LINE, "y ~ z + related", {"Intercept": 1, "z": 0, "related": 0}),
    "curve for a product": (PRODUCT, "y ~ x + g + I(x^2)", {"x": 2, "I(x^2)": 0}),
    "centred": (LINE, "y ~ centred", {"Intercept": None, "centred": None, "var(residual)": 3}),
    "centred in a product": (PRODUCT, "y ~ centred * g", {"g": None, "centred:g": None}),
    "sample centred": (LINE, "y ~ I(x - mean(x))", {"Intercept": None, "I(x-mean(x))": None}),
    "rescaled": (LINE, "y ~ I(2 * x)", {"Intercept": 1, "I(2*x)": None}),
    "logged": (LINE, "y ~ log(x^2) + z", {"Intercept": None, "log(x^2)": None, "z": 0}),
    "cut": (PRODUCT, "y ~ cut * g", {"Intercept": None, "cut": None, "g": None, "cut:g": None}),
    "cut in the product": (PRODUCT, "y ~ x + g + cut:g", {"g:cut": None, "g": None, "x": 2}),
    "polynomial": (LINE, "y ~ poly(x, 2)", {"poly(x,2)[1]": None, "Intercept": None}),
    "as a factor": (PRODUCT, "y ~ x * factor(g)", {"factor(g)[1]": None, "x": 2}),
    "part of a sum": (
        {"formula": "y ~ total", "truth": {"Intercept": 1, "total": 2, "var(residual)": 1}},
        "y ~ z",
        {"z": None},
    ),
    "cell means": (ARMS, "y ~ 0 + arm + z", {"arm[low]": None, "arm[mid]": None, "z": 5}),
    "another reference": (
        ARMS,
        {"formula": "y ~ arm + z", "levels": {"arm": ["mid", "low", "high"]}},
        {"Intercept": None, "arm[low]": None, "arm[high]": None, "z": 5},
    ),
    "transformed outcome": (LINE, "I(y^2) ~ x + z", {"x": None, "z": None, "var(residual)": None}),
    "another family": (BINARY, "y ~ x + z", {"x": None, "z": None}),
    "the other event": (
        BINARY | {"levels": ["no", "yes"]},
        {"formula": "y ~ x", "family": "binomial", "levels": ["yes", "no"]},
        {"x": None},
    ),
    "offset as a predictor": (
        RATES,
        {"formula": "y ~ x + log(exposure)", "family": "poisson"},
        {"x": 0.5, "log(exposure)": None},
    ),
    "thresholds": (ORDERED, {"formula": "y ~ x + z", "family": "ordinal"}, {"threshold[2]": 2}),
    "moved thresholds": (
        ORDERED,
        {"formula": "y ~ centred", "family": "ordinal"},
        {"threshold[2]": None},
    ),
    "stated": (
        LINE,
        {"formula": "y ~ centred", "truth": {"centred": 2, "var (residual)": None}},
        {"centred": 2, "Intercept": None, "var(residual)": None},
    ),
    "an intercept for cells": (CELLS, "y ~ x + z", {"Intercept": None, "x": 2, "z": 0}),
    "other categories reordered": (
        CHOICES,
        {"formula": "y ~ x + z", "family": "multinomial", "levels": ["a", "c", "b"]},
        {"c.Intercept": 2, "b.x": 0.1, "c.z": 0},
    ),
    "another first category": (
        CHOICES,
        {"formula": 'factor(y, ref="b") ~ x', "family": "multinomial"},
        {"c.x": None},
    ),
    "same structure": (BY_TIME, BY_TIME["formula"], {"var(time|id)": 2, "rho(time|id)": 0.5}),
    "another structure": (BY_TIME, "y ~ x + ar1(0 + time | id)", {"rho(time|id)": None}),
    "extra structure": (MIXED, "y ~ x + (1 | id) + iid(0 + time | site)", {"var(time|site)": 0}),
    "an intercept for a structure": (BY_TIME, "y ~ x + (1 | id)", {"var(Intercept|id)": None}),
    "an intercept for its rho": (
        BY_TIME,
        "y ~ x + (1 | id) + iid(0 + time | id)",
        {"var(Intercept|id)": None},
    ),
    "an intercept beside a structure": (
        having(BY_TIME, "y ~ x + ar1(0 + time | id)"),
        "y ~ x + (1 | id) + ar1(0 + time | id)",
        {"var(Intercept|id)": 0, "rho(time|id)": 0.5},
    ),
    "extra slope": (
        MIXED,
        "y ~ x + (x | id)",
        {"var(Intercept|id)": 4, "var(x|id)": 0, "cor(Intercept,x|id)": None},
    ),
    "extra level": (MIXED, "y ~ x + (1 | site) + (1 | id)", {"var(Intercept|site)": 0}),
    "group by another name": (MIXED, "y ~ x + (1 | site:id)", {"var(Intercept|site:id)": 4}),
    "slopes": (SLOPES, "y ~ x + (time | id)", {"cor(Intercept,time|id)": 0.3}),
    "shifted slopes": (
        SLOPES,
        "y ~ x + (I(time - 2) | id)",
        {"var(Intercept|id)": None, "var(I(time-2)|id)": None},
    ),
    "a line for each": (MIXED, "y ~ x + factor(id)", {"factor(id)[1]": None, "Intercept": None}),
    "random for fixed": (ARMS, "y ~ z + (1 | arm)", {"var(Intercept|arm)": None}),
    "symmetry for an intercept": (
        MIXED,
        {"formula": "y ~ x", "residual": CS},
        {"x": 2, "rho(residual)": None, "var(residual)": None},
    ),
    "an intercept for symmetry": (
        EXCHANGEABLE,
        "y ~ x + (1 | id)",
        {"var(Intercept|id)": None, "var(residual)": None},
    ),
    "extra rho": (MIXED, {"formula": MIXED["formula"], "residual": AR1}, {"rho(residual)": 0}),
    "same rho": (SERIAL, {"formula": "y ~ x", "residual": AR1}, {"rho(residual)": 0.5}),
    "another rho": (SERIAL, {"formula": "y ~ x", "residual": CS}, {"rho(residual)": None}),
    "unstructured": (
        SERIAL,
        {"formula": "y ~ x", "residual": UN},
        {"var(residual[1])": 3, "cor(residual[0],residual[1])": None},
    ),
    "weights": (LINE, {"formula": "y ~ x", "weights": "exposure"}, {"var(residual)": None}),
    "scale from a variance": (
        MIXED,
        scale_model("~ g + (1 | id)"),
        {"scale.Intercept": math.log(3), "scale.g": 0, "var(scale.Intercept|id)": 0, COR: None},
    ),
    "scale by cells": (MIXED, scale_model("~ 0 + arm"), {"scale.arm[mid]": None}),
    "variance from a scale": (scaled(0, 0), MIXED["formula"], {"var(residual)": math.exp(0.5)}),
    "predicted scale": (scaled(0.2, 0), MIXED["formula"], {"var(residual)": None, "x": 2}),
    "random scale": (scaled(0, 0.2), MIXED["formula"], {"var(residual)": None}),
    "scale correlation": (scaled(0.1, 0.2), scale_model("~ g + (1 | id)"), {COR: 0.3}),
    "omitted random scale": (scaled(0.1, 0.2), scale_model("~ g"), {"scale.Intercept": 0.5}),
    "recoded scale": (scaled(0.1, 0.2), scale_model("~ I(1 - g)"), {"scale.Intercept": None}),
    "omitted between": (BETWEEN, MIXED["formula"], {"var(Intercept|id)": None}),
    "between": (
        BETWEEN,
        {"formula": MIXED["formula"], "between": "~ g + arm"},
        {"var(Intercept|id)": 4, "between.g": 0.5, "between.arm[mid]": 0},
    ),
    "between without a variance": (
        LINE,
        {"formula": MIXED["formula"], "between": "~ g"},
        {"var(Intercept|id)": 0, "between.g": None},
    ),
    "with dropout": (
        MIXED | {"dropout": "lag(y) > 9"},
        "y ~ centred + z",
        {"centred": None, "z": 0},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_truths(case):
    data, model, expected = CASES[case]
    data = {"units": {"id": 24, "occasion": 4}, "variables": VARIABLES, **data}
    [cell] = load_study({"data": data, "models": {"m": model}}).cells
    truths = cell.truths["m"]
    assert {term: truths[term].value for term in expected} == pytest.approx(expected)
    for term, value in expected.items():
        assert truths[term].null == (None if value is None else value == 0)


@pytest.mark.parametrize(
    ("data", "holds"),
    [
        (MIXED, True),
        (EXCHANGEABLE, True),
        (SERIAL, False),
        (SLOPES, None),
        (BINARY, None),
        (MIXED | {"weights": "exposure"}, None),
        (having(MIXED, "log(y) ~ x + (1 | id)"), None),
    ],
)
def test_whether_sphericity_holds(data, holds):
    data = {"units": {"id": 24, "occasion": 4}, "variables": VARIABLES, **data}
    keys = {
        "models": {"m": "y ~ factor(time) + (1 | id)"},
        "tests": {"w": {"diagnostic": "mauchly"}},
    }
    assert load_study({"data": data, **keys}).cells[0].truths["w"]["w"].null is holds


def test_a_cell_has_the_truths_that_it_has_alone():
    grid = load_study("scale_power")
    for cell in grid.cells[::31]:
        [alone] = load_study("scale_power", {"factors": dict(cell.factors)}).cells
        assert (alone.truths, alone.keys) == (cell.truths, cell.keys)
    assert all(
        c.truths["detect"]["detect"].null == (c.factors["scale_var"] == 0) for c in grid.cells
    )


def test_a_factor_may_state_the_truth_of_a_test():
    for cell in load_study("scale_prediction", {"factors": {"subjects": 25}}).cells:
        assert cell.truths["explained"]["explained"].value == cell.factors["r2"]


def test_terms_follow_a_size_that_is_a_predictor():
    data = {"units": {"id": 10, "occasion": "n"}, **having(LINE), "variables": VARIABLES}
    models = {"m": "y ~ x + factor(time)"}
    study = load_study({"factors": {"n": [9, 10, 11]}, "data": data, "models": models})
    assert [len(cell.truths["m"]) for cell in study.cells] == [11, 12, 13]


@pytest.mark.parametrize(
    ("factors", "model"),
    [
        ({"b": [-2, 1]}, {"formula": "y ~ x", "family": "ordinal"}),
        ({"b": [-2, 1]}, "y ~ factor(lag(y))"),
        ({"n": [9, 12]}, "y ~ factor(mean(w, per=id))"),
    ],
)
def test_levels_that_are_drawn_are_each_cells_own(factors, model):
    data = {
        "units": {"id": 30, "occasion": "n"},
        "variables": {"x": "normal(0, 1)", "w": "bernoulli(0.5)"},
        "formula": "y ~ x",
        "family": "poisson",
        "truth": {"Intercept": "b", "x": 0.1},
    }
    condition = {"factors": {"b": 0, "n": 4} | factors, "data": data, "models": {"m": model}}
    first, last = load_study(condition).cells
    [alone] = load_study(condition, {"factors": dict(last.factors)}).cells
    assert list(first.truths["m"]) != list(last.truths["m"]) == list(alone.truths["m"])


def test_a_factor_may_change_the_generating_model():
    def condition(**truths):
        truth = {"Intercept": 1, "x": 2, "time": 3, "var(residual)": 4, "theta": 5, **truths}
        data = {"formula": "y ~ ${factors.terms}", "family": "${factors.kind}", "truth": truth}
        return {
            "factors": {"terms": ["x", "x + time"], "kind": ["gaussian", "negbin"]},
            "data": {"units": {"id": 24, "occasion": 4}, "variables": VARIABLES, **data},
            "models": {"m": {"formula": "y ~ x + time", "family": "${factors.kind}"}},
        }

    truths = [[t.value for t in c.truths["m"].values()] for c in load_study(condition()).cells]
    assert truths == [[1, 2, 0, 4], [1, 2, 0, 5], [1, 2, 3, 4], [1, 2, 3, 5]]
    with pytest.raises(InputError, match=r"data.truth: unknown parameter 'tme'. Did you mean"):
        load_study(condition(tme=1))


def test_a_cell_alone_passes_over_the_truths_of_the_others():
    truth = {"Intercept": 0, "factor(t)[1]": 1, "factor(t)[2]": 2, "var(residual)": 1}
    data = {"units": {"id": 9, "t": "k"}, "formula": "y ~ factor(t)", "truth": truth}
    condition = {"factors": {"k": [2, 3]}, "data": data, "models": {"m": "y ~ factor(t)"}}
    alone = load_study(condition, ["factors.k=2"])
    assert alone.cells[0].keys == load_study(condition).cells[0].keys
    assert alone.cells[0].keys == load_study(alone.condition).cells[0].keys
    with pytest.raises(InputError, match=r"unknown parameter 'factor\(t\)\[2\]'"):
        load_study(condition | {"factors": {"k": 2}})


def test_a_factor_may_name_a_truth():
    truth = {"Intercept": 0, "${factors.which}": 2, "var(residual)": 1}
    data = {"units": {"id": 9, "t": 3}, "formula": "y ~ ${factors.which}", "truth": truth}
    condition = {"factors": {"which": ["id", "t"]}, "data": data, "models": {"m": "y ~ id + t"}}
    assert [cell.truths["m"]["t"].value for cell in load_study(condition).cells] == [0, 2]


@pytest.mark.parametrize("is_resampled", [False, True])
@pytest.mark.parametrize("place", ["data", "model", "variable"])
def test_drawn_text_takes_no_order_from_its_bytes(tmp_path, place, is_resampled):
    def study(time):
        data = LINE | {"units": {"id": 20, "occasion": 3}, "variables": dict(variables)}
        data["resample"], model = resample, {"formula": "y ~ x"}
        if place == "data":
            data = having(data, truth={"rho(residual)": 0.5}, residual=AR1 | {"time": time})
        elif place == "model":
            model["residual"] = AR1 | {"time": time}
        else:
            data["variables"]["before"] = f"lag(x, by={time})"
        return load_study({"data": data, "models": {"m": model}})

    variables, resample = {"x": "normal(0, 1)"}, None
    if is_resampled:
        (tmp_path / "pilot.csv").write_text("id,phase\n1,pre\n1,mid\n1,post\n")
        resample = {"file": tmp_path / "pilot.csv", "columns": ["phase"], "cluster": "id"}
    else:
        variables["phase"] = 'where(occasion == 0, "pre", where(occasion == 1, "mid", "post"))'
    variables["ordered"] = 'factor(phase, levels=["pre", "mid", "post"])'
    with pytest.raises(InputError, match="'phase' have no evident order"):
        study("phase")
    assert draw_frame(study("ordered").cells[0], 1, 0).ordered.cat.codes.tolist() == [0, 1, 2] * 20
