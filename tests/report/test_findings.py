import re

import numpy as np
import pytest

from simstudy.report.findings import power_findings
from simstudy.report.headline import headline
from simstudy.report.layout import Layout
from simstudy.report.misses import miss_findings
from simstudy.report.study_page import study_page
from simstudy.report.write import write_outputs
from simstudy.results.load import Results
from tests.support.made_up import outcome, t_tests, write_folder


def layout_of(folder, *arguments, **options):
    return Layout(write_folder(folder, *arguments, **options))


def sentences(found):
    return [finding.subject + finding.text for finding in found]


def test_the_size_for_80_percent_is_the_first_past_the_closed_form(tmp_path):
    # A z test needs (2.8 / effect)^2: 87 at 0.3, and 784 at 0.1.
    factors = {"n": [25, 50, 100, 200], "effect": [0.0, 0.1, 0.3]}
    layout = layout_of(tmp_path, t_tests(2000), factors)
    honest, _ = power_findings(layout, set())
    assert honest.cells.labels == [["effect", "0.1", "0.3"]]
    assert honest.cells.numbers[0] == ["n needed", "over 200", "100"]
    assert "reaches 80% power at n = 100; in 1 of 2 designs" in honest.text
    flattered = re.findall(r"<b>([^<]*)</b>[^<]*Type I error is inflated", study_page(layout))
    assert flattered == ["x (hasty)"]


@pytest.mark.parametrize(
    ("check", "flagged"),
    [
        ("power", {"x (hasty)"}),
        ("bias", {"Intercept (hasty)"}),
        ("coverage", {"x (hasty)", "Intercept (hasty)"}),
    ],
)
def test_only_the_wrong_model_is_flagged_among_hundreds_of_cells(tmp_path, check, flagged):
    layout = layout_of(tmp_path, t_tests(300), {"n": [*range(20, 120)], "effect": [0.0, 0.3]})
    assert {finding.subject for finding in miss_findings(layout, check)} == flagged


def test_one_sound_cell_reads_plainly(tmp_path):
    layout = layout_of(tmp_path, t_tests(models=["honest"]))
    assert sentences(power_findings(layout, set()))[0].startswith("x (honest) has power 0.5")
    assert sentences(miss_findings(layout, "bias")) == [
        "In every cell, bias is within Monte Carlo error of 0."
    ]
    assert miss_findings(layout, "power") == []


def test_a_criterion_has_no_type_one_error(tmp_path):
    picks = {"pick": ({"pick": 0}, outcome(["pick"], [1] * 100, p=[0, 1] * 50))}
    layout = layout_of(tmp_path, lambda: picks, condition={"tests": {"pick": {"by": "aic"}}})
    assert miss_findings(layout, "power") == []


def test_a_criterion_may_have_the_name_of_a_factor(tmp_path):
    made = {"m": ({"arm[b]": 0}, outcome(["arm[b]"], [1] * 100, p=[0, 1] * 50))}
    layout = layout_of(tmp_path, lambda: made, condition={"tests": {"arm": {"by": "aic"}}})
    assert sentences(miss_findings(layout, "power"))[0].startswith("arm[b] (m): Type I error")


def test_every_output_says_when_results_are_partial(tmp_path):
    text = write_outputs(write_folder(tmp_path, t_tests(10), replications=40))
    assert "Partial results: 20 of 80" in text
    for name in ("report.html", "tables/power.md", "tables/bias.tex"):
        assert "Partial results" in (tmp_path / name).read_text(encoding="utf-8")


def test_a_folder_with_no_results_yet_has_a_report(tmp_path):
    nothing = {"m": ({"x": 1}, None)}
    text = write_outputs(write_folder(tmp_path, lambda n: nothing, {"n": [*range(50)]}, 10))
    assert "Partial results: 0 of 500" in text


def test_the_headline_stays_short_and_follows_the_focus(tmp_path):
    factors = {"n": [10, 20, 40], "effect": [0.0, 0.1, 0.2, 0.3]}
    assert "\nx by n" in headline(layout_of(tmp_path / "a", t_tests(20), factors))
    focus = {"term": "Intercept", "measure": "coverage"}
    text = headline(layout_of(tmp_path / "b", t_tests(20), factors, focus=focus))
    assert "\nIntercept by n" in text
    assert text.count("\nCoverage") == 8
    assert len(text.splitlines()) < 25


def test_the_methods_state_the_design(tmp_path):
    models = {"<b>": {"formula": "y ~ ${factors.n}"}, "other": {"df": "normal"}}
    factors = {"n": [10, 20], "effect": [0.3]}
    layout = layout_of(tmp_path, t_tests(20), factors, condition={"models": models})
    text = " ".join(study_page(layout).split())
    assert "We varied n (10, 20), in 2 cells, with effect = 0.3." in text
    assert "we fitted &lt;b&gt; (formula = y ~ n) and other (df = normal)." in text
    assert "From 20 replications of each cell (seed 1)" in text


def test_every_output_says_that_means_leave_out_infinite_estimates(tmp_path):
    estimates = [*np.linspace(1, 2, 60), *[np.inf] * 40]
    made = {"m": ({"theta": 50}, outcome(["theta"], estimates, lower=[0] * 100))}
    text = write_outputs(store := write_folder(tmp_path, lambda: made))
    report = Results(store)
    assert "theta (m) is infinite in 40 of 100 usable fits" in text
    assert "is infinite in 40 of 100" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert list(report.table("bias").to_frame().n_infinite) == [40]
    assert "but not in means" in report.table("bias").to_latex()
    # The finite estimates are all too low, but the estimator is not.
    assert miss_findings(Layout(store), "bias") == []
