"""A condition and its overrides become a study, all of it checked."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from simstudy.errors import InputError, located
from simstudy.model.keys import mapping, read, true_or_false
from simstudy.model.spelling import find_name, match_name
from simstudy.study.condition import files
from simstudy.study.condition.compose import compose_config
from simstudy.study.condition.factors import combinations, parse_factors
from simstudy.study.condition.overrides import Overrides, apply_override, parse_overrides
from simstudy.study.condition.references import (
    References,
    fill,
    filled_factors,
    mentioned,
)
from simstudy.study.condition.scalars import as_text, fraction_below, whole_between
from simstudy.study.condition.yaml_text import plain
from simstudy.study.spec import MAX_REPLICATIONS, Study
from simstudy.study.summary_keys import parse_summary_keys

Condition = str | PathLike[str] | Mapping[str, Any]

_COLLECTIONS = ("factors", "data", "models", "tests", "together", "differences")


def load_study(condition: Condition | None, overrides: Overrides = ()) -> Study:
    """`condition` is a name, a path or a mapping. Without one, `overrides` must name it."""
    changes, chosen = parse_overrides(overrides)
    source = plain(chosen.get("condition", condition))
    if source is None:
        raise InputError("name a condition, as in condition=scale_power; `simstudy list` has more")
    path = None if isinstance(source, dict) else files.find("condition", str(source))
    cluster = files.find("cluster", str(chosen.get("cluster", "local")))
    config = compose_config(path or source, cluster)
    own_factors = dict(config["factors"]) if isinstance(config["factors"], dict) else {}
    with located(file=path):
        for change in changes:
            apply_override(config, change)
        config["name"] = config["name"] or (path.stem if path else "study")
        study = _build_study(config)
        _drop_spare_truths(study, config, own_factors)
    _note_unused(study)
    return study


def _build_study(config: Mapping[str, Any]) -> Study:
    condition = _resolved({key: config[key] for key in config if key != "cluster"})
    parsers: dict[str, Callable[[Any], Any]] = {
        "name": _name,
        "seed": whole_between(0, 2**63 - 1),
        "alpha": fraction_below(1),
        "replications": whole_between(1, MAX_REPLICATIONS),
        "precision": lambda value: value if value is None else fraction_below(0.5)(value),
        "limits": true_or_false,
        "description": lambda value: _text(value).strip(),
        "output": lambda value: Path(_text(value) or f"results/{condition['name']}").expanduser(),
        "factors": parse_factors,
    }
    settings: dict[str, Any] = {key: read(condition, key, parse) for key, parse in parsers.items()}
    factors = settings["factors"]
    condition |= {"factors": {name: list(factors[name]) for name in factors}, "output": None}

    # This loads numba, which a fault in the keys above need not wait for.
    from simstudy.study.cells import build_cells

    cells = build_cells(condition, combinations(factors), settings["seed"], settings["alpha"])
    settings |= parse_summary_keys(condition, cells)
    return Study(cluster=config.get("cluster") or {}, cells=cells, condition=condition, **settings)


def _resolved(condition: dict[str, Any]) -> dict[str, Any]:
    """Without the entries set to null, and with references to other keys written out."""
    for key in _COLLECTIONS:
        with located(key):
            condition[key] = mapping({} if condition[key] is None else condition[key])
    references = References(condition)
    for key in [key for key in condition if key != "description"]:
        with located(key):
            condition[key] = references.expand(condition[key])
            if key not in ("data", "models", "tests") and "${" in json.dumps(condition[key]):
                raise InputError("only data, models and tests can depend on a factor")
    return condition


def _drop_spare_truths(study: Study, config: dict[str, Any], own_factors: dict[str, Any]) -> None:
    """Refuse a truth that no cell's generating model has, unless an override left that cell out.

    `own_factors` are the levels in the condition itself.
    """
    truth = study.condition["data"].get("truth") or {}
    settings = combinations({name: study.factors[name] for name in filled_factors(truth)})
    stated = {key: None for levels in settings for key in mapping(fill(truth, levels))}
    names = _true_names(study)
    spare = [key for key in stated if not find_name(key, names)]
    factors = study.condition["factors"] | own_factors
    if spare and factors != study.condition["factors"]:
        with suppress(InputError):
            names |= _true_names(_build_study(config | {"factors": factors}))
    with located("data", "truth"):
        for key in spare:
            match_name(key, names)
            truth.pop(key, None)


def _true_names(study: Study) -> dict[str, None]:
    return {name: None for cell in study.cells for name in cell.data.truth}


def _note_unused(study: Study) -> None:
    """A misspelt factor in a file that builds on another is otherwise a valid new one."""
    keys = [study.condition[key] for key in ("data", "models", "tests")]
    unused = study.factors.keys() - mentioned(study.factors, keys)
    if unused:
        unused -= {name for cell in study.cells for name in cell.own_arguments}
    for name in sorted(unused):
        warnings.warn(f"nothing uses the factor '{name}', so it changes no result", stacklevel=3)


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"expected text, not {value!r}. Put it in quotes")
    return "" if value is None else as_text(value)


def _name(value: Any) -> str:
    if re.search(r"[/\\\0]|^\.*$", name := _text(value)):
        raise InputError(f"'{name}' cannot name a folder; `output` takes a path")
    return name
