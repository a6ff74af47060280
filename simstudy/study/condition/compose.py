"""Hydra merges the primary config, a condition and a cluster, each with its `defaults`.

Users' files reach Hydra through its config store, read by our own loader and with each value
sealed as bytes. So Hydra sees no `${...}` to resolve, and nothing of theirs can configure it.
"""

import json
import pickle
import re
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

from simstudy.errors import InputError, located
from simstudy.model.keys import mapping
from simstudy.model.spelling import normalise
from simstudy.study.condition import files
from simstudy.study.condition.yaml_text import read_file

Keys = dict[str, Any]

MAX_FILES = 32
_NO_CLUSTER = (
    "a condition cannot choose or change the cluster, whose settings run commands. "
    "Give cluster=NAME or cluster.KEY=VALUE with the command"
)
# Hydra's state is global to the process.
_LOCK = threading.Lock()


def compose_config(condition: Path | Keys, cluster: Path) -> Keys:
    """Every key of the primary config, with the values that the files give it."""
    needed = _Files()
    choices = (
        f"condition@_global_={needed.add('condition', condition, [])}",
        f"cluster={needed.add('cluster', cluster, [])}",
    )
    return _unsealed(_compose(choices, pickle.dumps(needed.sealed)))


@lru_cache(maxsize=16)
def _compose(choices: tuple[str, ...], sealed: bytes) -> Any:
    """Hydra outlasts a small study, so it is not asked twice about the same files."""
    # Only now, so that a fault in a file is reported without this wait.
    from hydra import compose, initialize_config_dir
    from hydra.conf import HydraConf
    from hydra.core.config_store import ConfigStore
    from hydra.core.global_hydra import GlobalHydra
    from omegaconf import OmegaConf

    with _LOCK, ExitStack() as undo:
        # The caller may be a Hydra application itself.
        store, hydra = ConfigStore.instance(), GlobalHydra.instance()
        undo.callback(setattr, hydra, "hydra", hydra.hydra)
        hydra.clear()
        initialize_config_dir(str(files.CONFIGS), version_base="1.3")
        undo.callback(setattr, store, "repo", store.repo)
        store.repo = {}
        # Hydra's launchers, logging and help would take most of its time.
        store.store("config", HydraConf(defaults=[]), "hydra")
        for name, (group, keys) in pickle.loads(sealed).items():
            store.store(name, keys, group)
        return OmegaConf.to_container(compose("config", list(choices)))


class _Files:
    """The files that one composition needs, under names of our own."""

    def __init__(self) -> None:
        # By name, the group and the keys.
        self.sealed: dict[str, tuple[str, Keys]] = {}
        self.spellings: dict[str, str] = {}
        self.valid = list(read_file(files.CONFIGS / "config.yaml"))

    def add(self, group: str, source: Path | Keys, users: list[Path]) -> str:
        """Read a file and those that it builds on. `users` are the files that led to it."""
        if len(self.sealed) >= MAX_FILES:
            raise InputError(f"`defaults` lead to more than the limit of {MAX_FILES} files")
        name = f"file{len(self.sealed)}"
        self.sealed[name] = group, {}
        path = source if isinstance(source, Path) else None
        keys = read_file(source) if isinstance(source, Path) else dict(source)
        with located(file=path):
            if group == "condition":
                self._prepare_condition(keys, path.parent if path else Path())
            with located("defaults"):
                bases = _bases(group, keys.pop("defaults", None) or [])
                chain = [*users, path] if path else users
                paths = [base != "_self_" and files.find(group, base, chain) for base in bases]
        defaults = [self.add(group, base, chain) if base else "_self_" for base in paths]
        self.sealed[name] = group, {"defaults": defaults, **_sealed(keys)}
        return name

    def _prepare_condition(self, keys: Keys, folder: Path) -> None:
        """Do what needs to know which file a key came from."""
        if "cluster" in keys:
            raise InputError(_NO_CLUSTER)
        mapping(keys, self.valid)
        match keys:
            case {"data": {"truth": dict(truth)}}:
                with located("data", "truth"):
                    keys["data"]["truth"] = self._respelt(truth)
        match keys:
            case {"data": {"resample": {"file": str(pilot)}}}:
                # It is sought beside the condition, then from the working folder.
                if found := [path for path in (folder / pilot, Path(pilot)) if path.is_file()]:
                    keys["data"]["resample"]["file"] = str(found[0].resolve())

    def _respelt(self, truth: Keys) -> Keys:
        """One spelling of each parameter in all files, so that a truth replaces its base's."""
        respelt: Keys = {}
        for name, value in truth.items():
            spelling = self.spellings.setdefault(normalise(name), name)
            if spelling in respelt:
                raise InputError(f"'{name}' and '{spelling}' are the same parameter. Keep one")
            respelt[spelling] = value
        return respelt


def _bases(group: str, defaults: Any) -> list[str]:
    """The names in a defaults list, in any of Hydra's spellings of a file of the same group."""
    names = []
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        name = entry
        if isinstance(entry, Mapping) and len(entry) == 1:
            ((key, option),) = entry.items()
            if group == "condition" and "cluster" in key:
                raise InputError(_NO_CLUSTER)
            name = option if re.fullmatch(rf"/?{group}s?(@\w*)?", key) else None
        if not isinstance(name, str):
            raise InputError(f"expected the name of a {group} to build on, not {entry!r}")
        names.append(re.sub(rf"^/{group}s?/|@(_here_|_global_)?$", "", name))
    if names.count("_self_") > 1:
        raise InputError("`_self_` is given twice. Keep one")
    return names if "_self_" in names else [*names, "_self_"]


def _sealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sealed(part) for key, part in value.items()}
    return json.dumps(value).encode()


def _unsealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unsealed(part) for key, part in value.items()}
    return json.loads(value) if isinstance(value, bytes) else value
