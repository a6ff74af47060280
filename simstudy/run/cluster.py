"""The `cluster` group, checked."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from simstudy.errors import InputError, located, unknown
from simstudy.model.keys import mapping, one_of, read, true_or_false, whole_number

BATCH_SYSTEMS = ("slurm", "pbs", "sge", "lsf", "htcondor")
MOST_WORKERS = 10_000


@dataclass(frozen=True)
class Cluster:
    """configs/cluster/ says what each key means."""

    name: str = "local"
    workers: int | None = None
    shard: tuple[int, int] | None = None
    address: str | None = None
    scheduler_file: str | None = None
    queue: str | None = None
    account: str | None = None
    walltime: int = 3600
    cores: int = 1
    memory: str | None = None
    disk: str = "1GB"
    parallel_environment: str = "smp"
    interface: str | None = None
    host: str | None = None
    python: str | None = None
    setup: tuple[str, ...] = ()
    directives: tuple[str, ...] = ()
    array: int | None = None
    dashboard: int | None = None
    dry_run: bool = False


def parse_cluster(keys: Mapping[str, Any]) -> Cluster:
    with located("cluster"):
        given = mapping(keys, PARSERS)
        parsed: dict[str, Any] = {key: read(given, key, PARSERS[key]) for key in given}
        cluster = Cluster(**parsed)
        _check_together(cluster)
        _check_machine(cluster)
    return cluster


def _check_together(cluster: Cluster) -> None:
    if cluster.name == "existing" and bool(cluster.address) == bool(cluster.scheduler_file):
        raise InputError("give one of cluster.address and cluster.scheduler_file")
    if cluster.name not in BATCH_SYSTEMS and (cluster.array or cluster.dry_run):
        raise InputError("array and dry_run need a batch system, such as cluster=slurm")
    if cluster.name == "htcondor" and cluster.array:
        raise InputError("HTCondor has no dependent arrays: queue cluster.shard=I/N jobs instead")
    if cluster.array and cluster.shard:
        raise InputError("an array makes its own shards: leave out cluster.shard")
    if cluster.interface and cluster.host:
        raise InputError("give cluster.interface or cluster.host, not both")


def _check_machine(cluster: Cluster) -> None:
    if cluster.name in BATCH_SYSTEMS and not find_spec("dask_jobqueue"):
        raise InputError(f"{cluster.name} needs dask-jobqueue: install simstudy's extra [hpc]")
    if cluster.dashboard and not find_spec("bokeh"):
        raise InputError("the dashboard needs the package bokeh")
    if cluster.scheduler_file and not Path(cluster.scheduler_file).is_file():
        raise InputError(f"there is no scheduler file {cluster.scheduler_file}")
    is_used = cluster.interface and not (cluster.array or cluster.dry_run)
    if is_used and cluster.interface not in psutil.net_if_addrs():
        raise unknown("interface", cluster.interface, psutil.net_if_addrs())


def _path(value: object) -> str:
    return str(Path(_line(value)).expanduser())


def _matching(pattern: str, expected: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if type(value) not in (str, int) or not re.fullmatch(pattern, str(value)):
            raise InputError(f"must be {expected}, not {value!r}")
        return str(value)

    return parse


# Directives have no quoting that all batch systems share, so names in them must be plain.
_word = _matching(r"\w[\w.,:@/+*-]*", "a name without spaces or quotes")
_line = _matching(r"[^\n\r\0]+", "one line of text")
_size = _matching(r"(?i)(?=.*[1-9])\d+(\.\d+)? ?[kmgt](i?b)?", "a size such as 4GB")


def _lines(value: object) -> tuple[str, ...]:
    lines = value.splitlines() if isinstance(value, str) else value
    if not isinstance(lines, list | tuple):
        raise InputError(f"must be a list of lines, not {value!r}")
    return tuple(_line(line) for line in lines if line != "")


def _shard(value: object) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+) */ *(\d+)", str(value))
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_WORKERS:
        raise InputError(f"must be I/N, from 1/N to N/N, such as 2/8, not {value!r}")
    return int(found[1]), int(found[2])


def _walltime(value: object) -> int:
    """In seconds. `1:30` is refused: it is minutes and seconds to Slurm, and hours to LSF."""
    text = str(value).strip().lower()
    clock = re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text)
    found = clock or re.fullmatch(r"(?:(\d+)d)? ?(?:(\d+)h)? ?(?:(\d+)m)? ?(?:(\d+)s)?", text)
    parts = zip(found.groups("0"), (86400, 3600, 60, 1), strict=True) if found else []
    seconds = sum(int(count) * unit for count, unit in parts)
    if seconds < 60:
        raise InputError(f"must be a minute or more, as '02:30:00' or 2h30m, not {value!r}")
    return seconds


PARSERS: dict[str, Callable[[object], Any]] = {
    "name": one_of("kind of cluster", ("local", "existing", *BATCH_SYSTEMS)),
    "workers": whole_number(1, MOST_WORKERS),
    "shard": _shard,
    "address": _line,
    "scheduler_file": _path,
    "queue": _word,
    "account": _word,
    "walltime": _walltime,
    "cores": whole_number(1, MOST_WORKERS),
    "memory": _size,
    "disk": _size,
    "parallel_environment": _word,
    "interface": _word,
    "host": _word,
    "python": _path,
    "setup": _lines,
    "directives": _lines,
    "array": whole_number(1, MOST_WORKERS),
    "dashboard": whole_number(1, 65535),
    "dry_run": true_or_false,
}
