"""How far the results in a folder have come."""

from simstudy.report.words import counted
from simstudy.results.stamp import saved_headline
from simstudy.store.layout import PAGE, SET_ASIDE
from simstudy.store.reader import Store


def replications_done(store: Store) -> list[int]:
    """For each cell: those of its model or test that has the fewest."""
    return [min(counts.values()) for counts in store.done()]


def describe(store: Store) -> str:
    record, counts = store.record, store.manifest.counts
    done = replications_done(store)
    finished = sum(have == wanted for have, wanted in zip(done, counts, strict=True))
    is_complete = finished == len(counts)
    at_most = "at most " if record["precision"] and not is_complete else ""
    lines = [
        f"{record['name']}: {'complete' if is_complete else 'partial'}",
        f"  replications  {sum(done):,} of {at_most}{sum(counts):,} "
        f"({100 * sum(done) // sum(counts)}%)",
        f"  cells         {finished:,} of {len(counts):,} finished",
    ]
    if aside := len(store.catalog.listed(SET_ASIDE)):
        lines.append(f"  set aside     {counted(aside, 'file')} in {store.folder / SET_ASIDE}")
    lines += [f"  damaged       {path}" for path in store.catalog.damaged]
    if not saved_headline(store):
        lines.append("  report        not up to date; `simstudy report` writes it")
    else:
        lines.append(f"  report        {store.folder / PAGE}")
    if not is_complete:
        lines.append("If no run is going, the same `simstudy run` command resumes it.")
    return "\n".join(lines)
