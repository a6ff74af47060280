"""The examples in the manual's tables run. A single word is a name there, and not an example."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

import simstudy
from simstudy.cli.main import main

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"
MIXED = "y ~ x + a + b + arm + (1 | id)"
TRIAL = """
replications: 20
factors: {subjects: [12, 24], effect: 0.5}
data:
  units: {id: subjects, time: 3}
  variables:
    x: normal(0, 1)
    arm: allocate("placebo", "drug", per=id)
    years: allocate(1, 2, 3, per=id)
  formula: y ~ x + arm + (1 | id)
  truth: {Intercept: 0, x: effect, "arm[drug]": 0, "var(Intercept|id)": 1, var(residual): 1}
models:
  m: {formula: y ~ x + arm + (1 | id)}
  mixed: {formula: y ~ x + (1 | id)}
  smaller: {formula: y ~ 1 + (1 | id)}
  larger: {formula: y ~ x + (1 | id)}
tests:
  detect: {compare: [smaller, larger]}
"""


def examples(page, heading, *titles):
    """The code in the columns with these titles, of the tables under a heading."""
    text = (DOCS / page).read_text(encoding="utf-8")
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", text, re.MULTILINE | re.DOTALL)[1]
    tokens, found = MarkdownIt().enable("table").parse(section), []
    for opening, token in pairwise(tokens):
        if opening.type == "thead_open":
            heads = []
        elif opening.type == "tr_open":
            cells = iter(heads)
        elif opening.type == "th_open":
            heads.append(token.content)
        elif opening.type == "td_open" and next(cells) in titles:
            found += [part.content for part in token.children if part.type == "code_inline"]
    assert found, f"{page} has no column {titles} under {heading}"
    return [code for code in found if not re.fullmatch(r"\w+", code)]


@pytest.fixture(scope="module")
def frame():
    """Forty subjects, in ten classes of five schools, meet six items."""
    rng, (subject, item) = np.random.default_rng(1), np.divmod(np.arange(240), 6)
    numbers = ["a", "b", "c", "x", "w", "exposure", "body weight"]
    table = pd.DataFrame(rng.uniform(1, 3, (240, len(numbers))), columns=numbers)
    units = {"id": subject, "class": subject // 4, "school": subject // 8}
    table = table.assign(**units, **dict.fromkeys(["item", "t", "week", "dose"], item))
    return table.assign(
        y=20 + rng.normal(size=40)[subject] + rng.normal(size=240) * (1 + subject % 3),
        arm=np.where(subject % 2, "drug", "placebo"),
        trial=np.where(item % 3, np.where(item % 3 == 1, "second", "third"), "first"),
        s=rng.binomial(9, 0.5, 240),
        n=9,
    )


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """The condition `NAME`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    Path("conditions").mkdir()
    Path("conditions/NAME.yaml").write_text(TRIAL, encoding="utf-8")
    return yaml.safe_load(TRIAL)


def use_in_a_fit(code, frame, **keys):
    if code in ("family: binomial", "method: laplace"):
        keys = {"formula": "cbind(s, n - s) ~ x + (1 | id)", "family": "binomial"}
    if code.startswith("fit."):
        assert len(eval(code, {"fit": simstudy.fit(frame, MIXED)}))
    elif code.startswith("var("):
        assert code in simstudy.fit(frame, MIXED, **keys).terms.index
    elif re.match(r"\w+: ", code):
        assert simstudy.fit(frame, **{"formula": MIXED, **keys, **yaml.safe_load(code)}).usable
    else:
        formula = f"{code} x" if code.endswith("~") else code if "~" in code else f"y ~ {code}"
        family = "binomial" if "cbind" in code else "gaussian"
        assert simstudy.fit(frame, formula, family=family).usable


@pytest.mark.parametrize(
    "code",
    examples("formulas.md", "Terms", "Syntax")
    + examples("formulas.md", "Random effects", "Syntax")
    + examples("coming-from.md", "Models", "simstudy")
    + examples("coming-from.md", "Results", "simstudy")
    + examples("coming-from.md", "Where the numbers differ", "To get theirs"),
)
def test_a_part_of_a_fit(code, frame):
    use_in_a_fit(code, frame)


