"""What a page says of its own examples. A function named as a page gets the page's variables."""

import subprocess
from pathlib import Path

import pytest
import yaml

DOCS = Path(__file__).parents[2] / "docs"


def first_study(slopes, **_):
    size = slopes.query("effect == 0").groupby("model", observed=True).power.mean()
    assert size["random_slope"] == pytest.approx(0.05, abs=0.012)
    assert size["random_intercept"] == pytest.approx(0.1, abs=0.025)
    subprocess.run(["simstudy", "new", "untouched"], check=True)
    path = Path("conditions/trial.yaml")
    written, shown = path.with_stem("untouched").read_text("utf-8"), path.read_text("utf-8")
    assert yaml.safe_load(written) == yaml.safe_load(shown)
    path.write_text(shown.replace("arm[treated]: 0", "arm[treatd]: 0"), encoding="utf-8")
    said = subprocess.run(["simstudy", "plan", "condition=trial"], capture_output=True, text=True)
    opening = " ".join(said.stderr.split()[:10])
    assert said.returncode == 2 and opening in (DOCS / "first-study.md").read_text("utf-8")


def tutorial(data, regression, intercepts, slopes, random_scale, final, fixed_scale, **_):
    assert (len(data), data.id.nunique()) == (2208, 92)
    checks = regression.diagnostics()
    assert (checks.p[["durbin_watson", "runs", "breusch_pagan"]] < 0.01).all()
    errors = [fit.terms.se["group[probable]"] for fit in (regression, intercepts)]
    assert round(errors[1] / errors[0]) == 3
    assert max(slopes.compare(intercepts).p, random_scale.compare(slopes).p) < 0.05
    term = "scale.group[probable]"
    assert fixed_scale.terms.se[term] < final.terms.se[term]


def own_methods(arm, **_):
    size = arm.query("clinics == 8").set_index("model").power
    assert max(size["mixed"], size["medians"]) < 0.1 < size["gee"]
