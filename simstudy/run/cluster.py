"""The `cluster` group, checked."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import psutil

from simstudy.errors import InputError, located, unknown
from simstudy.model.keys import mapping, one_of, read, true_or_false, whole_number

BATCH_SYSTEMS = ("slurm", "pbs", "sge", "lsf", "htcondor")
MOST_WORKERS = 10_000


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
_count = whole_number(1, MOST_WORKERS)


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


@dataclass(frozen=True)
class Cluster:
    """Each key, with the function that reads it. configs/cluster/ says what they mean."""

    name: Annotated[str, one_of("kind of cluster", ("local", "existing", *BATCH_SYSTEMS))] = "local"
    workers: Annotated[int | None, _count] = None
    shard: Annotated[tuple[int, int] | None, _shard] = None
    address: Annotated[str | None, _line] = None
    scheduler_file: Annotated[str | None, _path] = None
    queue: Annotated[str | None, _word] = None
    account: Annotated[str | None, _word] = None
    walltime: Annotated[int, _walltime] = 3600
    cores: Annotated[int, _count] = 1
    memory: Annotated[str | None, _size] = None
    disk: Annotated[str, _size] = "1GB"
    parallel_environment: Annotated[str, _word] = "smp"
    interface: Annotated[str | None, _word] = None
    host: Annotated[str | None, _word] = None
    python: Annotated[str | None, _path] = None
    setup: Annotated[tuple[str, ...], _lines] = ()
    directives: Annotated[tuple[str, ...], _lines] = ()
    array: Annotated[int | None, _count] = None
    dashboard: Annotated[int | None, whole_number(1, 65535)] = None
    dry_run: Annotated[bool, true_or_false] = False


def parse_cluster(keys: Mapping[str, Any]) -> Cluster:
    parsers = {key: hint.__metadata__[0] for key, hint in Cluster.__annotations__.items()}
    with located("cluster"):
        given = mapping(keys, parsers)
        parsed: dict[str, Any] = {key: read(given, key, parsers[key]) for key in given}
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
