import numpy as np
import pandas as pd
import pytest

from simstudy.errors import InputError
from simstudy.model.build import build_design
from simstudy.model.frames import to_batch
from simstudy.model.options import parse_model
from simstudy.model.prediction import Points
from simstudy.model.sorting import number_units, sort_rows, ties
from tests.support.designs import design_of, names_of, table

AR1 = {"structure": "ar1", "time": "time", "subject": "id"}


def test_sorting_and_numbering_equal_numpy():
    rng = np.random.default_rng(1)
    bounds = np.array([0, 40, 40, 41, 200])
    keys = [rng.integers(-1, top, 200) for top in (3, 50, 4)]
    sets = np.repeat(np.arange(4), np.diff(bounds))
    np.testing.assert_array_equal(sort_rows(keys, bounds), np.lexsort([*keys[::-1], sets]))
    codes, counts = number_units(keys, bounds)
    for index in (0, 2, 3):
        rows = sets == index
        distinct, inverse = np.unique(np.stack(keys, 1)[rows], axis=0, return_inverse=True)
        np.testing.assert_array_equal(codes[rows], inverse.ravel())
        assert counts[index] == len(distinct)
    assert counts[1] == 0


def test_the_order_of_rows_changes_nothing():
    formula, frame = "y ~ a + mean(x, per=id) + (x | id) + (1 | site)", table()
    first = design_of(formula, frame, residual=AR1)
    second = design_of(formula, frame.sample(frac=1, random_state=1), residual=AR1)
    np.testing.assert_array_equal(first.outcome, second.outcome)
    np.testing.assert_allclose(first.location.values, second.location.values)
    np.testing.assert_array_equal(first.random[1].group.codes, second.random[1].group.codes)
    assert (np.diff(first.random[0].group.codes) >= 0).all()
    np.testing.assert_array_equal(first.occasions.times, np.tile(np.arange(4), 20))


def test_incomplete_rows_go_with_their_units_and_levels():
    frame = table().astype({"id": float})
    frame.loc[frame.id == 3, "x"] = np.nan
    frame.loc[frame.a == "p", "y"] = np.nan
    frame.loc[79, "id"] = np.nan
    design = design_of("y ~ x + a + (1 | id)", frame)
    complete = frame.dropna()
    np.testing.assert_array_equal(design.rows, complete.index)
    assert design.location.names == ("Intercept", "x", "a[r]")
    group = design.random[0].group
    assert [group.labels[code] for code in group.codes] == [f"{id:g}" for id in complete.id]
    assert group.counts.tolist() == [complete.id.nunique()]


def test_offsets_weights_and_trials():
    frame = table().assign(s=[0, 1, 2, 0] * 20, n=[3, 3, 2, 0] * 20)
    design = design_of("cbind(s, n - s) ~ offset(log(z)) + offset(x)", frame, family="binomial")
    used = frame[frame.n > 0]
    np.testing.assert_array_equal(design.trials, used.n)
    np.testing.assert_allclose(design.offset, np.log(used.z) + used.x)
    np.testing.assert_array_equal(design_of("y ~ x", frame, weights="n").weights, used.n)


@pytest.mark.parametrize(
    ("coded", "keys", "categories"),
    [
        ([0, 1], {}, ("0", "1")),
        ([1, 2], {}, ("1", "2")),
        ([False, True], {}, ("false", "true")),
        (["no", "yes"], {}, ("no", "yes")),
        (["well", "ill"], {"levels": ["well", "ill"]}, ("well", "ill")),
        ([2, 1], {"levels": [2, 1]}, ("2", "1")),
    ],
)
def test_binary_outcomes_in_any_coding(coded, keys, categories):
    events = (table().y > 0).to_numpy()
    frame = table().assign(y=np.array(coded)[events.astype(int)])
    design = design_of("y ~ x", frame, family="binomial", **keys)
    assert design.categories == categories
    np.testing.assert_array_equal(design.outcome, events)


