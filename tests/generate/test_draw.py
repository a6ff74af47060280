import pickle

import numpy as np
import pandas as pd
import pytest

from simstudy.errors import InputError
from simstudy.generate.draw import checked_sample, draw
from simstudy.model.build import build_design
from simstudy.model.frames import to_frame
from simstudy.model.options import parse_model
from tests.support.designs import BASIC, NOISE, drawn, generating, table

EVERYTHING = {
    "units": {"site": "2 + poisson(1)", "id": "poisson(4)", "time": "1 + poisson(3)"},
    "variables": {
        "arm": "allocate('a', 'b', per=id)",
        "kind": "choice('u', 'v', 'w')",
        "x": "gamma(2, per=site) + normal(time, 1)",
        "centred": "x - mean(x, per=id)",
    },
    "formula": "y ~ arm + centred + lag(y) + (1 | site) + (1 + time | id)",
    "scale": "~ x",
    "residual": {"structure": "ar1"},
    "errors": "t(5)",
    "missing": "bernoulli(0.1)",
    "dropout": "bernoulli(expit(lag(y) - 3))",
    "truth": {
        "Intercept": 0, "arm[b]": 1, "centred": 0.2, "lag(y)": 0.3, "scale.Intercept": 0,
        "scale.x": 0.1, "rho(residual)": 0.4, "var(Intercept|site)": 1, "var(Intercept|id)": 1,
        "var(time|id)": 0.1, "cor(Intercept,time|id)": 0.3,
    },
}  # fmt: skip
ORDINAL = {**BASIC, "family": "ordinal"} | {
    "truth": {"x": 1, "threshold[1]": 0, "threshold[2]": 9, "var(Intercept|id)": 1}
}


@pytest.mark.parametrize(
    ("keys", "model"),
    [
        (BASIC, {"formula": "y ~ poly(x, 2) + (x | id)"}),
        (ORDINAL, {"formula": "y ~ x + (1 | id)", "family": "ordinal"}),
        (EVERYTHING, {"formula": "y ~ factor(time) + kind + lag(y) + (1 | id) + (1 | kind)"}),
    ],
)
def test_a_data_set_and_its_design_are_the_same_in_any_batch(keys, model):
    data, spec = generating(keys), parse_model(model)
    batch = draw(data, 3, range(5, 45))
    whole = build_design(spec, batch)
    for index in range(0, 40, 3):
        alone = draw(pickle.loads(pickle.dumps(data)), 3, range(5 + index, 6 + index))
        pd.testing.assert_frame_equal(to_frame(alone), to_frame(batch, index), check_exact=True)
        design, rows = build_design(spec, alone), slice(*whole.bounds[index : index + 2])
        assert design.parameters == whole.parameters
        np.testing.assert_array_equal(design.location.values, whole.location.values[:, rows])
        for one, every in zip(design.random, whole.random, strict=True):
            np.testing.assert_array_equal(one.group.codes, every.group.codes[rows])


def test_how_a_model_is_written_changes_no_number():
    truth = {"Intercept": 1, "x": 2, "z": 3, "x:z": "b", "var(residual)": 1, "var(x|id)": 1}
    truth |= {"var(z|id)": 2, "cor(x,z|id)": 0.5, "var(Intercept|occasion:id)": 1}
    variables = {"x": "normal(0, sd)", "z": "uniform(0, 1)"}
    first = {**BASIC, "variables": variables, "truth": truth}
    first["formula"] = "y ~ x * z + (0 + x + z | id) + (1 | id:occasion)"
    second = {**BASIC, "variables": {"z": "uniform(0,1.0)", "x": "normal(0, 4 / 2)"}}
    second["truth"] = dict(reversed({**truth, "x:z": 4}.items()))
    second["formula"] = "y ~ (1 | occasion:id) + z:x + z + (z + x - 1 | id) + x"
    one, other = generating(first, {"b": 4, "sd": 2, "unused": 7}), generating(second)
    assert one.content() == other.content()
    np.testing.assert_array_equal(*(draw(d, 1, range(3)).columns["y"] for d in (one, other)))


@pytest.mark.parametrize(
    "change",
    [
        {"errors": "t(5)"},
        {"effects": {"id": "t(5)"}},
        {"missing": "x > 1"},
        {"dropout": "x > 1"},
        {"crossed": "occasion"},
        {"units": {"id": 7, "occasion": 4}},
        {"variables": {"x": "normal(0, 1, per=id)"}},
        {"formula": "log(y) ~ x + (1 | id)"},
        {"formula": "y ~ x + offset(occasion) + (1 | id)"},
        {"truth": {**BASIC["truth"], "x": 0.6}},
    ],
)
def test_whatever_changes_the_data_changes_the_key(change):
    assert generating(BASIC | change).key != generating(BASIC).key


