import json
import shutil

import pandas as pd
import pytest

import simstudy
from simstudy.cli.main import main
from simstudy.report import write
from simstudy.results.outputs import finish
from simstudy.run import engine, output
from simstudy.run.cluster import Cluster
from simstudy.run.progress import Progress
from simstudy.store.reader import open_store
from simstudy.study.load import load_study
from tests.support.runs import CONDITION, assert_same_results, read_directly

ALL = 4 * 40
RENAMED = json.loads(json.dumps(CONDITION).replace('"effect"', '"slope"'))
CONSTANT = CONDITION | {
    "factors": {"effect": [0, 0.5]},
    "data": CONDITION["data"] | {"units": {"id": 20}},
}
ONE_MODEL = CONDITION | {"models": {"line": {"formula": "y ~ x"}}}
# An earlier run in the folder, and how many fits and tests the study then lacks.
EARLIER = {
    "the same": ({}, 0),
    "fewer replications": ({"replications": 13}, 3 * 4 * 27),
    "more replications": ({"replications": 55}, 0),
    "fewer levels": ({"factors": {"n": [30]}}, 3 * ALL // 2),
    "more levels": ({"factors": {"n": [10, 20, 30]}}, 0),
    "a model fewer": ({"condition": ONE_MODEL}, ALL),
    "an edited model": ({"models": {"flat": {"se": "hc3"}}}, ALL),
    "another seed": ({"seed": 99}, 3 * ALL),
    "another alpha": ({"alpha": 0.2}, 0),
    "a factor's old name": ({"condition": RENAMED}, 0),
    "a constant for a factor": ({"condition": CONSTANT}, 3 * ALL // 2),
}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return simstudy.run(CONDITION, output=tmp_path_factory.mktemp("fresh")).folder


@pytest.mark.parametrize("earlier", EARLIER)
def test_a_run_does_only_what_is_missing_and_equals_a_fresh_one(run, fresh, fitted, earlier):
    settings, lacking = EARLIER[earlier]
    run(**settings)
    fitted.clear()
    assert_same_results(run().folder, fresh)
    assert len(fitted) == lacking


def test_an_edit_is_announced_and_undoing_it_refits_nothing(run, fresh, fitted, capsys):
    run()
    run(seed=2)
    assert "Set aside 480 results of line, flat" in capsys.readouterr().err
    fitted.clear()
    assert_same_results(run().folder, fresh)
    assert "Took back 480" in capsys.readouterr().err
    assert not fitted


def test_alpha_refits_profile_intervals_alone(run, fitted):
    models = {"flat": {"interval": "profile", "method": "ml"}}
    run(models=models, replications=5)
    fitted.clear()
    changed = run(models=models, replications=5, alpha=0.1)
    assert {name for name, _ in fitted} == {"flat"}
    assert_same_results(changed.folder, run("new", models=models, replications=5, alpha=0.1).folder)


def test_a_finished_run_rewrites_only_outputs_that_were_lost(run):
    folder = run().folder
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*.*")}
    run()
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*.*")} == before
    (folder / "tables" / "bias.csv").unlink()
    assert (run().folder / "tables" / "bias.csv").exists()


@pytest.mark.parametrize("damage", ["cut off", "emptied", "one bit"])
def test_a_damaged_file_is_set_aside_and_computed_again(run, fresh, damage, capsys):
    folder = run().folder
    path = next((folder / "estimates").iterdir())
    whole = path.read_bytes()
    flipped = whole[:900] + bytes([whole[900] ^ 1]) + whole[901:]
    path.write_bytes({"cut off": whole[:-30], "emptied": b"", "one bit": flipped}[damage])
    with pytest.warns(UserWarning, match="partial"):
        assert not simstudy.load(folder).complete
    assert_same_results(run().folder, fresh)
    assert (folder / "damaged" / path.name).exists()
    assert path.name in capsys.readouterr().err


def test_results_have_the_promised_frames_wherever_the_folder_goes(fresh, tmp_path):
    results = simstudy.load(shutil.copytree(fresh, tmp_path / "moved", copy_function=shutil.copy))
    labels = ["n", "effect", "replication", "model"]
    assert list(results.fits.columns) == [*labels, "status", "loglik", "reason"]
    assert results.fits.groupby("model").size().to_dict() == {"flat": ALL, "line": ALL}
    estimates = results.estimates.sort_values([*labels, "term"], ignore_index=True)
    pd.testing.assert_frame_equal(estimates, read_directly(fresh)[estimates.columns])
    pd.testing.assert_frame_equal(results.summary, pd.read_parquet(fresh / "summary.parquet"))
    assert {"simstudy", "numba", "python"} <= set(results.study["versions"])
    assert len(results.table("power")) > 0


def test_results_are_not_changed_by_a_later_run(run, fresh):
    first = run()
    run(alpha=0.3, replications=10)
    pd.testing.assert_frame_equal(first.estimates, simstudy.load(fresh).estimates)
    pd.testing.assert_frame_equal(first.summary, simstudy.load(fresh).summary)


def test_a_cell_whose_first_batch_fails_says_why(run, capsys):
    data = {"variables": {"x": "bernoulli(effect)"}}
    results = run(data=data, factors={"n": [20]})
    said = capsys.readouterr().err
    assert "line at n=20, effect=0" in said
    assert "rank deficient" in said
    assert "effect=0.5" not in said
    assert (results.fits.status == "failed").sum() == 40


def test_shards_in_one_folder_may_overlap(run, fresh, capsys):
    for shard in ("1/2", "2/3"):
        folder = run(cluster={"shard": shard}).folder
    main(["status", str(folder)])
    assert "small: partial" in capsys.readouterr().out
    main(["report", str(folder)])
    assert "partial" in capsys.readouterr().out.lower()
    run(cluster={"shard": "2/2"})
    main(["report", str(folder)])
    assert_same_results(folder, fresh)


def test_a_report_that_a_shard_overtakes_does_not_pass_as_final(run, fresh, monkeypatch):
    def overtaken(store):
        written = write_outputs(store)
        run(cluster={"shard": "2/2"})
        # As reading does when it finds that a file has moved.
        store.catalog.refresh()
        return written

    folder, write_outputs = run(cluster={"shard": "1/2"}).folder, write.write_outputs
    with monkeypatch.context() as patch:
        patch.setattr(write, "write_outputs", overtaken)
        main(["report", str(folder)])
    pd.testing.assert_frame_equal(simstudy.load(folder).summary, simstudy.load(fresh).summary)
    assert_same_results(run().folder, fresh)


def test_a_partial_report_written_over_the_final_one_does_not_pass_as_it(run, fresh, monkeypatch):
    def overwritten(store):
        monkeypatch.setattr(write, "write_outputs", write_outputs)
        written = write_outputs(store)
        finish(partial)
        return written

    folder = run(cluster={"shard": "1/2"}).folder
    partial, write_outputs = open_store(folder), write.write_outputs
    monkeypatch.setattr(write, "write_outputs", overwritten)
    pd.testing.assert_frame_equal(run().summary, simstudy.load(fresh).summary)


@pytest.mark.parametrize(
    "parts",
    [
        [{"cluster": {"shard": "1/2"}}, {"cluster": {"shard": "2/2"}}],
        [{"factors": {"n": [30]}}, {"factors": {"n": [20]}}],
        [{"replications": 10}, {}],
    ],
)
def test_merged_folders_equal_one_run(run, fresh, fitted, tmp_path, parts):
    folders = [str(run(f"part{at}", **settings).folder) for at, settings in enumerate(parts)]
    assert main(["merge", *folders, "--output", str(tmp_path / "out")]) == 0
    assert_same_results(tmp_path / "out", fresh)
    fitted.clear()
    run()
    assert not fitted


def test_merging_again_mends_a_damaged_file(fresh, tmp_path):
    words = ["merge", str(fresh), "--output", str(tmp_path)]
    main(words)
    next((tmp_path / "estimates").iterdir()).write_bytes(b"")
    main(words)
    assert_same_results(tmp_path, fresh)


def test_other_studies_are_not_merged(run, fresh, tmp_path, capsys):
    assert main(["merge", str(fresh), str(run(seed=5).folder), "-o", str(tmp_path / "all")]) == 2
    assert "seed: differs" in capsys.readouterr().err
    assert not (tmp_path / "all").exists()


def test_small_files_are_joined(tmp_path, fresh, monkeypatch):
    monkeypatch.setattr(output, "SMALL_FILES", 4)
    study = load_study(CONDITION, {"output": tmp_path})
    with engine.Engine(Cluster(workers=1), Progress(quiet=True)) as running:
        for count in range(2, 41, 2):
            running.fill(study, [count] * 4)
    assert len(list(tmp_path.rglob("*.parquet"))) <= 6
    pd.testing.assert_frame_equal(read_directly(tmp_path), read_directly(fresh))


def test_a_file_in_place_of_the_output_is_refused(run, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(simstudy.InputError, match="must be a folder"):
        run()
    assert (tmp_path / "out").read_text() == "mine"
