"""The commands around a condition, and the package's lazy names."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy.cli.main import COMMANDS, main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line, code=0):
        assert main(line.split()) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return call


def python(source):
    return subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, check=True
    ).stdout


def test_functions_outlast_the_packages_of_their_names():
    source = "import simstudy.fit.result, simstudy.run.cluster\nfrom simstudy import *\n"
    assert python(source + "print(callable(simstudy.fit), callable(run))") == "True True\n"


def test_help_imports_nothing_heavy():
    source = f"""
import contextlib, sys
from simstudy.cli.main import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
print({{"numpy", "pandas", "hydra"}} & set(sys.modules))
"""
    assert python(source).splitlines()[-1] == "set()"


def test_new_is_listed_and_never_overwrites(command):
    command("new mine")
    assert command("list").startswith("In conditions:\n  mine ")
    Path("conditions/mine.yaml").write_text("description: [")
    assert "exists already" in command("new mine", 2)
    assert "cannot be read" in command("list")


def test_draw_writes_every_digit(command):
    command("new mine")
    text = command("draw condition=mine factors.subjects=6 replication=3")
    drawn = simstudy.draw("mine", 3, factors={"subjects": 6})
    assert list(map(float, pd.read_csv(io.StringIO(text), dtype=str).y)) == drawn.y.tolist()
    command("draw condition=mine factors.subjects=6 replication=3 output=a/b.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("a/b.parquet"), drawn)


def test_solve_prints_json_and_its_folders_replay(command):
    command("new mine")
    words = "condition=mine vary=subjects term=arm[treated]:time precision=0.02 cluster.workers=1"
    null, answer = json.loads(command(f"solve {words} --json"))
    assert (null["subjects"], null["effect"], answer["occasions"]) == (None, 0, 5)
    # The slope's variance is 0.05 + 1 / 10 in each subject.
    assert answer["subjects"] == pytest.approx(4 * 7.85 * 0.15 / 0.2**2, rel=0.2)
    assert "unreachable" in command(f"solve {words}")
    [folder] = Path("results/mine/solve").glob("*/confirm")
    assert "equal the stored" in command(f"replay {folder} replication=2 --data one.csv")
    assert len(pd.read_csv("one.csv")) == 5 * answer["subjects"]
    assert command(f"replay {folder}") == "No fit failed.\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "mean 'run'"),
        ("run", "name a condition"),
        ("run --multirun", "--help"),
        ("run condition=scale_power --methods nowhere.py", "nowhere.py"),
        ("plan condition=scale_powr", "mean 'scale_power'"),
        ("draw condition=scale_power output=a.doc", ".csv"),
        ("solve condition=scale_power term=x", "vary"),
        ("replay nowhere", "not a results folder"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, line, message):
    assert message in command(line, 2)
    assert not list(Path().iterdir())
