"""Writing a folder's summary, tables and page."""

import sys

from simstudy.results import precision
from simstudy.results.stamp import save_headline, saved_headline
from simstudy.store.layout import PAGE, TABLES
from simstudy.store.reader import Store
from simstudy.store.tidy import tidy
from simstudy.study.own.registry import measures


def report(store: Store) -> Store:
    """Tidy what shards and killed runs left, write the outputs, and print their headline."""
    if store.record["precision"] and (counts := precision.final_counts(store)):
        store = store.with_counts(counts)
        store.manifest.write(store.folder)
    for message in tidy(store.catalog, store.manifest).messages(store.folder):
        print(message, file=sys.stderr)
    print(finish(store, again=True))
    return store


def finish(store: Store, *, again: bool = False) -> str:
    """Write the outputs unless they are up to date, and return the closing text."""
    # Users' own measures may have been edited since.
    headline = None if again or measures() else saved_headline(store)
    if headline is None:
        from simstudy.report.write import write_outputs

        headline = write_outputs(store).headline()
        save_headline(store, headline)
    return f"{headline}\n\nTables: {store.folder / TABLES}\nReport: {store.folder / PAGE}"
