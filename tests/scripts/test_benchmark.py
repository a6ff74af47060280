import subprocess
import sys
from pathlib import Path

import pytest

from scripts.benchmark import waits


def printed(module, *words):
    command, root = [sys.executable, "-m", module, *words], Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.slow
def test_a_row_runs_and_its_shares_make_a_whole():
    words = ["random_intercept", "--sizes", "50x8+unequal", "--alone", "--seconds", "0.2"]
    lines = printed("scripts.benchmark", *words).splitlines()
    titles, _, cells = ([cell.strip() for cell in line.split("|")] for line in lines)
    row = dict(zip(titles, cells, strict=True))
    assert (row["work"], row["usable"]) == ("random_intercept", "100.0%")
    shares = [int(row[stage].rstrip("%")) for stage in ("draw", "fit", "store", "rest")]
    assert min(shares) >= 0 and shares[1] > 0


@pytest.mark.slow
def test_the_scale_of_runs_is_measured():
    assert "Two workers run" in printed("scripts.benchmark.scale", "--size", "0.002")


@pytest.mark.slow
def test_each_small_wait_is_measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    waits.prepare(waits.SMALL)
    assert all(called for _, called in waits.measure(waits.SMALL).values())
    assert Path("results/small_own/report.html").exists()
