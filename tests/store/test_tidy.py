import multiprocessing
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from simstudy.store.catalog import Catalog
from simstudy.store.tidy import compact, tidy
from tests.support.stored import assert_holds_exactly, manifest, write

CELLS = [({"n": 10}, 1), ({"n": 20}, 2)]
STUDY = manifest(CELLS, 30)
EDITS = {
    "fewer replications": manifest(CELLS, 12),
    "fewer levels": manifest(CELLS[1:], 30),
    "renamed factor": manifest([({"size": 10}, 1), ({"size": 20}, 2)], 30),
    "levels of another type": manifest([({"n": "ten"}, 1), ({"n": "twenty"}, 2)], 20),
    "added factor": manifest([({**f, "unused": u}, key) for f, key in CELLS for u in "xy"], 30),
}


@pytest.fixture
def folder(tmp_path):
    """Overlapping files, as two runs at once leave them."""
    write(tmp_path, STUDY, (0, range(20)), (1, range(5)))
    write(tmp_path, STUDY, (0, range(10, 30)), (1, range(25)))
    write(tmp_path, STUDY, (1, range(20, 30)))
    write(tmp_path, STUDY, (1, range(20, 30)))
    return tmp_path


def test_overlaps_are_removed_and_then_nothing_moves(folder):
    tidy(Catalog(folder), STUDY)
    assert_holds_exactly(folder, STUDY)
    before = sorted(folder.rglob("*"))
    assert not tidy(Catalog(folder), STUDY)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_and_its_undoing_lose_and_repeat_nothing(folder, edit):
    for study in (STUDY, EDITS[edit], STUDY):
        tidy(Catalog(folder), study)
        assert_holds_exactly(folder, study)


def test_outdated_rows_are_set_aside_and_taken_back(folder):
    [said] = tidy(Catalog(folder), manifest([CELLS[0], ({"n": 20}, 3)], 30))
    assert said.startswith("Set aside 30 results of m that")
    assert set(pd.read_parquet(folder / "estimates").n) == {10}
    assert len(pd.read_parquet(folder / "set-aside")) == 60
    assert tidy(Catalog(folder), STUDY) == ["Took back 30 results that had been set aside."]


def test_another_alpha_is_restated_and_never_just_relabelled(folder):
    study = manifest(CELLS, 30, alpha=0.1)
    tidy(Catalog(folder), study)
    assert not Catalog(folder).listed("estimates")

    def restate(rows):
        return rows._replace(outcome=replace(rows.outcome, lower=rows.outcome.se))

    said = tidy(Catalog(folder), study, restate)
    assert "Restated the intervals of 60 results at the new alpha." in said
    assert_holds_exactly(folder, study)
    frame = pd.read_parquet(folder / "estimates")
    assert frame.lower.equals(frame.se)


def test_damaged_and_foreign_files_are_moved_and_kept(folder):
    tidy(catalog := Catalog(folder), STUDY)
    (folder / "estimates" / "other.parquet").write_bytes(b"PAR1")
    assert [said[:22] for said in tidy(catalog, STUDY)] == ["Moved the damaged file"]
    assert (folder / "damaged" / "other.parquet").read_bytes() == b"PAR1"
    assert_holds_exactly(folder, STUDY)


def test_compaction_leaves_one_file(folder):
    tidy(catalog := Catalog(folder), STUDY)
    compact(catalog, STUDY, list(catalog.files.values()))
    tidy(catalog, STUDY)
    assert len(list(folder.rglob("*.parquet"))) == 1
    assert_holds_exactly(folder, STUDY)


class KilledError(BaseException):
    pass


@pytest.mark.parametrize("edit", ["fewer replications", "added factor"])
def test_a_kill_at_any_step_loses_nothing(folder, tmp_path_factory, monkeypatch, edit):
    def mortal(action):
        def act(*args, **kwargs):
            if next(steps_left, None) is None:
                raise KilledError
            return action(*args, **kwargs)

        return act

    for step in range(1000):
        copy = shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "results")
        steps_left = iter(range(step))
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", mortal(Path.replace))
            patch.setattr(Path, "unlink", mortal(Path.unlink))
            try:
                tidy(Catalog(copy), EDITS[edit])
                break
            except KilledError:
                pass
        tidy(Catalog(copy), STUDY)
        assert_holds_exactly(copy, STUDY)
    assert step > 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_that_write_and_tidy_at_once_lose_and_repeat_nothing(tmp_path):
    study = manifest(CELLS, 400)

    def work(seed):
        draw, catalog = random.Random(seed), Catalog(tmp_path)
        for start in draw.sample(range(seed, 400, 4), 100):
            own = range(start, start + draw.choice([1, 1, 3]))
            write(tmp_path, study, (0, own), (1, own))
            if draw.random() < 0.3:
                tidy(catalog, study)
        tidy(catalog, study)

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=work, args=(seed,)) for seed in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert_holds_exactly(tmp_path, study)
