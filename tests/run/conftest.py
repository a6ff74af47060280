import pytest

import simstudy
from simstudy.run import engine
from simstudy.run.tasks import task
from tests.support.runs import CONDITION, Site


@pytest.fixture
def run(tmp_path):
    """Run the small study in this process."""

    def run(output="out", condition=CONDITION, **settings):
        return simstudy.run(condition, output=tmp_path / output, **settings)

    return run


@pytest.fixture
def fitted(monkeypatch):
    """Each (model or test, replication) that is computed in this process, once for each cell."""
    calls, replicate = [], task.replicate

    def recording(cell, names, seed, alpha, span):
        calls.extend((name, number) for name in names for number in span)
        return replicate(cell, names, seed, alpha, span)

    monkeypatch.setattr(task, "replicate", recording)
    monkeypatch.setattr(engine, "allowed_cores", lambda: 1)
    return calls


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path, "résultats 100%j $(x) it's")
    yield site
    site.close()


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The slow study's folder after one run, on one worker."""
    site = Site(tmp_path_factory.mktemp("unbroken"))
    site.run("cluster.workers=1")
    return site.output
