"""The stored limits: what each estimate tends to as the top-level units grow in number."""

import json
import math
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from simstudy.store.atomic import write_atomically
from simstudy.store.reader import Store

FOLDER = "limits"
# Raise this when a change to the large draws alters their numbers.
VERSION = 1
# The rows that a study of up to so many cells affords each, however few its replications.
FREE_ROWS = {8: 100_000, 128: 10_000}


class Effort(NamedTuple):
    """What decides how large a study's large draws are."""

    # Rounded to a power of two, so that a small top-up keeps its limits.
    replications: int
    free_rows: int

    @classmethod
    def of(cls, study: Mapping[str, Any]) -> "Effort":
        tiers = (rows for most, rows in FREE_ROWS.items() if len(study["cells"]) <= most)
        return cls(2 ** round(math.log2(study["replications"])), next(tiers, 0))

    def key(self, content_key: str) -> str:
        return f"{content_key}-{VERSION}-{self.replications}-{self.free_rows}"


class Limit(NamedTuple):
    """One model's estimates from large draws that amount to `sets` of the cell's data sets."""

    sets: int
    # By term: the estimate and its model-based standard error.
    terms: dict[str, tuple[float, float]]


def load(store: Store) -> dict[str, Limit]:
    """All the limits in the folder, by key."""
    limits: dict[str, Limit] = {}
    for path in sorted((store.folder / FOLDER).glob("[!.]*.json")):
        # What a damaged file held is missing, and so is computed again.
        with suppress(OSError, ValueError):
            limits |= {key: Limit(*limit) for key, limit in json.loads(path.read_bytes()).items()}
    return limits


def save(store: Store, results: Iterable[dict[str, Limit]]) -> None:
    limits = {key: limit for result in results for key, limit in result.items()}
    if limits:
        path = store.folder / FOLDER / f"{uuid.uuid4().hex}.json"
        write_atomically(path, json.dumps(limits).encode())
