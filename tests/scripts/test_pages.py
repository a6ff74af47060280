"""The scripts that write the manual's figures, on a copy of it."""

import re
import shutil

import pandas as pd
import pytest

import simstudy
from scripts import findings, pages, studies
from scripts.benchmark import output
from scripts.benchmark.cases import SIZES, STAGES, AtLeast, Comparison, Row, Timing


@pytest.fixture(autouse=True)
def copy_of_the_manual(tmp_path, monkeypatch):
    shutil.copytree(pages.ROOT / "docs", tmp_path / "docs")
    shutil.copy(pages.ROOT / "README.md", tmp_path)
    monkeypatch.setattr(pages, "ROOT", tmp_path)


def test_only_the_marked_place_changes(tmp_path):
    (tmp_path / "page.md").write_text("a <!-- x 1 -->old<!-- end --> b <!-- y -->c<!-- end -->")
    rows = pd.DataFrame({"term": "var(a|id)", "n": [20, 1000], "bias": [-0.001, 0.256]})
    pages.fill_tables("page.md", "x", [pages.across(rows, ["term"], "n", "bias")])
    assert pages.read("page.md") == (
        "a <!-- x 1 -->\n\n| term | n 20 | n 1000 |\n| --- | --: | --: |\n"
        "| `var(a\\|id)` | 0.00 | 0.26 |\n\n<!-- end --> b <!-- y -->c<!-- end -->"
    )
    with pytest.raises(LookupError):
        pages.fill("page.md", "z", "new")


def test_the_benchmark_shows_misses_bounds_and_unusable_fits():
    scale, mixed = Row("location_scale", 1000, dict, []), Row("random_intercept", 2, dict, [])
    ours = Timing(0.001, dict.fromkeys(STAGES, 0.25), 1.0)
    output.publish(
        [
            Comparison(scale, SIZES[0], ours, "glmmTMB", 1.234),
            Comparison(scale, SIZES[1], ours._replace(usable=0.5), None, None),
            Comparison(scale, SIZES[2], ours, "glmmTMB", AtLeast(10)),
            Comparison(mixed, SIZES[0], ours, "MCPower", 0.0015),
        ]
    )
    speed = pages.read("docs/speed.md")
    assert "| `location_scale` | 1,000 | 1,234 |  | >10,000 |  |" in speed
    assert "| `random_intercept` | 2 | **1.5** |" in speed
    assert "| `location_scale` | `20x4` | 50% |" in speed
    assert "takes 1 ms: 1,200 times" in pages.read("README.md")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*studies.STUDIES, *findings.STUDIES])
def test_a_study_has_a_whole_table_for_each_of_its_marks(name, tmp_path):
    script = studies if name in studies.STUDIES else findings
    results = simstudy.run(name, replications=4, limits=False, output=tmp_path / name, quiet=True)
    shown = script.STUDIES[name](results.summary)
    tables = shown if script is studies else shown[1]
    assert len(tables) == len(re.findall(rf"<!-- {name} \d -->", pages.read(script.PAGE)))
    assert all(table.size and table.notna().all(axis=None) for table in tables)
