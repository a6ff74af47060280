"""A committed results folder: what users already have on disk must open and resume."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy.cli.main import main
from simstudy.version import NUMERICS
from tests.support.runs import read_directly

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "results", tmp_path / "out")


def test_it_opens(folder):
    results = simstudy.load(folder)
    assert results.complete
    means = read_directly(folder).groupby(["subjects", "term"]).estimate.mean()
    summary = results.summary.set_index(["subjects", "term"])
    assert len(means) == 8
    assert summary["mean"].to_dict() == pytest.approx(means.to_dict(), rel=1e-12)


@pytest.mark.filterwarnings("ignore:.*another version of simstudy")
def test_it_resumes(run, folder, fitted):
    is_current = simstudy.load(folder).study["numerics"] == NUMERICS
    old = {path.name for path in (folder / "estimates").iterdir()}
    run(condition=STORED / "condition.yaml", replications=15)
    # If this fails, keys or numbers have changed though NUMERICS has not.
    assert {number for _, number in fitted} == set(range(12 if is_current else 0, 15))
    kept_in = folder / ("estimates" if is_current else "set-aside")
    assert old <= {path.name for path in kept_in.iterdir()}
    fresh = run("fresh", condition=STORED / "condition.yaml", replications=15).folder
    # Another processor may differ in the last digits.
    pd.testing.assert_frame_equal(read_directly(folder), read_directly(fresh), rtol=1e-8)


@pytest.mark.parametrize("command", ["status", "report", "merge"])
def test_commands_leave_its_numbers_as_they_are(folder, tmp_path, capsys, command):
    target = tmp_path / "merged" if command == "merge" else folder
    assert main([command, str(folder), *(["-o", str(target)] if command == "merge" else [])]) == 0
    assert "partial" not in capsys.readouterr().out.lower()
    assert simstudy.load(target).study["numerics"] == 1
    assert read_directly(target).equals(read_directly(STORED / "results"))


def test_a_run_by_other_numerics_says_why_and_the_earlier_results_still_open(run, folder):
    main(["report", str(folder)])
    before, page = simstudy.load(folder), (folder / "report.html").read_bytes()
    expected = before.summary, before.estimates, before.fits
    assert "`simstudy run` would set them aside" in repr(before)
    with pytest.warns(UserWarning) as caught:
        results = run(condition=STORED / "condition.yaml", replications=5, quiet=True)
    assert results.study["numerics"] == NUMERICS
    said, kept = str(caught[0].message), folder / "study-numerics-1.json"
    assert f"another version of simstudy (numerics 1; this is {NUMERICS})" in said
    assert f"simstudy.load({str(kept)!r})" in said
    assert main(["report", str(kept)]) == 2
    assert main(["merge", str(kept), "--output", str(folder.parent / "old")]) == 0
    for earlier in map(simstudy.load, [kept, folder.parent / "old"]):
        assert earlier.complete
        found = earlier.summary, earlier.estimates, earlier.fits
        assert all(map(pd.DataFrame.equals, found, expected))
    assert not (folder.parent / "old" / "set-aside").exists()
    assert (folder / "report-numerics-1" / "report.html").read_bytes() == page
    assert pd.read_parquet(folder / "report-numerics-1" / "summary.parquet").equals(expected[0])
    direct = pd.read_parquet(STORED / "results" / "estimates")
    assert pd.read_parquet(folder / "set-aside").equals(direct)
    with warnings.catch_warnings(action="error"):
        run(condition=STORED / "condition.yaml", replications=5)


def test_it_is_not_merged_with_results_of_other_numerics(run, folder, tmp_path, capsys):
    new = run("new", condition=STORED / "condition.yaml").folder
    assert main(["merge", str(folder), str(new), "-o", str(tmp_path / "all")]) == 2
    assert "versions of simstudy" in capsys.readouterr().err
    assert not (tmp_path / "all").exists()


def test_status_and_load_need_neither_the_compiler_nor_hydra(folder):
    source = f"""
import sys, simstudy
from simstudy.cli.main import main
main(["status", {str(folder)!r}])
simstudy.load({str(folder)!r}).estimates
print({{"numba", "hydra", "scipy"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True).endswith("set()\n")
