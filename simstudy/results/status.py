"""How far the results in a folder have come."""

from simstudy.report.words import counted
from simstudy.results.outputs import saved_headline
from simstudy.store.layout import PAGE, SET_ASIDE
from simstudy.store.reader import Store
from simstudy.version import NUMERICS


def replications_done(store: Store) -> list[int]:
    """For each cell: those of its model or test that has the fewest."""
    return [min(counts.values()) for counts in store.done()]


def describe(store: Store) -> str:
    """The text of `simstudy status`."""
    record, counts, done = store.record, store.manifest.counts, replications_done(store)
    finished = sum(have == wanted for have, wanted in zip(done, counts, strict=True))
    at_most = "at most " if record["precision"] and done != counts else ""
    lines = [
        f"{record['name']}: {'complete' if done == counts else 'partial'}",
        f"  replications  {sum(done):,} of {at_most}{sum(counts):,} "
        f"({100 * sum(done) // sum(counts)}%)",
        f"  cells         {finished:,} of {len(counts):,} finished",
    ]
    if aside := len(store.catalog.listed(SET_ASIDE)):
        lines.append(f"  set aside     {counted(aside, 'file')} in {store.folder / SET_ASIDE}")
    lines += [f"  damaged       {path}" for path in store.catalog.damaged]
    stale = "not up to date; `simstudy report` writes it"
    lines.append(f"  report        {store.folder / PAGE if saved_headline(store) else stale}")
    if record["numerics"] != NUMERICS:
        lines.append(
            f"These results have numerics {record['numerics']}, and this simstudy has {NUMERICS}: "
            "`simstudy run` would set them aside and compute every replication anew."
        )
    elif done != counts:
        lines.append("If no run is going, the same `simstudy run` command resumes it.")
    return "\n".join(lines)
