"""The design as a methods section: aims, data generation, estimands, methods and measures.

The headings are those of Morris, White and Crowther (2019).
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.report.series import Layout
from simstudy.report.words import counted, level_text, listed

LISTED_LEVELS = 12
DATA_PHRASES = {
    "units": "The units were {}",
    "crossed": "Crossed with the units above them were {}",
    "variables": "The variables were {}",
    "formula": "The outcome followed {}",
    "family": "Its family was {}",
    "scale": "The log residual variance followed {}",
    "between": "The log variance of the random intercept followed {}",
    "scale_between": "The log variance of the scale intercept followed {}",
    "residual": "The residuals had {}",
    "errors": "The errors had the shape of {}",
    "effects": "The random effects had the shapes {}",
    "missing": "A row was missing where {}",
    "dropout": "A unit dropped out once {}",
}


def methods(layout: Layout) -> dict[str, str]:
    study = layout.study
    data = study["condition"].get("data") or {}
    data = data if isinstance(data, Mapping) else {"generator": data}
    return {
        "Aims": (study["description"] or "No aim was stated in the condition's description").rstrip(
            ". \n"
        )
        + ".",
        "Data generation": f"{_factors(layout)} {_data(data)}".strip(),
        "Estimands": _estimands(layout, data),
        "Methods": _models(study["condition"]),
        "Performance measures": _measures(layout),
    }


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key} = {_text(inner)}" for key, inner in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return re.sub(r"\$\{factors\.(\w+)\}", r"\1", level_text(value))


def _levels(labels: list[str]) -> str:
    if len(labels) > LISTED_LEVELS:
        return f"{len(labels)} levels from {labels[0]} to {labels[-1]}"
    return ", ".join(labels)


def _factors(layout: Layout) -> str:
    varied = [f"{layout.factors[f]} ({_levels(layout.labels[f])})" for f in layout.varied]
    fixed = [
        f"{name} = {labels[0]}"
        for name, labels in zip(layout.factors, layout.labels, strict=True)
        if len(labels) == 1
    ]
    cells = counted(len(layout.summary.levels), "cell")
    text = f"We varied {listed(varied)}, in {cells}" if varied else f"The study had {cells}"
    return f"{text}, with {listed(fixed)}." if fixed else f"{text}."


def _data(data: Mapping[str, Any]) -> str:
    return " ".join(
        DATA_PHRASES.get(key, f"The setting {key} was {{}}").replace("{}", _text(value), 1) + "."
        for key, value in data.items()
        if key != "truth" and value not in (None, {}, [])
    )


def _estimands(layout: Layout, data: Mapping[str, Any]) -> str:
    text = f"We followed {listed(layout.terms or ['no terms'])}."
    return f"{text} The true values were {_text(data['truth'])}." if data.get("truth") else text


def _models(condition: Mapping[str, Any]) -> str:
    models, tests = (
        [f"{name} ({_text(keys)})" for name, keys in (condition.get(group) or {}).items() if keys]
        for group in ("models", "tests")
    )
    text = f"To each data set we fitted {listed(models or ['the generating model'])}."
    return f"{text} Beyond each coefficient, we tested {listed(tests)}." if tests else text


def _measures(layout: Layout) -> str:
    study, counts = layout.study, layout.summary.rows["replications"]
    ends = (
        dict.fromkeys(f"{count:,}" for count in np.sort(counts)[[0, -1]]) if len(counts) else ["0"]
    )
    alpha = study["alpha"]
    return (
        f"From {' to '.join(ends)} replications of each cell (seed {study['seed']}) we estimated "
        f"bias, empirical and model-based standard errors, the coverage of {100 * (1 - alpha):g}% "
        f"intervals and the rejection rate at alpha = {alpha:g}, each with its Monte Carlo "
        "standard error. Fits on a boundary were kept. Fits that failed or did not converge were "
        "counted and left out, and were not drawn again. The software was simstudy "
        f"{study['versions']['simstudy']}."
    )
