"""What follows the replications: the limits, the summary and the report."""

import hashlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from simstudy.report.write import PAGE, SUMMARY, TABLES, write_outputs
from simstudy.run import precision
from simstudy.run.pool import Job
from simstudy.store.atomic import write_atomically
from simstudy.store.catalog import ESTIMATES
from simstudy.store.reader import Store
from simstudy.store.tidy import tidy
from simstudy.study.own.registry import measures
from simstudy.summarize import limits
from simstudy.version import __version__

if TYPE_CHECKING:
    from simstudy.run.engine import Engine
    from simstudy.study.spec import Study

STAMP = ".summarised"
LIMITS_IN_A_FILE = 50


def find_limits(engine: "Engine", study: "Study", store: Store, jobs: Sequence[Job]) -> None:
    found: list[dict[str, limits.Limit]] = []

    def receive(result: dict[str, limits.Limit]) -> None:
        found.append(result)
        if len(found) >= LIMITS_IN_A_FILE:
            limits.save(store, found)
            found.clear()

    try:
        if len(jobs) > 2:
            engine.progress.say("Finding what the estimates tend to in large samples.")
        if jobs:
            engine.run_jobs(study, jobs, receive)
    finally:
        limits.save(store, found)


def settle(store: Store) -> tuple[Store, list[str]]:
    """Tidy what shards and killed runs left, from the folder alone, and say what changed."""
    counts = precision.final_counts(store) if store.record.get("precision") else None
    if counts:
        store = Store(store.manifest.with_counts(counts), store.catalog)
        store.manifest.write(store.folder)
    return store, tidy(store.catalog, store.manifest).messages(store.folder)


def finish(store: Store, *, again: bool = False) -> str:
    """Write the outputs unless they are up to date, and return the closing text."""
    # Users' own measures may have been edited since.
    headline = None if again or measures() else saved_headline(store)
    if headline is None:
        headline = write_outputs(store).headline()
        write_atomically(store.folder / STAMP, json.dumps({_fingerprint(store): headline}).encode())
    return f"{headline}\n\nTables: {store.folder / TABLES}\nReport: {store.folder / PAGE}"


def saved_headline(store: Store) -> str | None:
    """None unless the outputs on disk were made from just these results."""
    try:
        return json.loads((store.folder / STAMP).read_bytes()).get(_fingerprint(store))
    except (OSError, ValueError):
        return None


def _fingerprint(store: Store) -> str:
    folder = store.folder
    outputs = [folder / SUMMARY, folder / PAGE, *sorted((folder / TABLES).glob("[!.]*"))]
    parts = [
        __version__,
        sorted(name for name, file in store.catalog.files.items() if file.place == ESTIMATES),
        store.done(),
        sorted(path.name for path in (folder / limits.FOLDER).glob("[!.]*")),
        [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in outputs],
    ]
    return hashlib.sha256(store.manifest.text + json.dumps(parts).encode()).hexdigest()
