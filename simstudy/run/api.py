"""A whole run, from a checked study to its report."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from simstudy.report.words import counted
from simstudy.results import precision
from simstudy.results.load import Results
from simstudy.results.outputs import finish
from simstudy.run.cluster import Cluster, parse_cluster
from simstudy.run.engine import Engine
from simstudy.run.progress import Progress
from simstudy.run.stopping import stoppable
from simstudy.run.tasks.work import deal, everything
from simstudy.store.layout import JOBS
from simstudy.store.reader import Store
from simstudy.study.load import load_study
from simstudy.study.spec import Study
from simstudy.summarize import large_draws


def run(
    condition: str | Path | Mapping[str, Any],
    *,
    client: Any = None,
    quiet: bool = False,
    **settings: Any,
) -> Results | None:
    """Run a study, or the part of it that its output folder lacks.

    `condition` is a name, a path or a mapping. Change it with keywords, such as
    `replications=200`, `factors={"subjects": [50, 100]}` or `cluster={"workers": 2}`. `client`
    is a `distributed.Client` to run on. With `quiet`, nothing is printed. A `dry_run` of the
    cluster returns None.
    """
    study = load_study(condition, settings)
    store, closing = run_study(study, quiet, "make the same call again.", client)
    if not quiet:
        print(closing)
    return Results(store) if store else None


def run_study(
    study: Study, quiet: bool, how_to_resume: str, client: Any = None
) -> tuple[Store | None, str]:
    """Return the results, and the text to close with."""
    cluster, progress = parse_cluster(study.cluster), Progress(quiet=quiet)
    if cluster.dry_run:
        return None, _job_scripts(cluster, study.output.absolute())
    shard, shards = cluster.shard or (1, 1)
    with stoppable(progress, how_to_resume):
        with Engine(cluster, progress, client) as engine:
            output = engine.open(study)
            progress.say(_opening(study))
            if cluster.array:
                from simstudy.run import job_array

                if submitted := job_array.submit(cluster, study, output.store):
                    return output.store, submitted
            share = deal(everything(output.store.manifest.counts), study, shards)[shard - 1]
            own_cells = replace(study, cells=study.cells[shard - 1 :: shards])
            engine.complete(output, share, large_draws.missing(output.store, own_cells))
        store = output.store
        if shards > 1:
            return store, (
                f"Shard {shard} of {shards} is finished. When all are, `simstudy report` "
                "summarises their folder, or `simstudy merge` their separate folders."
            )
        if not engine.computed:
            progress.say("Nothing to do: every replication is already on disk.")
        if study.precision and precision.ceiling(study.precision) in store.manifest.counts:
            progress.say("Warning: some cells stopped short of the precision: few fits are usable.")
        if output.is_taken():
            output.claim()
        return store, finish(store)


def _opening(study: Study) -> str:
    cells = counted(len(study.cells), "cell")
    if study.precision:
        return f"{study.name}: {cells}, to a Monte Carlo error of {study.precision:g}"
    return f"{study.name}: {cells} x {counted(study.replications, 'replication')}"


def _job_scripts(cluster: Cluster, results: Path) -> str:
    from simstudy.run.job_array import array_files
    from simstudy.run.workers.batch_system import BatchSystem
    from simstudy.run.workers.queued import worker_files

    batch, folder = BatchSystem(cluster), results / JOBS / "DATE"
    if cluster.array:
        files = array_files(batch, folder)
    else:
        files = worker_files(batch, folder, "tls://DRIVER:PORT")
    if len(files) == 1:
        return "".join(files.values()).rstrip()
    return "\n".join(f"# ==> {name} <==\n{text}" for name, text in files.items()).rstrip()
