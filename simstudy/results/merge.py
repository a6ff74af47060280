"""Joining folders that were computed separately."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from simstudy.errors import InputError, located
from simstudy.store.atomic import write_atomically
from simstudy.store.catalog import Catalog
from simstudy.store.layout import INCOMING, MANIFEST
from simstudy.store.manifest import Manifest, keys_of
from simstudy.store.reader import Store, open_store
from simstudy.study.condition.scalars import as_settings
from simstudy.summarize import limits


def merge(sources: Sequence[Path], output: Path) -> Store:
    """Copy the sources' results into `output`, whose own count too. No source is changed."""
    own = [output] if (output / MANIFEST).exists() else []
    stores = [open_store(folder) for folder in [*own, *sources]]
    manifest = _united(stores)
    manifest.write(output)
    catalog = Catalog(output.absolute())
    for store in stores[len(own) :]:
        store.catalog.steadily(partial(_copy, store, catalog))
    catalog.refresh(verify=True)
    return Store(manifest, catalog)


def _copy(source: Store, target: Catalog) -> None:
    for name, file in list(source.catalog.files.items()):
        is_wanted = any(piece.slot in source.manifest.places for piece in file.pieces)
        if is_wanted and name not in target.files:
            write_atomically(target.folder / INCOMING / name, file.path.read_bytes())
    for path in (source.folder / limits.FOLDER).glob("[!.]*"):
        write_atomically(target.folder / limits.FOLDER / path.name, path.read_bytes())
    target.refresh()


def _united(stores: Sequence[Store]) -> Manifest:
    """One study with the cells of all, each at its largest count."""
    first, condition = stores[0], stores[0].record["condition"]
    for store in stores[1:]:
        with located(file=store.folder):
            _check_alike(store, first)
    factors = {
        name: _levels([level for store in stores for level in store.record["factors"][name]])
        for name in first.record["factors"]
    }
    orders = [{level: at for at, level in enumerate(levels)} for levels in factors.values()]
    cells: dict[tuple[int, ...], dict[str, Any]] = {}
    for store in stores:
        for cell in store.record["cells"]:
            at = tuple(order[cell["factors"][n]] for n, order in zip(factors, orders, strict=True))
            levels = {name: factors[name][code] for name, code in zip(factors, at, strict=True)}
            known = cells.setdefault(at, cell | {"factors": levels})
            if keys_of(known) != keys_of(cell):
                raise InputError(
                    f"{store.folder}: its data, models or tests differ from "
                    f"those of the folders before it, at {as_settings(levels)}"
                )
            known["replications"] = max(known["replications"], cell["replications"])
    shared = {"factors": factors, "replications": max(s.record["replications"] for s in stores)}
    united = {"cells": [cells[at] for at in sorted(cells)]}
    return Manifest({**first.record, **shared, **united, "condition": condition | shared})


def _check_alike(store: Store, first: Store) -> None:
    if store.record["numerics"] != first.record["numerics"]:
        raise InputError(
            f"these results and those of {first.folder} come from versions of simstudy whose "
            "numbers can differ. Run the older part again, and then merge"
        )
    theirs, ours = (_shared_keys(each.record) for each in (store, first))
    if differing := [key for key in ours if theirs[key] != ours[key]]:
        raise InputError(
            f"{differing[0]}: differs from that of {first.folder}. Only parts of one study can be "
            "merged: its shards, or runs of other levels or numbers of replications"
        )


def _shared_keys(record: Mapping[str, Any]) -> dict[str, Any]:
    keys = ("seed", "alpha", "precision", "data", "models", "tests")
    values = {key: record.get(key, record["condition"].get(key)) for key in keys}
    return values | {"factors": sorted(record["factors"])}


def _levels(levels: list[Any]) -> list[Any]:
    kinds = set(map(type, levels))
    if kinds == {int, float}:
        levels = [float(level) for level in levels]
    elif len(kinds) > 1:
        raise InputError(f"the folders give one factor levels of different kinds: {levels}")
    return list(dict.fromkeys(levels if kinds & {str, bool} else sorted(levels)))
