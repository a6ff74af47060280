"""The one place that makes and orders parameter names.

Every fit has its columns in this order:

1. location: `Intercept`, `x`, `arm[drug]:time`. An ordinal model has no intercept. A multinomial
   one has all the columns for its second category, `yes.Intercept`, `yes.x`, then for the next.
2. `threshold[1]`, `threshold[2]`, ...
3. `scale.Intercept`, `scale.x`, or else the residual's variance, `var(residual)`, or its variances
   by occasion, `var(residual[8])`. Then `rho(residual)`, a `rho(residual[1])` for each lag of
   `toep`, `lambda(residual)` of `hf`, or each `cor(residual[8],residual[10])` of `un`.
4. `between.x`, then `scale_between.x`.
5. Each term of `design.random`: its variances `var(time|id)`, then its correlations, in the order
   12, 13, ..., 23, ... A multinomial term has its effects for one category, then for the next.
   A structured term has `var(trial|id)` and `rho(trial|id)`; `hf` has each `var(trial[1]|id)` and
   `lambda(trial|id)`.
6. Each term of `design.scale_random` likewise: `var(scale.Intercept|id)`.
7. If `correlated`: for each location effect, its correlation with each scale effect of its group.
8. `theta`.

A model fitted by `two_step` has only the first of these.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from simstudy.errors import InputError
from simstudy.model.design import Design, Matrix, RandomTerm
from simstudy.model.families import FAMILIES
from simstudy.model.formula import squeeze
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import normalise
from simstudy.model.structures import RESIDUAL, STRUCTURES


def list_parameters(spec: ModelSpec, design: Design) -> tuple[Parameter, ...]:
    prefixes = category_prefixes(spec, design)
    found = [
        p for prefix in prefixes for p in _coefficients(design.location, Kind.LOCATION, prefix)
    ]
    if spec.method == "two_step":
        return tuple(found)
    if FAMILIES[spec.family].has_thresholds:
        cuts = range(1, len(design.categories))
        found += [Parameter(f"threshold[{cut}]", Kind.THRESHOLD) for cut in cuts]
    if spec.family == "gaussian":
        found += _coefficients(design.scale, Kind.SCALE, "scale.")
        found += residual_parameters(spec, design)[design.scale is not None :]
    found += _coefficients(design.between, Kind.BETWEEN, "between.")
    found += _coefficients(design.scale_between, Kind.SCALE_BETWEEN, "scale_between.")
    for term in design.random:
        found += term_parameters(term, prefixes)
    for term in design.scale_random:
        found += term_parameters(term, ["scale."])
    if spec.correlated:
        found += _cross_correlations(design)
    found += [Parameter(name, Kind.POSITIVE) for name in FAMILIES[spec.family].parameters]
    _refuse_repeats(tuple(parameter.name for parameter in found))
    return tuple(found)


def category_prefixes(spec: ModelSpec, design: Design) -> list[str]:
    """What stands before the names of each linear predictor of the location."""
    if not FAMILIES[spec.family].by_category:
        return [""]
    return [f"{squeeze(category)}." for category in design.categories[1:]]


def residual_parameters(spec: ModelSpec, design: Design) -> list[Parameter]:
    """The parameters of the residual's structure; a `scale` takes the place of the first."""
    labels = design.occasions.labels if design.occasions else ()
    structure = STRUCTURES[spec.residual_structure]
    return structure.parameters(RESIDUAL, RESIDUAL, [f"residual[{squeeze(t)}]" for t in labels])


def effect_names(term: RandomTerm, prefixes: Iterable[str] = ("",)) -> list[str]:
    return [prefix + name for prefix in prefixes for name in term.effects.names]


def term_parameters(term: RandomTerm, prefixes: Iterable[str] = ("",)) -> list[Parameter]:
    whole = "+".join(term.effects.terms)
    return STRUCTURES[term.structure].parameters(
        term.group.name, whole, effect_names(term, prefixes)
    )


def _coefficients(matrix: Matrix | None, kind: Kind, prefix: str) -> list[Parameter]:
    return [Parameter(prefix + name, kind) for name in (matrix.names if matrix else ())]


def _cross_correlations(design: Design) -> list[Parameter]:
    return [
        Parameter(f"cor({a},{b}|{term.group.name})", Kind.CORRELATION, term.group.name, (a, b))
        for term in design.random
        for a in effect_names(term)
        for scale_term in design.scale_random
        if scale_term.group.name == term.group.name
        for b in effect_names(scale_term, ["scale."])
    ]


@lru_cache(maxsize=256)
def _refuse_repeats(names: tuple[str, ...]) -> None:
    counts = Counter(map(normalise, names))
    for name in names:
        if counts[normalise(name)] > 1:
            mend = "rename a variable or a level"
            if name.startswith("var("):
                mend = "write a further random term without its intercept, as (0 + x | id)"
            raise InputError(f"the model has the parameter '{name}' twice: {mend}")