def test_ordered_categories_follow_a_stated_order():
    order = ["low", "mid", "high"]
    frame = table().assign(y=["low", "mid", "high", "low"] * 20)
    with pytest.raises(InputError, match="no evident order"):
        design_of("y ~ x", frame, family="ordinal")
    typed = frame.assign(y=pd.Categorical(frame.y, order))
    for design in (
        design_of("y ~ x", frame, family="ordinal", levels=order),
        design_of("y ~ x", typed, family="ordinal"),
    ):
        assert design.outcome[:4].tolist() == [0, 1, 2, 0]


def spoilt(column, value, base):
    values = list(base) * (80 // len(base))
    values[17] = value
    return table().assign(**{column: values})


@pytest.mark.parametrize(
    ("formula", "keys", "frame", "message"),
    [
        ("y ~ x", {"family": "poisson"}, spoilt("y", -1, [0, 3]), "y is -1"),
        ("y ~ x", {"family": "negbin"}, spoilt("y", 1.5, [0, 3]), "y is 1.5"),
        ("y ~ x", {"family": "binomial"}, spoilt("y", 2, [0, 1]), "y is 2"),
        ("y ~ x", {"family": "binomial"}, spoilt("y", "eh", ["no", "yes"]), "y is 'eh'"),
        ("cbind(y, 5 - y) ~ x", {"family": "binomial"}, spoilt("y", 6, [0, 5]), "more successes"),
        ("y ~ x", {"family": "ordinal", "levels": [1, 2]}, spoilt("y", 9, [1, 2]), "y is '9'"),
        ("log(y) ~ x", {}, spoilt("y", -1, [1, 2]), r"log\(y\) is nan"),
        ("y ~ x", {}, spoilt("x", np.inf, [1, 2]), "x is inf"),
        ("y ~ x", {"weights": "z"}, spoilt("z", -1, [1, 2]), "the weight z is -1"),
        ("y ~ x", {"residual": AR1}, spoilt("time", 0, range(4)), "occasion '0' twice"),
        ("y ~ x", {}, spoilt("x", "oops", [1.5, 2]), "the text 'oops'"),
        ("y ~ x", {}, spoilt("x", "oops", ["1,5", "2"]), "the text 'oops'"),
        ("y ~ x", {}, spoilt("x", "12%", ["15", "2"]), "numbers as text"),
        ("y ~ (1 | id)", {}, spoilt("id", "oops", range(8)), "the text 'oops'"),
        ("y ~ a", {}, spoilt("a", "Male", ["male", "female"]), "spell them alike"),
    ],
)
def test_an_impossible_value_names_its_row(formula, keys, frame, message):
    with pytest.raises(InputError, match=f"row 17: .*{message}"):
        design_of(formula, frame, **keys)


def test_labels_that_are_declared_may_mix_numbers_and_words():
    frame = table().assign(dose=["10", "20", "30", "placebo"] * 20, id=["1", "2", "3", "3a"] * 20)
    assert len(names_of("y ~ factor(dose) + (1 | id)", frame)) == 6


def test_occasions_as_text_must_show_their_order():
    order = ["week1", "week2", "week10", "week11"]
    frame = table().assign(time=order * 20)
    with pytest.raises(InputError, match="week1, week10, week11, week2"):
        design_of("y ~ x", frame, residual=AR1)
    design = design_of("y ~ x", frame, residual=AR1, levels={"time": order})
    assert design.occasions.times[:4].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ x", {"residual": AR1}),
        ("y ~ ar1(0 + time | id)", {}),
        ("y ~ lag(x, per=id, by=time)", {}),
        ("factor(time) ~ x", {"family": "ordinal"}),
    ],
)
@pytest.mark.parametrize(
    "order",
    [["pre", "mid", "post", "later"], ["t1", "t2", "t9", "t10"], ["<5", "5-7", "8-9", ">9"]],
)
def test_no_model_takes_the_order_of_text_from_its_bytes(formula, keys, order):
    def numbers(design):
        return [design.kept, design.outcome, design.location.values] + [
            term.effects.values for term in design.random
        ]

    frame = table().assign(time=order * 20)
    with pytest.raises(InputError, match="'time' have no evident order"):
        design_of(formula, frame, **keys)
    for design in (
        design_of(formula, frame, levels={"time": order}, **keys),
        design_of(formula, frame.assign(time=pd.Categorical(frame.time, order)), **keys),
        design_of(formula, frame.assign(time=["a", "b", "c", "d"] * 20), **keys),
    ):
        np.testing.assert_equal(numbers(design), numbers(design_of(formula, **keys)))


