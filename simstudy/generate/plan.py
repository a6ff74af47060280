"""Which truth multiplies which column, and which random effects are drawn together.

Everything is put in the order of its name, so that the order of a formula changes no number.
"""

from dataclasses import dataclass
from typing import NamedTuple

from simstudy.model.coding import Part
from simstudy.model.design import Design, Matrix
from simstudy.model.naming import (
    category_prefixes,
    effect_names,
    residual_parameters,
    term_parameters,
)
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spec import ModelSpec

SCALE = "scale."


class Effect(NamedTuple):
    """One column of one linear predictor, which is known by the prefix of its names."""

    prefix: str
    parts: tuple[Part, ...]


class Term(NamedTuple):
    structure: str
    parameters: tuple[str, ...]
    # Its effects' places in the block.
    places: tuple[int, ...]


class Block(NamedTuple):
    """All the random effects of one grouping factor, which are drawn together."""

    group: tuple[str, ...]
    effects: tuple[Effect, ...]
    terms: tuple[Term, ...]
    # The correlations of location with scale effects: a name and two places.
    links: tuple[tuple[str, int, int], ...]


@dataclass(frozen=True)
class Plan:
    """What the design alone decides, and so cells that differ only in their truths share."""

    parameters: tuple[Parameter, ...]
    prefixes: tuple[str, ...]
    coefficients: tuple[tuple[Effect, str], ...]
    blocks: tuple[Block, ...]
    residual: tuple[str, ...]
    n_occasions: int
    # In a data set of the sample on which it was made.
    mean_rows: float


def make_plan(model: ModelSpec, design: Design, mean_rows: float) -> Plan:
    prefixes = category_prefixes(model, design)
    matrices: list[tuple[str, Matrix | None]] = [(prefix, design.location) for prefix in prefixes]
    matrices += [(f"{key}.", getattr(design, key)) for key in ("scale", "between", "scale_between")]
    coefficients = [pair for prefix, matrix in matrices for pair in _effects(prefix, matrix)]
    groups = {bar.name: bar.group for bar in (*model.formula.random, *model.scale_random)}
    blocks = [_plan_block(design, name, group, prefixes) for name, group in groups.items()]
    return Plan(
        design.parameters,
        tuple(prefixes),
        tuple(sorted(coefficients)),
        tuple(sorted(blocks)),
        tuple(parameter.name for parameter in residual_parameters(model, design)),
        len(design.occasions.labels) if design.occasions else 1,
        mean_rows,
    )


def _effects(prefix: str, matrix: Matrix | None) -> list[tuple[Effect, str]]:
    columns = zip(matrix.parts, matrix.names, strict=True) if matrix else ()
    return [(Effect(prefix, tuple(sorted(parts))), prefix + name) for parts, name in columns]


def _plan_block(design: Design, name: str, group: tuple[str, ...], prefixes: list[str]) -> Block:
    owned = [(term, prefixes) for term in design.random if term.group.name == name]
    owned += [(term, [SCALE]) for term in design.scale_random if term.group.name == name]
    effects = sorted(
        (pair for term, heads in owned for head in heads for pair in _effects(head, term.effects)),
        key=lambda pair: (pair[0].prefix == SCALE, pair),
    )
    place = {effect_name: index for index, (_, effect_name) in enumerate(effects)}
    terms = [
        Term(
            term.structure,
            tuple(parameter.name for parameter in term_parameters(term, heads)),
            tuple(place[effect] for effect in effect_names(term, heads)),
        )
        for term, heads in owned
    ]
    within = {parameter for term in terms for parameter in term.parameters}
    links = [
        (p.name, place[p.effects[0]], place[p.effects[1]])
        for p in design.parameters
        if p.kind == Kind.CORRELATION and p.group == name and p.name not in within
    ]
    return Block(
        tuple(sorted(group)), tuple(effect for effect, _ in effects), tuple(terms), tuple(links)
    )
