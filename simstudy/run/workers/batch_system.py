"""Batch systems: job scripts, and the commands that submit, list and cancel them.

dask-jobqueue writes the directives. Paths never enter those, since directives have no common
quoting: jobs are submitted from their own folder, and the rest of a script is quoted for bash.
"""

import getpass
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from dask.utils import parse_bytes

from simstudy.errors import SimstudyError
from simstudy.run.cluster import Cluster
from simstudy.run.workers.process import ONE_THREAD
from simstudy.store.atomic import write_atomically, writing
from simstudy.store.layout import JOBS

GIGABYTES_FOR_EACH_CORE = 2
PASSED_ON = ("PYTHONPATH", "SIMSTUDY_CACHE")
COMMAND_SECONDS = 300


class Dialect(NamedTuple):
    """What one kind of scheduler spells in its own way."""

    job_class: str
    # Its output has a line that starts with the id of each job that waits or runs.
    listing: str
    job_id: str
    # Options for an array of `size`, the variable that holds its index, and waiting for its end.
    array: str = ""
    variable: str = ""
    after: str = ""


DIALECTS = {
    "slurm": Dialect(
        "slurm.SLURMJob",
        "squeue --noheader --all --format=%i --user={user}",
        r"(?m)^(?:Submitted batch job )?(\d+)",
        "--array=1-{size}",
        "SLURM_ARRAY_TASK_ID",
        "--dependency=afterany:{job}",
    ),
    "pbs": Dialect(
        "pbs.PBSJob",
        "qselect -u {user}",
        r"(?m)^(\d+\S*)",
        "-J 1-{size}",
        "PBS_ARRAY_INDEX",
        "-W depend=afterany:{job}",
    ),
    "sge": Dialect(
        "sge.SGEJob",
        "qstat -u {user}",
        r"Your job(?:-array)? (\d+)",
        "-t 1-{size}",
        "SGE_TASK_ID",
        "-hold_jid {job}",
    ),
    "lsf": Dialect(
        "lsf.LSFJob",
        "bjobs -u {user}",
        r"Job <(\d+)>",
        "-J simstudy[1-{size}]",
        "LSB_JOBINDEX",
        "-w ended({job})",
    ),
    "htcondor": Dialect("htcondor.HTCondorJob", "condor_q -af ClusterId", r"to cluster (\d+)"),
}


class BatchSystem:
    """The scheduler that a cluster names, with that cluster's settings."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.dialect = cluster, DIALECTS[cluster.name]
        self._job = _describe_job(cluster)
        self.python = [cluster.python or sys.executable, "-P", "-m"]

    def files(self, name: str, command: str, variables: dict[str, str]) -> dict[str, str]:
        """A job's files by name. The last is the one to submit."""
        passed = {key: os.environ[key] for key in PASSED_ON if key in os.environ}
        exported = (ONE_THREAD | passed | variables).items()
        body = [
            f"cd {shlex.quote(str(Path.cwd()))}",
            *(f"export {key}={shlex.quote(value)}" for key, value in exported),
            *self.cluster.setup,
            # The queue's SIGTERM must reach the program itself.
            f"exec {command}\n",
        ]
        if self.cluster.name != "htcondor":
            return {f"{name}.sh": "\n".join(["#!/bin/bash", self._job.job_header, "", *body])}
        keys = self._job.job_header_dict | {"executable": f"{name}.sh"}
        lines = [*(f"{key} = {value}" for key, value in keys.items()), *self.cluster.directives]
        return {
            f"{name}.sh": "\n".join(["#!/bin/bash", *body]),
            f"{name}.sub": "\n".join([*lines, "queue\n"]),
        }

    def submit(self, script: Path, options: str = "") -> str:
        """Return the job's id."""
        # bsub reads directives only from standard input.
        piped = self.cluster.name == "lsf"
        command = [*shlex.split(self._job.submit_command), *options.split()]
        command += _slurm_logs(str(script.parent)) if self.cluster.name == "slurm" else []
        reply = _call(
            command + [script.name] * (not piped), script.parent, script if piped else None
        )
        found = re.search(self.dialect.job_id, reply.stdout)
        if reply.returncode or not found:
            said = (reply.stderr + reply.stdout).strip()
            raise SimstudyError(f"{command[0]} rejected the job {script}:\n{said}")
        return found[1]

    def alive(self, jobs: Sequence[str]) -> list[str]:
        """Those that wait or run; all of them, if the queue does not answer."""
        try:
            reply = _call(self.dialect.listing.format(user=getpass.getuser()).split())
        except SimstudyError:
            return list(jobs)
        # Some versions of LSF report an empty queue as an error.
        if reply.returncode and "No unfinished job" not in reply.stderr:
            return list(jobs)
        listed = set(re.findall(r"(?m)^\s*(\d+)", reply.stdout))
        return [job for job in jobs if job.partition(".")[0] in listed]

    def cancel(self, jobs: Sequence[str]) -> None:
        if jobs:
            _call([*shlex.split(self._job.cancel_command), *jobs])


