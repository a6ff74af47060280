import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from simstudy.errors import InputError
from simstudy.report.rounding import with_error
from simstudy.report.write import write_outputs
from simstudy.results.load import Results
from tests.support.made_up import HOSTILE, outcome, t_tests, write_folder


def reported(*arguments):
    write_outputs(store := write_folder(*arguments))
    return Results(store)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    make = t_tests(term="cor(a,b|id)", models=HOSTILE[:2])
    factors = {"n": [7, 55, 620], "a_b": HOSTILE, "effect": [0.0, 0.3]}
    return reported(tmp_path_factory.mktemp("hostile"), make, factors)


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.123456, 0.0034), "0.123 (0.003)"),
        ((0.123456, 0.0014), "0.1235 (0.0014)"),
        ((-0.0001, 0.03), "0.00 (0.03)"),
        ((12345.6, 340), "12300 (300)"),
        ((1.234e-12, 3e-14), "1.23e-12 (3e-14)"),
        ((5.678e49, 4e48), "5.7e+49 (4e+48)"),
        ((1.23456, np.nan), "1.23"),
        ((np.nan, np.nan), "\N{EN DASH}"),
        ((np.inf, np.nan), "inf"),
        ((1.0, 0.0, 1000), "1.000 (0.000)"),
        ((0.8, 0.04, 100), "0.80 (0.04)"),
    ],
)
def test_numbers_get_the_digits_that_their_error_supports(numbers, text):
    assert with_error(*numbers) == text


def test_csv_keeps_every_digit_and_starts_no_formula(hostile):
    table = pd.read_csv(hostile.folder / "tables/bias.csv", dtype={"bias": str})
    assert sorted(map(float, table.bias)) == sorted(hostile.summary["bias"])
    assert list(table.n.unique()) == [7, 55, 620]
    assert {"<b>", "50%_a&b", "'=1+1"} <= set(table.a_b)


def test_the_power_table_names_type_one_error(hostile):
    table = hostile.table("power", term="cor(a, b | id)").to_frame()
    assert set(zip(table.effect, table.measure, strict=True)) == {
        (0, "Type I error"),
        (0.3, "Power"),
    }


def test_markdown_renders_each_label_as_its_own_text(hostile):
    text = (hostile.folder / "tables/coverage.md").read_text(encoding="utf-8")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    pieces = [child for token in tokens for child in token.children or ()]
    assert {piece.type for piece in pieces} == {"text"}
    assert {"cor(a,b|id)", *(label.replace("\n", " ") for label in HOSTILE)} <= {
        piece.content for piece in pieces
    }


def test_excel_holds_labels_as_text_and_numbers_in_full(hostile):
    sheet = openpyxl.load_workbook(hostile.folder / "tables/tables.xlsx")["bias"]
    columns = {column[0].value: column[1:] for column in sheet.columns}
    assert {(cell.value, cell.data_type) for cell in columns["a_b"]} == {(t, "s") for t in HOSTILE}
    expected = hostile.table("bias").to_frame().bias
    assert [cell.value for cell in columns["bias"]] == pytest.approx(list(expected), rel=1e-14)
    assert columns["bias"][0].number_format == "0.000"


def test_excel_takes_a_factor_with_the_name_of_a_measure(tmp_path):
    reported(tmp_path, t_tests(10), {"limit_coverage": ["a", "b"]})
    sheet = openpyxl.load_workbook(tmp_path / "tables/tables.xlsx")["coverage"]
    assert {cell.value for cell in sheet["A"]} == {"limit_coverage", "a", "b"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone_and_fits_its_pages(hostile, tmp_path):
    factors = {f"a_long_factor_{name}": ["wide WORDS", "mmm"] for name in "abcde"} | {"n": [1e-9]}
    wide = reported(tmp_path / "wide", t_tests(20), factors)
    paths = [path for report in (hostile, wide) for path in report.folder.glob("tables/*.tex")]
    parts = [path.read_text(encoding="utf-8") for path in paths]
    source = "\n\n".join([r"\documentclass{article}\usepackage{booktabs}\begin{document}", *parts])
    (tmp_path / "paper.tex").write_text(source + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Overfull" not in done.stdout
    assert r"50\%\_a\&b" in source


def test_a_notebook_shows_labels_as_text(hostile):
    shown = hostile.table()._repr_html_()
    assert "&lt;b&gt;" in shown
    assert "<b>" not in shown


def test_failures_stand_beside_a_missing_power(tmp_path):
    failed = {"m": ({"x": 1}, outcome(["x"], [0, 0], status=[3, 3]))}
    headline = write_outputs(store := write_folder(tmp_path, lambda: failed))
    assert "| m | x | Power | 1 | \N{EN DASH} | 0 | 0 | 2 |" in Results(store).table().to_markdown()
    assert "rank deficient (2)" in headline


def test_a_table_that_no_longer_has_rows_is_removed(tmp_path):
    reported(tmp_path, t_tests(20))
    assert (tmp_path / "tables/differences.csv").exists()
    shutil.rmtree(tmp_path / "estimates")
    reported(tmp_path, t_tests(20, models=["alone"]))
    assert not (tmp_path / "tables/differences.csv").exists()


@pytest.mark.parametrize(
    ("ask", "hint"),
    [
        (lambda report: report.table("powr"), "power"),
        (lambda report: report.table(term="Intercpt"), "Intercept"),
        (lambda report: report.table(model="honst"), "honest"),
        (lambda report: report.table().save("table.xls"), ".xlsx"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(tmp_path, ask, hint):
    with pytest.raises(InputError, match=f"Did you mean '{hint}'"):
        ask(Results(write_folder(tmp_path, t_tests(10))))