@pytest.mark.parametrize("code", examples("coming-from.md", "MIXREGLS", "simstudy"))
def test_a_part_of_a_location_scale_fit(code, frame):
    use_in_a_fit(code, frame, scale="~ 1 + (1 | id)")


@pytest.mark.parametrize("code", examples("coming-from.md", "simr", "simstudy"))
def test_a_step_of_a_study(code, trial, frame):
    if code.startswith("{"):
        trial["tests"] = {"new": yaml.safe_load(code)}
    elif code.startswith("units:"):
        trial["data"]["units"] |= yaml.safe_load(code)["units"]
    if not code.startswith(("simstudy ", "factors.")):
        assert simstudy.run(trial, output="out", quiet=True).summary.usable.min() == 20
        return
    frame.to_csv("DATA")
    words = code.split()[1:] if " " in code else ["run", "condition=NAME", code]
    if "--condition" in words:
        Path("conditions/NAME.yaml").unlink()
    assert main([MIXED if word == "FORMULA" else word for word in words]) == 0


@pytest.mark.parametrize("code", examples("conditions.md", "Missing values and dropout", "Key"))
def test_a_rule_loses_outcomes(code, trial):
    trial["data"] |= yaml.safe_load(code)
    assert 0 < simstudy.draw(trial, factors={"subjects": 100}).y.count() < 300


@pytest.mark.parametrize("code", examples("commands.md", "Overrides", "Word"))
def test_an_override(code, trial):
    word = f"factors.subjects{code}" if code.startswith("=") else code
    cluster = ["cluster=slurm", "cluster.dry_run=true"]
    assert main(["run", "condition=NAME", word, *(key for key in cluster if key != word)]) == 0


@pytest.mark.parametrize(
    "code",
    [
        *(code for code in examples("conditions.md", "Expressions", "Expression") if "(" in code),
        *examples("conditions.md", "Draws", "Draw"),
    ],
)
def test_an_expression_gives_a_column(code, trial):
    filled = re.sub(r"(?<=[( ])(?!x\b)[a-z]+(?=[,)])", "1", code)
    source = 'choice("post", "pre")' if "levels" in code else "normal(0, 1)"
    trial["data"]["variables"] |= {"w": source, "new": re.sub(r"\bx\b", "w", filled)}
    assert simstudy.draw(trial).new.count() >= 24


@pytest.mark.parametrize("code", examples("conditions.md", "Units", "`units`"))
def test_a_layout_of_units(code):
    data = {"formula": "y ~ 1", "truth": {"Intercept": 0, "var(residual)": 1}}
    data |= {"units": {"id": 4, "item": 3}} | yaml.safe_load(
        f"units: {code}" if code.startswith("{") else code
    )
    drawn = simstudy.draw({"data": data, "models": {"m": "y ~ 1"}})
    assert not drawn.duplicated(list(data["units"])).any()


@pytest.mark.parametrize("code", examples("models.md", "Entries of `tests`", "Entry"))
def test_an_entry_of_tests(code, trial):
    variables = dict.fromkeys(["a", "b", "c", "z"], "normal(0, 1)")
    trial["data"]["variables"] |= variables | {"visit": "factor(time)", "machine": "visit"}
    formulas = {"rm_anova": "y ~ arm * visit + (1 | id)", "ems": "y ~ machine + (1 | id)"}
    entry, fullest = yaml.safe_load(code), "y ~ arm + a + b + c + z * time + (time | id)"
    formula = next((formulas[key] for key in entry if key in formulas), fullest)
    trial["models"] = {"m": formula, "a": "y ~ 1 + (1 | id)", "b": "y ~ x + (1 | id)"}
    summary = simstudy.run(trial | {"tests": {"new": entry}}, output="out", quiet=True).summary
    assert summary.query("term == 'new'").usable.min() >= 10


@pytest.mark.parametrize("code", examples("bayesian.md", "Priors", "Distributions"))
def test_a_prior(code, frame):
    prior = re.sub(r"(?<=[( ])\w+(?=[,)])", "2", code.replace("low", "-1"))
    kind = "cor" if "lkj" in code else "sd"
    assert simstudy.fit(frame, "y ~ (x | id)", method="mcmc", priors={kind: prior}).usable