def test_a_lag_needs_the_order_of_two_occasions_and_all_of_their_levels():
    frame, formula = table(40, 2).assign(time=["pre", "post"] * 40), "y ~ lag(x, per=id, by=time)"
    with pytest.raises(InputError, match="no evident order"):
        design_of(formula, frame)
    with pytest.raises(InputError, match="unknown level of time 'post'"):
        design_of(formula, frame, levels={"time": ["pre", "after"]})


def test_a_lag_of_labels_and_stated_levels_equal_pandas():
    frame = table()
    design = design_of('y ~ factor(lag(a, per=id, first="q"), levels=["r", "q", "p"])', frame)
    before = frame.groupby("id").a.shift(fill_value="q")
    np.testing.assert_array_equal(design.location.values[1:], [before == "q", before == "p"])
    with pytest.raises(InputError, match="unknown level of a 'p'"):
        design_of('y ~ factor(a, levels=["r", "q"])', frame)


def test_columns_at_new_values():
    frame = table()
    spec = parse_model(
        {"formula": "y ~ a * poly(x, 2) + scale(z) + factor(time) + mean(x, per=id)"}
    )
    batch = to_batch(frame, spec)
    design = build_design(spec, batch)
    at = {name: frame[name][:5].tolist() for name in ("a", "x", "z", "time")}
    at["mean(x, per=id)"] = frame.groupby("id").x.transform("mean")[:5].tolist()
    columns = Points(spec, batch, design, at).columns(design.location)
    np.testing.assert_allclose(columns, design.location.values[:, :5], atol=1e-12)

    columns = Points(spec, batch, design, {"a": ["q"]}).columns(design.location)
    typical = dict(zip(design.location.names, columns[:, 0], strict=True))
    assert (typical["a[q]"], typical["a[r]"], typical["factor(time)[2]"]) == (1, 0, 0.25)
    assert typical["scale(z)"] == pytest.approx(0, abs=1e-12)
    assert typical["mean(x,per=id)"] == pytest.approx(frame.x.mean())
    with pytest.raises(InputError, match="unknown level of a 's'"):
        Points(spec, batch, design, {"a": ["s"]}).columns(design.location)


def test_numbers_with_a_last_minus_do_not_pass_for_categories():
    with pytest.raises(InputError, match=r"row 0: .*numbers as text"):
        design_of("y ~ x", table().assign(x=["1.5-", "2.5-", "0.5-", "3.5"] * 20))


@pytest.mark.parametrize(
    ("key", "codes"),
    [
        ([0, 0, 1, 2], [0, 0, 1, 2]),
        ([1, 1, 2, 3], [0, 0, 1, 2]),
        ([0, 0, 2, 3], [0, 0, 1, 2]),
        ([-1, 0, 0, 1], [0, 1, 1, 2]),
        ([0, 1, 0, 2], [0, 1, 0, 2]),
    ],
)
def test_a_single_key_is_numbered_without_gaps(key, codes):
    found, counts = number_units([np.array([0, 1, *key])], np.array([0, 2, 2, 6]))
    assert (found.tolist(), counts.tolist()) == ([0, 1, *codes], [2, 0, 3])


def test_ties_stop_at_the_end_of_a_data_set():
    keys = [np.array([0, 0, 0, 1, 1, 1]), np.array([3, 3, 4, 2, 2, 2])]
    assert ties(keys, np.array([0, 4, 6])).tolist() == [False, True, False, False, False, True]
    assert ties(keys[::-1], np.array([0, 4, 6])) is None


def test_an_offset_at_new_points_follows_its_variables_and_cannot_be_set_by_name():
    spec = parse_model({"formula": "y ~ x + offset(log(z)) + offset(time)"})
    batch = to_batch(table(), spec)
    design = build_design(spec, batch)
    assert Points(spec, batch, design, {"x": [1]}).offset() == [0]
    np.testing.assert_allclose(Points(spec, batch, design, {"z": [1, 5]}).offset(), np.log([1, 5]))
    with pytest.raises(InputError, match="unknown variable"):
        Points(spec, batch, design, {"offset(log(z))": [1]})
