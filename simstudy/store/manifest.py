"""`study.json`: the resolved study, and so which rows belong in its folder."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from simstudy.errors import InputError, located
from simstudy.store.atomic import write_atomically
from simstudy.store.layout import MANIFEST
from simstudy.version import __version__

FORMAT = 1
LIBRARIES = ("numpy", "scipy", "numba", "pyarrow", "dask")


class Slot(NamedTuple):
    """One model or test in one cell: what decides its numbers, and how its rows are labelled."""

    key: str
    model: str
    # As JSON, which tells 1 from 1.0 and from true, as the columns' types do.
    factors: str
    alpha: float


@dataclass(frozen=True)
class Manifest:
    """`record` is the study's own, with `format`, `versions` and each cell's `replications`."""

    record: Mapping[str, Any]

    @classmethod
    def of(cls, record: Mapping[str, Any], counts: Sequence[int]) -> "Manifest":
        return cls({"format": FORMAT, "versions": _versions(), **record}).with_counts(counts)

    @classmethod
    def read(cls, folder: Path, name: str = MANIFEST) -> "Manifest":
        with located(file=folder):
            try:
                record = json.loads((folder / name).read_bytes())
                written_as = record["format"]
            except (FileNotFoundError, NotADirectoryError):
                raise InputError(f"not a results folder: it has no {name}") from None
            except OSError as error:
                raise InputError(f"cannot read {name}: {error.strerror}") from None
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{name} is damaged or is not simstudy's. Remove it and run the "
                    "condition again: the estimates are kept."
                ) from None
            if written_as != FORMAT:
                raise InputError(
                    f"these results have format {written_as}, and simstudy {__version__} "
                    f"reads format {FORMAT}. Use the version that wrote them."
                )
        return cls(record)

    def write(self, folder: Path) -> None:
        if not self.is_in(folder):
            write_atomically(folder / MANIFEST, self.text)

    def is_in(self, folder: Path) -> bool:
        try:
            return (folder / MANIFEST).read_bytes() == self.text
        except OSError:
            return False

    def with_counts(self, counts: Sequence[int]) -> "Manifest":
        pairs = zip(self.record["cells"], counts, strict=True)
        return Manifest({**self.record, "cells": [{**c, "replications": n} for c, n in pairs]})

    @cached_property
    def text(self) -> bytes:
        return json.dumps(self.record, ensure_ascii=False).encode()

    @cached_property
    def counts(self) -> list[int]:
        """The replications that each cell should have."""
        return [cell["replications"] for cell in self.record["cells"]]

    @cached_property
    def slots(self) -> list[dict[str, Slot]]:
        """For each cell, by the name of the model or test."""
        alpha, slots = self.record["alpha"], []
        for cell in self.record["cells"]:
            factors, outcomes = json.dumps(cell["factors"]), cell["outcomes"].items()
            slots.append({name: Slot(o["key"], o["model"], factors, alpha) for name, o in outcomes})
        return slots

    @cached_property
    def places(self) -> dict[Slot, tuple[int, str]]:
        """The cell and the name of each slot."""
        return {slot: (at, name) for at, own in enumerate(self.slots) for name, slot in own.items()}


def keys_of(cell: Mapping[str, Any]) -> dict[str, str]:
    """A recorded cell's key for each model and test."""
    return {name: outcome["key"] for name, outcome in cell["outcomes"].items()}


@cache
def _versions() -> dict[str, str]:
    from importlib.metadata import version

    own = {"simstudy": __version__, "python": platform.python_version()}
    return own | {library: version(library) for library in LIBRARIES}