@pytest.mark.parametrize("weights", [[1, 1], [1, 3], [1, 20], [2, 3, 5]])
def test_allocation_holds_at_every_size(weights):
    expression = f"allocate({', '.join(map(str, range(len(weights))))}, weights={weights}, per=id)"
    for size in range(len(weights), 45):
        keys = {"units": {"id": size, "time": 2}, "variables": {"arm": expression}, **NOISE}
        arms = drawn(keys)["arm"].reshape(size, 2)
        counts = np.bincount(arms[:, 0].astype(int), minlength=len(weights))
        assert (arms[:, 0] == arms[:, 1]).all()
        assert counts.min() >= 1
        assert np.abs(counts - size * np.divide(weights, sum(weights))).max() < 1


def test_allocations_cross_each_other_and_not_the_occasions():
    variables = dict.fromkeys("ab", "allocate(0, 1, per=id)") | {"c": "allocate(0, 1)"}
    data = pd.DataFrame(drawn({"units": {"id": 200, "time": 2}, "variables": variables, **NOISE}))
    assert (data.groupby(["a", "b", "c"]).size() == 50).all()
    assert (data.groupby("id").c.sum() == 1).all()
    assert abs(data.c.corr(data.time)) < 0.25


def test_allocate_keeps_its_order():
    variables = {"arm": "allocate('placebo', 'drug')", "dose": "allocate(20, 5, 10)"}
    batch = draw(generating({"units": {"id": 12}, "variables": variables, **NOISE}), 1, range(1))
    design = build_design(parse_model({"formula": "y ~ arm + factor(dose)"}), batch)
    assert design.location.names[1:] == ("arm[drug]", "factor(dose)[5]", "factor(dose)[10]")


def test_unequal_clusters_and_draws_for_each_unit():
    keys = {"units": {"id": 4000, "time": "2 + poisson(6)"}, **NOISE}
    keys["variables"] = {"g": "bernoulli(0.5, per=id)", "x": "normal(10 * g, 1, per=id)"}
    people = pd.DataFrame(drawn(keys)).groupby("id")
    assert people.size().mean() == pytest.approx(8, abs=0.15)
    assert (people.time.max() + 1 == people.size()).all()
    assert (people.x.nunique() == 1).all()
    assert (people.x.first() - 10 * people.g.first()).std() == pytest.approx(1, abs=0.05)


def test_dropout_can_be_exact():
    variables = {"years": "allocate(1, 2, 3, weights=[20, 20, 160], per=id)"}
    keys = {"units": {"id": 200, "time": 3}, "variables": variables, "dropout": "time >= years"}
    assert np.bincount(drawn(keys | NOISE, 2)["time"].astype(int)).tolist() == [400, 360, 320]


def test_dropout_removes_the_row_and_all_later_ones():
    keys = {"units": {"id": 20_000, "time": 4}, **NOISE}
    data = pd.DataFrame(drawn(keys | {"dropout": "lag(y) < 0"}))
    assert (data.groupby("id").cumcount() == data.time).all()
    np.testing.assert_allclose(
        data.groupby("time").size() / 20_000, 0.5 ** np.arange(4), atol=0.015
    )
    assert (data[data.duplicated("id", keep="last")].y >= 0).all()


def test_dropout_from_an_outer_unit():
    keys = {"units": {"id": 2, "day": 3, "beep": 2}, **NOISE}
    rule = "day == 1 and beep == 1"
    assert len(drawn(keys | {"dropout": rule})["y"]) == 10
    assert len(drawn(keys | {"dropout": {"when": rule, "per": "id"}})["y"]) == 6


def test_missing_values_keep_their_rows():
    data = drawn(BASIC | {"missing": {"y": "y > 1", "x": "occasion == 2"}}, 20)
    assert np.isnan(data["y"]).any()
    assert np.nanmax(data["y"]) <= 1
    np.testing.assert_array_equal(np.isnan(data["x"]), data["occasion"] == 2)


def test_an_impossible_value_spoils_only_its_data_set():
    data = generating(BASIC | {"truth": {**BASIC["truth"], "Intercept": 3}})
    batch, spec = draw(data, 1, range(50)), parse_model({"formula": "log(y) ~ x"})
    design = build_design(spec, batch)
    negative = (batch.columns["y"].reshape(50, -1) <= 0).any(axis=1)
    assert 0 < negative.sum() < 50
    np.testing.assert_array_equal(design.impossible, negative)
    np.testing.assert_array_equal(np.diff(design.bounds), np.where(negative, 0, 24))
    with pytest.raises(InputError, match="a count is a whole number"):
        counts = parse_model({"formula": "y ~ x", "family": "poisson"})
        build_design(counts, checked_sample(data), strict=True)


def test_a_rare_impossible_predictor_never_passes_for_a_missing_one():
    data = generating(BASIC | {"variables": {"x": "sqrt(normal(4.3, 1))"}})
    batch = draw(data, 1, range(30_000))
    design = build_design(parse_model({"formula": "y ~ 1"}), batch)
    assert design.impossible.any()
    assert set(np.diff(design.bounds)) == {0, 24}


