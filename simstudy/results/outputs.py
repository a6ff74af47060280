"""A folder's summary, tables and page: writing them, and knowing whether they are up to date."""

import hashlib
import json
import sys

from simstudy.results import precision
from simstudy.store.atomic import write_atomically
from simstudy.store.layout import ESTIMATES, PAGE, STAMP, SUMMARY, TABLES
from simstudy.store.reader import Store
from simstudy.store.tidy import tidy
from simstudy.study.own.registry import measures
from simstudy.summarize import limits
from simstudy.version import __version__


def write_report(store: Store) -> Store:
    """Tidy what shards and killed runs left, write the outputs, and print their headline."""
    if store.record["precision"] and (counts := precision.final_counts(store)):
        store = store.with_counts(counts)
        store.manifest.write(store.folder)
    for message in tidy(store.catalog, store.manifest):
        print(message, file=sys.stderr)
    print(finish(store, again=True))
    return store


def finish(store: Store, *, again: bool = False) -> str:
    """Write the outputs unless they are up to date, and return the closing text."""
    # Users' own measures may have been edited since.
    headline = (None if again or measures() else saved_headline(store)) or _write(store)
    return f"{headline}\n\nTables: {store.folder / TABLES}\nReport: {store.folder / PAGE}"


def saved_headline(store: Store) -> str | None:
    """None unless the outputs on disk were made from just these results."""
    try:
        return _stamp(store).get(_fingerprint(store, _sources(store)))
    except OSError:
        return None


def _write(store: Store) -> str:
    """Meanwhile, other processes may add results that the outputs lack, or write their own."""
    from simstudy.report.write import write_outputs

    sources, earlier = _sources(store), _stamp(store)
    headline = write_outputs(store)
    if _stamp(store) == earlier:
        stamp = {_fingerprint(store, sources): headline}
        write_atomically(store.folder / STAMP, json.dumps(stamp).encode())
    return headline


def _stamp(store: Store) -> dict[str, str]:
    try:
        return json.loads((store.folder / STAMP).read_bytes())
    except (OSError, ValueError):
        return {}


def _sources(store: Store) -> list[object]:
    return [
        __version__,
        sorted(name for name, file in store.catalog.files.items() if file.place == ESTIMATES),
        store.done(),
        sorted(path.name for path in (store.folder / limits.FOLDER).glob("[!.]*")),
    ]


def _fingerprint(store: Store, sources: list[object]) -> str:
    folder = store.folder
    paths = [folder / SUMMARY, folder / PAGE, *sorted((folder / TABLES).glob("[!.]*"))]
    outputs = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    described = json.dumps([*sources, outputs]).encode()
    return hashlib.sha256(store.manifest.text + described).hexdigest()
