"""Job scripts and submissions, as each batch system's manual spells them."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from simstudy.errors import SimstudyError
from simstudy.run.cluster import BATCH_SYSTEMS, Cluster
from simstudy.run.workers.batch_system import BatchSystem
from simstudy.run.workers.queued import worker_files
from simstudy.study.own import registry

pytest.importorskip("dask_jobqueue")

DIRECTIVES = {
    "slurm": ("#SBATCH ", ["-p long", "-A lab", "--cpus-per-task=4", "--mem=8G", "-t 26:30:00"]),
    "pbs": (
        "#PBS ",
        ["-q long", "-A lab", "-l select=1:ncpus=4:mem=8192MB", "-l walltime=26:30:00"],
    ),
    "sge": ("#$ ", ["-q long", "-P lab", "-pe smp 4", "-l mem_free=2048M", "-l h_rt=26:30:00"]),
    "lsf": ("#BSUB ", ["-q long", '-P "lab"', "-n 4", '-R "span[hosts=1]"', "-W 26:30"]),
    "htcondor": (
        "",
        ["accounting_group = lab", "MY.DaskWorkerCores = 4", "executable = worker.sh"],
    ),
}
# The submit command, its reply, and the options of an array of three and of the job after it.
ARRAYS = {
    "slurm": ("sbatch", "Submitted batch job 71", "--array=1-3", "--dependency=afterany:71"),
    "pbs": ("qsub", "71[].server", "-J 1-3", "-W depend=afterany:71[].server"),
    "sge": ("qsub", 'Your job-array 71.1-3:1 ("x") has been submitted', "-t 1-3", "-hold_jid 71"),
    "lsf": ("bsub", "Job <71> is submitted to queue <q>.", "-J simstudy[1-3]", "-w ended(71)"),
}
LISTINGS = {
    "slurm": ("squeue", "71\n710"),
    "pbs": ("qselect", "71.server\n710.server"),
    "sge": ("qstat", "job-ID prior name\n-----\n     71 0.5 simstudy me qw 7"),
    "lsf": ("bjobs", "JOBID USER STAT\n71    me   PEND 7"),
    "htcondor": ("condor_q", "71\n710"),
}


@pytest.fixture
def mock(tmp_path, monkeypatch):
    """Put a command on the path that notes its arguments and gives a fixed reply."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def mock(command, reply, code=0):
        (tmp_path / "reply").write_text(reply)
        script = f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\ncat "{tmp_path}/reply"\nexit {code}'
        (tmp_path / command).write_text(script)
        (tmp_path / command).chmod(0o700)
        return tmp_path / "calls"

    return mock


@pytest.mark.parametrize("name", BATCH_SYSTEMS)
def test_a_dry_run_prints_the_script_and_writes_nothing(run, tmp_path, capsys, name):
    settings = {"account": "lab", "cores": 4, "walltime": "1d2h30m", "setup": ["module load x"]}
    settings |= {} if name == "htcondor" else {"queue": "long"}
    assert run(cluster={"name": name, "dry_run": True, "interface": "ib0", **settings}) is None
    printed, (prefix, directives) = capsys.readouterr().out, DIRECTIVES[name]
    assert {"module load x", *(prefix + line for line in directives)} <= set(printed.splitlines())
    assert "--interface=ib0 --protocol=tls" in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", BATCH_SYSTEMS)
def test_paths_reach_the_worker_as_they_are(tmp_path, monkeypatch, name):
    folder = tmp_path / 'é it\'s $(touch x) `y`;\n#SBATCH "z"'
    folder.mkdir()
    monkeypatch.chdir(folder)
    python = folder / "python"
    python.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv))")
    python.chmod(0o700)
    script = worker_files(BatchSystem(Cluster(name, python=str(python))), folder, "tls://h:1")
    words = json.loads(subprocess.check_output(["bash", "-c", script["worker.sh"]], cwd=tmp_path))
    assert f"--tls-key={folder / 'tls.key'}" in words
    assert not list(tmp_path.rglob("x"))


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_is_followed_by_its_summary(run, mock, fitted, name):
    command, reply, array, after = ARRAYS[name]
    calls = mock(command, reply)
    assert not run(cluster={"name": name, "array": 3}).complete
    scripts = ("", "") if name == "lsf" else (" shard.sh", " summary.sh")
    assert calls.read_text().splitlines() == [array + scripts[0], after + scripts[1]]
    assert not fitted


@pytest.mark.slow
def test_an_array_s_measure_keeps_its_seeded_generator(run, mock, monkeypatch):
    rng = np.random.default_rng(1)
    monkeypatch.setitem(registry._REGISTERED, "measure", {"drawn": lambda *_: rng.random()})
    mock("sbatch", "Submitted batch job 1")
    folder = run(cluster={"name": "slurm", "array": 1}).folder
    [plan] = folder.glob("jobs/*/plan.pickle")
    for index in ("1", "summary"):
        subprocess.run([sys.executable, "-m", "simstudy.run.job_array", plan, index], check=True)
    drawn = pd.read_parquet(folder / "summary.parquet").drawn
    assert drawn.tolist() == rng.random(len(drawn)).tolist()


def test_a_finished_study_submits_nothing(run, mock):
    calls = mock("sbatch", "Submitted batch job 1")
    run()
    assert run(cluster={"name": "slurm", "array": 3}).complete
    assert run(cluster="slurm").complete
    assert not calls.exists()


def test_a_rejection_is_given_in_the_scheduler_s_words(run, mock):
    mock("qsub", "qsub: Unknown queue 9", code=170)
    with pytest.raises(SimstudyError, match="qsub: Unknown queue 9"):
        run(cluster={"name": "pbs", "array": 2})


@pytest.mark.parametrize("name", LISTINGS)
def test_jobs_count_as_ended_only_when_the_queue_says_so(mock, name):
    batch, jobs = BatchSystem(Cluster(name)), ["7", "71.server"]
    mock(*LISTINGS[name])
    assert batch.alive(jobs) == ["71.server"]
    mock(LISTINGS[name][0], "", code=1)
    assert batch.alive(jobs) == jobs
