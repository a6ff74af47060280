"""A whole run, from a checked study to its report."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.report.words import counted
from simstudy.run import precision
from simstudy.run.engine import Engine
from simstudy.run.finish import find_limits, finish
from simstudy.run.progress import Progress
from simstudy.run.settings import Cluster, parse_cluster
from simstudy.run.stopping import stoppable
from simstudy.run.work import deal, everything
from simstudy.store.reader import Store
from simstudy.study.load import load_study
from simstudy.study.spec import Study
from simstudy.summarize import large_draws

if TYPE_CHECKING:
    from simstudy.run.results import Results


def run(
    condition: str | Path | Mapping[str, Any],
    *,
    client: Any = None,
    quiet: bool = False,
    **settings: Any,
) -> "Results | None":
    """Run a study, or the part of it that its output folder lacks.

    `condition` is a name, a path or a mapping. Change it with keywords, such as
    `replications=200`, `factors={"subjects": [50, 100]}` or `cluster={"workers": 2}`. `client`
    is a `distributed.Client` to run on. With `quiet`, nothing is printed. A `dry_run` of the
    cluster returns None.
    """
    from simstudy.run.results import Results

    study = load_study(condition, settings)
    store, closing = run_study(study, Progress(quiet=quiet), "make the same call again.", client)
    if not quiet:
        print(closing)
    return Results(store) if store else None


def run_study(
    study: Study, progress: Progress, how_to_resume: str, client: Any = None
) -> tuple[Store | None, str]:
    """Return the results, and the text to close with."""
    cluster = parse_cluster(study.cluster)
    if cluster.dry_run:
        return None, _scripts(cluster, study.output.absolute())
    shard, shards = cluster.shard or (1, 1)
    with stoppable(progress, how_to_resume), Engine(cluster, progress, client, shards) as engine:
        store = engine.open(study)
        progress.say(_opening(study))
        if cluster.array and (submitted := _submit(cluster, study, store)):
            return store, submitted
        whole = everything(store.manifest.counts)
        share = deal(whole, study.cells, shards, whole=study.precision is not None)[shard - 1]
        store = engine.complete(study, store, share)
        own_cells = replace(study, cells=study.cells[shard - 1 :: shards])
        find_limits(engine, study, store, large_draws.missing(store, own_cells))
        engine.workers.close()
        if shards > 1:
            return store, (
                f"Shard {shard} of {shards} is finished. When all are, `simstudy report` "
                "summarises their folder, or `simstudy merge` their separate folders."
            )
        if not engine.computed:
            progress.say("Nothing to do: every replication is already on disk.")
        if study.precision and precision.ceiling(study.precision) in store.manifest.counts:
            progress.say("Warning: some cells stopped short of the precision: few fits are usable.")
        if not store.manifest.is_in(store.folder):
            engine.claim(study, store)
        return store, finish(store)


def _opening(study: Study) -> str:
    cells = counted(len(study.cells), "cell")
    if study.precision:
        return f"{study.name}: {cells}, to a Monte Carlo error of {study.precision:g}"
    return f"{study.name}: {cells} x {study.replications:,} replications"


def _submit(cluster: Cluster, study: Study, store: Store) -> str | None:
    from simstudy.run import array

    planned = array.plan(cluster, study, store, large_draws.missing(store, study))
    return array.submit(cluster, planned) if planned.shards else None


def _scripts(cluster: Cluster, folder: Path) -> str:
    from simstudy.run import array, fleet

    files = (array if cluster.array else fleet).preview(cluster, folder)
    if len(files) == 1:
        return "".join(files.values()).rstrip()
    return "\n".join(f"# ==> {name} <==\n{text}" for name, text in files.items()).rstrip()
