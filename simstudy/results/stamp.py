"""Knowing whether a folder's summary, tables and page were made from just its present results."""

import hashlib
import json

from simstudy.store.atomic import write_atomically
from simstudy.store.layout import ESTIMATES, PAGE, STAMP, SUMMARY, TABLES
from simstudy.store.reader import Store
from simstudy.summarize import limits
from simstudy.version import __version__


def save_headline(store: Store, headline: str) -> None:
    """Call this when the outputs have been written."""
    write_atomically(store.folder / STAMP, json.dumps({_fingerprint(store): headline}).encode())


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
