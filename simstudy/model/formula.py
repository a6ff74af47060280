"""A model formula once it is read: its outcome, its fixed and random terms, and its offsets."""

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from simstudy.model.expression import Call, Expression, composed


@dataclass(frozen=True)
class Variable:
    """A column or a function of columns, such as `x` or `I(x^2)`."""

    name: str
    expression: Expression

    def calls(self, function: str) -> bool:
        return isinstance(self.expression, Call) and self.expression.function == function


Term = tuple[Variable, ...]


@dataclass(frozen=True)
class Terms:
    """Main effects come first, then interactions by degree, as in R."""

    intercept: bool
    terms: tuple[Term, ...]

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    def content(self) -> list[object]:
        return [self.intercept, [[[v.name, repr(v.expression)] for v in t] for t in self.terms]]


@dataclass(frozen=True)
class Bar:
    """A random term. The structure of `(x || g)` is `diag`."""

    effects: Terms
    group: tuple[str, ...]
    structure: str = "un"

    @property
    def name(self) -> str:
        return squeeze(":".join(self.group))

    @property
    def is_structured(self) -> bool:
        """Whether its effects are the levels of `iid()`, `cs()`, `ar1()` or `hf()`."""
        return self.structure not in ("un", "diag")


@dataclass(frozen=True)
class Formula:
    """`str` gives the text as it was written."""

    text: str = field(compare=False)
    outcome: Variable | None
    fixed: Terms
    random: tuple[Bar, ...]
    offsets: tuple[Variable, ...]

    def __str__(self) -> str:
        return self.text

    @cached_property
    def predictors(self) -> tuple[Variable, ...]:
        effects = (variable for bar in self.random for variable in bar.effects.variables)
        return tuple(dict.fromkeys([*self.fixed.variables, *effects, *self.offsets]))

    def content(self) -> dict[str, object]:
        return {
            "outcome": self.outcome and repr(self.outcome.expression),
            "fixed": self.fixed.content(),
            "random": [[bar.effects.content(), [*bar.group], bar.structure] for bar in self.random],
            "offsets": [repr(offset.expression) for offset in self.offsets],
        }


@lru_cache(maxsize=4096)
def squeeze(text: str) -> str:
    """Text as it stands in a parameter's name: without spaces or backquotes."""
    return re.sub(r"[\s`]", "", composed(text)).replace("**", "^")