def write_private(folder: Path, files: dict[str, str], mode: int = 0o700) -> None:
    for name, text in files.items():
        write_atomically(folder / name, os.fsencode(text))
        (folder / name).chmod(mode)


def new_job_folder(results: Path) -> Path:
    """For the scripts, logs and keys of one submission. Only its owner can enter it."""
    with writing(results / JOBS):
        (results / JOBS).mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=results / JOBS))


def _slurm_logs(folder: str) -> list[str]:
    """Slurm reads a log's whole path as a pattern. A backslash in it turns all of % off."""
    if "\\" in folder:
        log = folder.replace("\\", "\\\\") + "/simstudy.err"
    elif "%" in folder:
        log = folder.replace("%", "%%") + "/simstudy-%j.err"
    else:
        return []
    return [f"--output={log}", f"--error={log}", "--open-mode=append"]


def _call(
    command: list[str], folder: Path | None = None, piped: Path | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            input=piped.read_text(encoding="utf-8") if piped else "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=COMMAND_SECONDS,
            # Ctrl-C must not cut a submission short, or its job could not be cancelled.
            start_new_session=True,
        )
    except FileNotFoundError:
        raise SimstudyError(f"{command[0]} was not found: is this the login node?") from None
    except subprocess.TimeoutExpired:
        raise SimstudyError(f"{command[0]} did not answer in {COMMAND_SECONDS} s") from None


def _describe_job(cluster: Cluster) -> Any:
    job_class = resolve_name(f"dask_jobqueue.{DIALECTS[cluster.name].job_class}")
    cores = cluster.cores
    memory = parse_bytes(cluster.memory or f"{GIGABYTES_FOR_EACH_CORE * cores}GiB")
    common = {"name": "simstudy", "job_name": "simstudy", "log_directory": "."}
    options = _options(cluster, memory)
    return job_class(cores=cores, processes=cores, memory=memory, **common, **options)


def _options(cluster: Cluster, memory: int) -> dict[str, Any]:
    """What the systems name or spell differently."""
    seconds, minutes = cluster.walltime, math.ceil(cluster.walltime / 60)
    if cluster.name == "htcondor":
        keys = {
            "should_transfer_files": "NO",
            "periodic_remove": f"JobStatus == 2 && time() - EnteredCurrentStatus > {seconds}",
        }
        keys |= {"accounting_group": cluster.account} if cluster.account else {}
        return {"disk": cluster.disk, "job_extra_directives": keys}
    options: dict[str, Any] = {
        "queue": cluster.queue,
        "account" if cluster.name in ("slurm", "pbs") else "project": cluster.account,
        "walltime": f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}",
    }
    # PBS and Grid Engine choose the shell themselves, whatever a script's first line says.
    directives = ["-S /bin/bash"] if cluster.name in ("pbs", "sge") else []
    if cluster.name == "lsf":
        options["walltime"] = f"{minutes // 60}:{minutes % 60:02d}"
    if cluster.name == "sge":
        directives += [f"-pe {cluster.parallel_environment} {cluster.cores}"] * (cluster.cores > 1)
        options["resource_spec"] = f"mem_free={math.ceil(memory / cluster.cores / 2**20)}M"
    return options | {"job_extra_directives": [*directives, *cluster.directives]}