def test_a_table_numbers_middle_units_through_unless_they_are_predictors():
    batch = draw(generating({"units": {"id": 2, "day": 2, "beep": 1}, **NOISE}), 1, range(1))
    assert to_frame(batch).day.tolist() == [0, 1, 2, 3]
    assert to_frame(batch, 0, [parse_model({"formula": "y ~ day"})]).day.tolist() == [0, 1, 0, 1]


@pytest.fixture
def pilot(tmp_path):
    frame = table(n_ids=5).drop([1, 2, 7]).sample(frac=1, random_state=1)
    frame.to_csv(tmp_path / "pilot.csv", index=False)
    return frame, {"file": tmp_path / "pilot.csv", "columns": ["x", "a"], "cluster": "id"}


def test_clusters_are_resampled_whole(pilot):
    frame, resample = pilot
    data = generating({"units": {"id": 60, "row": "pilot"}, "resample": resample, **NOISE})

    def clusters(rows):
        return {tuple(zip(part.x, part.a, strict=True)) for _, part in rows.groupby("id")}

    assert clusters(to_frame(draw(data, 1, range(1)))) == clusters(frame)
    longer = drawn({"units": {"id": 9, "row": 6}, "resample": resample, **NOISE})
    assert len(longer["x"]) == 54
    assert set(longer["x"]) <= set(frame.x)


def test_the_key_follows_the_pilots_values_and_not_its_path(pilot, tmp_path):
    frame, resample = pilot
    frame.to_csv(tmp_path / "moved.csv", index=False, sep=";")
    frame.assign(x=frame.x + 1).to_csv(tmp_path / "edited.csv", index=False)
    keys = [
        generating(
            {"units": {"id": 9}, "resample": {"file": tmp_path / name, "columns": ["x"]}, **NOISE}
        ).key
        for name in (resample["file"].name, "moved.csv", "edited.csv")
    ]
    assert keys[0] == keys[1] != keys[2]


def test_pilot_clusters_called_1_1_and_1_10_stay_apart(tmp_path):
    (tmp_path / "pilot.csv").write_text("id,x\n1.1,5\n1.10,6\n1.1,7\n")
    resample = {"file": tmp_path / "pilot.csv", "columns": ["x"], "cluster": "id"}
    rows = pd.DataFrame(drawn({"units": {"id": 30, "row": "pilot"}, "resample": resample, **NOISE}))
    assert set(rows.groupby("id").x.agg(tuple)) == {(5, 7), (6,)}


def test_a_misspelt_reference_level_is_refused_on_the_sample():
    data = generating(BASIC | {"variables": {"x": "normal()", "arm": "allocate('drug', 'none')"}})
    with pytest.raises(InputError, match="Did you mean 'none'"):
        build_design(parse_model({"formula": "y ~ factor(arm, ref='non')"}), checked_sample(data))


def test_a_mean_within_a_lagged_state_uses_its_final_values():
    variables = {"x": "normal()", "high": "lag(y) > 1", "typical": "mean(x, per=high)"}
    rows = pd.DataFrame(drawn(BASIC | {"variables": variables}))
    assert rows.high.nunique() == 2
    np.testing.assert_allclose(rows.typical, rows.groupby("high").x.transform("mean"))


def test_balanced_batches_share_nothing_but_their_units():
    data = generating(BASIC | {"variables": {"x": "normal()", "kind": "choice(1, 2, 3)"}})
    spec = parse_model({"formula": "y ~ x + (1 | id) + (1 | kind)"})
    for seed in (1, 2):
        batch = draw(data, seed, range(1))
        order = np.lexsort([batch.columns["id"], batch.columns["kind"]])
        np.testing.assert_array_equal(build_design(spec, batch).rows, order)


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_value_that_goes_missing_leaves_the_design(column):
    batch = draw(generating(BASIC | {"missing": {column: "occasion == 1"}}), 1, range(2))
    design = build_design(parse_model({"formula": "y ~ x"}), batch)
    np.testing.assert_array_equal(design.rows, np.flatnonzero(batch.columns["occasion"] != 1))


@pytest.mark.parametrize("losses", [{}, {"missing": {"x": "z > 1"}}, {"dropout": "z > 1"}])
@pytest.mark.parametrize("terms", [["x"], ["x", "z"], ["z", "x"], ["z"], ["x", "u", "z"]])
def test_a_design_has_the_drawn_columns_whether_or_not_it_copies_them(terms, losses):
    variables = {"x": "normal(1, 2)", "u": "uniform(0, 1)", "z": "normal(0, 1)"}
    batch = draw(generating(BASIC | losses | {"variables": variables}), 1, range(3))
    design = build_design(parse_model({"formula": f"y ~ {' + '.join(terms)}"}), batch)
    expected = [np.ones(batch.n_rows), *(batch.columns[name] for name in terms)]
    np.testing.assert_array_equal(design.location.values, np.array(expected)[:, design.kept])
    shared = not losses and terms in (["x"], ["x", "z"])
    assert np.shares_memory(design.location.values, batch.columns["x"]) == shared
