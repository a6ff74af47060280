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
from simstudy.model.keys import mapping, read, true_or_false, whole_number
from simstudy.model.naming import find_name, match_name
from simstudy.study.cells import build_cells
from simstudy.study.condition import files
from simstudy.study.condition.compose import compose_config
from simstudy.study.condition.factors import as_text, combinations, parse_factors
from simstudy.study.condition.overrides import Override, Overrides, apply_override, parse_overrides
from simstudy.study.condition.references import References
from simstudy.study.condition.values import plain, unquoted
from simstudy.study.spec import Study
from simstudy.study.summary_keys import parse_differences, parse_focus, parse_together

Condition = str | PathLike[str] | Mapping[str, Any]

MAX_REPLICATIONS = 2**31 - 1
_COLLECTIONS = ("factors", "data", "models", "tests", "together", "differences")


def load_study(condition: Condition | None, overrides: Overrides = ()) -> Study:
    """`condition` is a name, a path or a mapping. Without one, `overrides` must name it."""
    config, path, own_factors = load_config(condition, overrides)
    with located(file=path):
        study = build_study(config)
        if _spare_truths(study):
            _drop_spare_truths(study, config, own_factors)
        return study


def _spare_truths(study: Study) -> list[str]:
    """Factors can change the generating model, so a truth needs a place in only one cell."""
    written = {id(cell.written): cell.written["data"] for cell in study.cells}
    stated = {key: None for data in written.values() for key in mapping(data.get("truth") or {})}
    names = _true_names(study)
    return [key for key in stated if not find_name(key, names)]


def _true_names(study: Study) -> list[str]:
    return list(dict.fromkeys(name for cell in study.cells for name in cell.data.truth))


def _drop_spare_truths(study: Study, config: dict[str, Any], own_factors: dict[str, Any]) -> None:
    """Each must belong to one of the condition's own levels, which an override has left out."""
    names, factors = _true_names(study), study.condition["factors"] | own_factors
    if factors != study.condition["factors"]:
        with suppress(InputError):
            names += _true_names(build_study(config | {"factors": factors}))
    with located("data", "truth"):
        for key in _spare_truths(study):
            match_name(key, dict.fromkeys(names))
            study.condition["data"]["truth"].pop(key, None)


def load_config(
    condition: Condition | None, overrides: Overrides
) -> tuple[dict, Path | None, dict]:
    """The composed keys, not yet checked, the condition's file, and the factors as it has them."""
    changes, chosen = _choose_groups(parse_overrides(overrides))
    condition = chosen.get("condition", condition)
    if condition is None:
        raise InputError("name a condition, as in condition=scale_power; `simstudy list` has more")
    source = plain(condition)
    if not isinstance(source, dict):
        source = files.find("condition", str(source))
    path = source if isinstance(source, Path) else None
    config = compose_config(source, files.find("cluster", str(chosen.get("cluster", "local"))))
    own_factors = dict(config["factors"]) if isinstance(config["factors"], dict) else {}
    with located(file=path):
        for change in changes:
            apply_override(config, change)
    config["name"] = config["name"] or (path.stem if path else "study")
    return config, path, own_factors


def build_study(config: Mapping[str, Any]) -> Study:
    condition = _resolved({key: config[key] for key in config if key != "cluster"})
    name = _required(condition, "name", _name)
    seed = _required(condition, "seed", whole_between(0, 2**63 - 1))
    alpha = _required(condition, "alpha", fraction_below(1))
    replications = _required(condition, "replications", whole_between(1, MAX_REPLICATIONS))
    precision = read(mapping(condition), "precision", fraction_below(0.5))
    limits = _required(condition, "limits", true_or_false)
    output = read(mapping(condition), "output", _text) or Path("results", name)
    description = read(mapping(condition), "description", _text) or ""
    factors = _required(condition, "factors", parse_factors)
    condition["factors"] = {factor: list(levels) for factor, levels in factors.items()}
    cells = build_cells(condition, combinations(factors), seed, alpha)
    _note_unused(condition)
    return Study(
        name=name,
        description=description.strip(),
        replications=replications,
        seed=seed,
        alpha=alpha,
        output=Path(output).expanduser(),
        cluster=config.get("cluster") or {},
        factors=factors,
        cells=cells,
        condition=condition | {"output": None},
        precision=precision,
        limits=limits,
        focus=read(mapping(condition), "focus", lambda value: parse_focus(value, cells)),
        together=_required(condition, "together", lambda keys: parse_together(keys, cells)),
        differences=_required(condition, "differences", lambda k: parse_differences(k, cells[0])),
    )


def _choose_groups(overrides: list[Override]) -> tuple[list[Override], dict[str, Any]]:
    """Set apart the overrides that choose a file."""
    changes, chosen = [], {}
    for override in overrides:
        key, value, _ = override
        if key == "cluster" and isinstance(value, dict):
            changes.append(override._replace(value={k: value[k] for k in value if k != "name"}))
            value = value.get("name")
        if key not in ("condition", "cluster"):
            changes.append(override)
        elif value is not None:
            chosen[key] = value
    return changes, chosen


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


def _note_unused(condition: Mapping[str, Any]) -> None:
    """A misspelt factor in a file that builds on another is otherwise a valid new one."""
    text = json.dumps(
        [condition["data"], condition["models"], condition["tests"]], ensure_ascii=False
    )
    words = set(re.findall(r"\w+", text))
    for name in condition["factors"]:
        if name not in words and not words & {"generator", "fitter"}:
            warnings.warn(
                f"nothing uses the factor '{name}', so it changes no result", stacklevel=4
            )


def _required(condition: Mapping[str, Any], key: str, parse: Callable[[Any], Any]) -> Any:
    with located(key):
        return parse(condition[key])


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"expected text, not {value!r}. Put it in quotes")
    return as_text(value)


def _name(value: Any) -> str:
    if re.search(r"[/\\\0]|^\.*$", name := _text(value)):
        raise InputError(f"'{name}' cannot name a folder; `output` takes a path")
    return name


def whole_between(least: int, most: int) -> Callable[[Any], int]:
    return lambda value: whole_number(least, most)(unquoted(value))


def fraction_below(most: float) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        value = unquoted(value)
        if not isinstance(value, float) or not 0 < value < most:
            raise InputError(f"expected a number between 0 and {most}, such as 0.01, not {value!r}")
        return value

    return parse
