import io
import re
import threading
from collections import Counter
from types import FunctionType

import numba
import pytest

from simstudy.errors import InputError
from simstudy.run.cluster import parse_cluster
from simstudy.run.progress import Progress
from simstudy.run.tasks.work import deal, weight
from simstudy.run.workers.local import ALLOCATED, allowed_cores
from simstudy.study.load import load_study
from tests.support.runs import CONDITION


@pytest.mark.parametrize("shards", [1, 3, 7])
def test_shards_cover_the_work_once_and_cost_alike(shards):
    study = load_study(CONDITION, {"factors": {"n": [10, 900]}})
    share = {0: [range(1000)], 2: [range(5, 400), range(600, 700)], 3: [range(333)]}
    dealt = deal(share, study, shards)

    def items(share):
        return [(cell, n) for cell, spans in share.items() for span in spans for n in span]

    assert Counter(item for own in dealt for item in items(own)) == Counter(items(share))
    costs = [sum(weight(study.cells[cell]) for cell, _ in items(own)) for own in dealt]
    assert max(costs) < 1.1 * min(costs)


@pytest.mark.parametrize("variable", ALLOCATED)
def test_an_allocation_limits_the_cores(monkeypatch, variable):
    monkeypatch.setattr("dask.system.cpu_count", lambda: 64)
    for name in ALLOCATED:
        monkeypatch.delenv(name, raising=False)
    assert allowed_cores() == 64
    monkeypatch.setenv(variable, "3")
    assert allowed_cores() == 3


@pytest.mark.parametrize(
    ("text", "seconds"), [("02:30:00", 9000), ("2h30m", 9000), ("1-00:00:01", 86401), ("90m", 5400)]
)
def test_wall_times(text, seconds):
    study = load_study(CONDITION, ["cluster=slurm", f"cluster.walltime={text}"])
    assert parse_cluster(study.cluster).walltime == seconds


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("workers", 0),
        ("workers", 1.5),
        ("walltime", "1:30"),
        ("walltime", 90),
        ("memory", 4),
        ("queue", "short\nrm x"),
        ("account", "a b"),
        ("shard", "0/4"),
        ("setup", [{"a": 1}]),
    ],
)
def test_bad_settings_name_their_key_and_value(key, value):
    with pytest.raises(InputError, match=f"cluster.{key}: (must be|expected)"):
        parse_cluster({"name": "slurm", key: value})


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    progress, threads = Progress(), set(threading.enumerate())
    with progress.counting(2000):
        progress.advance(500, 75)
        # A thread would keep workers from being forked.
        assert set(threading.enumerate()) <= threads
    assert re.search(r"25%.* 500 of 2,000 replications.*about 1:15 left", stream.getvalue())
    assert ("\r" in stream.getvalue()) == terminal


def test_only_the_first_compile_of_our_own_is_announced(capsys):
    calls, progress = [], Progress()
    with progress.compiling(lambda: calls.append(module)):
        for module in ("theirs", "simstudy.first", "simstudy.second"):
            function = FunctionType((lambda: 1).__code__, {"__name__": module})
            numba.njit(function)()
    assert calls == ["simstudy.first"]
    assert capsys.readouterr().err.count("Compiling for this machine") == 1
