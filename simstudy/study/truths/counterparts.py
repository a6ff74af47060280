"""What each parameter of a fitted model is in the generating model, if it is anything.

This depends on the two designs and not on the true values, so many cells share the work.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from simstudy.model.design import RandomTerm
from simstudy.model.families import FAMILIES
from simstudy.model.naming import category_prefixes, term_parameters
from simstudy.model.parameters import Kind
from simstudy.model.spelling import normalise
from simstudy.model.structures import RESIDUAL, STRUCTURES
from simstudy.study.truths.columns import EXTRA, Column, match_columns
from simstudy.study.truths.designs import INTERCEPT, SampleDesign


class Counterpart(NamedTuple):
    # The generating parameter, or `EXTRA`, which is 0.
    name: str
    convert: Callable[[float], float] = float
    # There is no truth unless these generating parameters are all 0,
    zero: tuple[str, ...] = ()
    # and these fitted variances have a truth above 0.
    positive: tuple[str, ...] = ()


def find_counterparts(fitted: SampleDesign, true: SampleDesign) -> dict[str, Counterpart]:
    """By the fitted parameter's name. One with no counterpart is left out."""
    if fitted.outcome != true.outcome or not len(fitted.rows):
        return {}
    return _Comparison(fitted, true).find()


def _variances_of(term: RandomTerm, prefix: str = "") -> tuple[str, ...]:
    return tuple(p.name for p in term_parameters(term, [prefix]) if p.kind == Kind.VARIANCE)


def _log(variance: float) -> float:
    return math.log(variance) if variance > 0 else math.nan


class _Effects:
    """The random effects of the location or of the scale, matched group by group."""

    def __init__(self, fitted: SampleDesign, true: SampleDesign, part: str) -> None:
        self.terms: Sequence[RandomTerm] = getattr(fitted.design, part)
        self.true_terms: Sequence[RandomTerm] = getattr(true.design, part)
        # For a fitted group's name, the generating group's.
        self.groups = self._match_groups(fitted, true)
        # By fitted group and effect, the generating effect or `EXTRA`.
        self.names: dict[str, dict[str, str]] = {}
        for group in dict.fromkeys(term.group.name for term in self.terms):
            terms = [term for term in self.terms if term.group.name == group]
            own = [column for term in terms for column in fitted.columns(term.effects)]
            theirs = [c for term in self.true_in(group) for c in true.columns(term.effects)]
            # Beside a term of the true form, even a sum of its effects is an extra one.
            forms = [(term.structure, set(term.effects.names)) for term in terms]
            others = (
                t for t in self.true_in(group) if (t.structure, {*t.effects.names}) not in forms
            )
            replaceable = [column for term in others for column in true.columns(term.effects)]
            self.names[group] = match_columns(own, theirs, replaceable=replaceable).names
        kept = {(self.groups.get(g), n) for g, names in self.names.items() for n in names.values()}
        # What the fit lacks: a generating term and one of its columns.
        self.omitted = [
            (term, column)
            for term in self.true_terms
            for column in true.columns(term.effects)
            if (term.group.name, column.name) not in kept
        ]
        self.omitted_units = frozenset().union(*(true.group_sources(t) for t, _ in self.omitted))

    def true_in(self, group: str) -> list[RandomTerm]:
        return [term for term in self.true_terms if term.group.name == self.groups.get(group)]

    def _match_groups(self, fitted: SampleDesign, true: SampleDesign) -> dict[str, str]:
        """By name, or else by having the same units, as `school:class` and `class` may."""
        own = {normalise(term.group.name): term for term in self.terms}
        theirs = {normalise(term.group.name): term for term in self.true_terms}
        groups = {own[key].group.name: theirs[key].group.name for key in own.keys() & theirs}
        left = {true.partition(t): t.group.name for key, t in theirs.items() if key not in own}
        for key, term in own.items():
            if left and key not in theirs and (units := fitted.partition(term)) in left:
                groups[term.group.name] = left[units]
        return groups


class _Comparison:
    """Each step adds the counterparts of one part of the fitted model to `found`."""

    def __init__(self, fitted: SampleDesign, true: SampleDesign) -> None:
        self.fitted, self.true = fitted, true
        self.found: dict[str, Counterpart] = {}
        self.true_parameters = {normalise(p.name): p for p in true.design.parameters}
        self.location = _Effects(fitted, true, "random")
        self.scale = _Effects(fitted, true, "scale_random")

    def find(self) -> dict[str, Counterpart]:
        prefixes = category_prefixes(self.fitted.spec, self.fitted.design)
        omitted = self._location(prefixes)
        self._variances(self.location, prefixes, omitted)
        if self.fitted.spec.family == "gaussian":
            omitted = self._residual_variance()
            self._variances(self.scale, ["scale."], omitted)
            self._residual_correlations()
            self._between("between", INTERCEPT)
            self._between("scale_between", f"scale.{INTERCEPT}")
        self._correlations()
        self._by_name(self.fitted.names(Kind.POSITIVE, group=""))
        return self.found

    def _true_name(self, name: str) -> str:
        """As the generating model spells it, or `EXTRA` if that lacks it."""
        parameter = self.true_parameters.get(normalise(name))
        return parameter.name if parameter else EXTRA

    def _by_name(self, names: Iterable[str], zero: tuple[str, ...] = ()) -> None:
        for name in names:
            if twin := self._true_name(name):
                self.found[name] = Counterpart(twin, zero=zero)

    def _location(self, prefixes: list[str]) -> list[Column]:
        """Returns the generating columns that the fit lacks."""
        fitted, true = self.fitted, self.true
        ordinal = FAMILIES[fitted.spec.family].has_thresholds
        theirs = true.columns(true.design.location, constant=ordinal)
        if fitted.spec.formula.offsets != true.spec.formula.offsets:
            theirs += true.offset() + fitted.offset()
        own = fitted.columns(fitted.design.location, constant=ordinal)
        names, omitted = match_columns(own, theirs, self.location.omitted_units)
        if ordinal and names.pop(INTERCEPT, EXTRA) != EXTRA:
            self._by_name(fitted.names(Kind.THRESHOLD))
        for prefix in prefixes:
            for name, twin in names.items():
                self.found[prefix + name] = Counterpart(twin and prefix + twin)
        return omitted

    def _variances(self, effects: _Effects, prefixes: list[str], fixed: list[Column]) -> None:
        """An extra effect is not 0 where it stands in for a part of the model that is left out."""
        replaced = {self.true.group_sources(t) | column.sources for t, column in effects.omitted}
        replaced |= {column.sources for column in fixed}
        for term in effects.terms:
            group, units = term.group.name, self.fitted.group_sources(term)
            columns = self.fitted.columns(term.effects)
            extra = {
                column.name
                for column in columns
                if effects.names[group].get(column.name) == EXTRA
                and units | column.sources not in replaced
            }
            zero = self._omitted_correlations(units) if effects is self.location else ()
            if term.structure != "un":
                self._structured(term, effects, len(extra) == len(columns), zero)
                continue
            unstructured = [t for t in effects.true_in(group) if t.structure == "un"]
            for prefix, (name, twin) in product(prefixes, effects.names[group].items()):
                variance = f"var({prefix}{name}|{group})"
                if name in extra:
                    self.found[variance] = Counterpart(EXTRA, zero=zero)
                elif any(twin in other.effects.names for other in unstructured):
                    true_name = f"var({prefix}{twin}|{effects.groups[group]})"
                    self.found[variance] = Counterpart(self._true_name(true_name))

    def _structured(
        self, term: RandomTerm, effects: _Effects, is_extra: bool, zero: tuple[str, ...]
    ) -> None:
        """A structure's parameters have a truth only under the same structure and effects."""
        parameters, variances = term_parameters(term), _variances_of(term)
        if is_extra:
            self.found |= dict.fromkeys(variances, Counterpart(EXTRA, zero=zero))
        twins = tuple(effects.names[term.group.name].get(name) for name in term.effects.names)
        for other in effects.true_in(term.group.name):
            if (other.structure, other.effects.names) == (term.structure, twins):
                for own, twin in zip(parameters, term_parameters(other), strict=True):
                    needs = () if own.kind == Kind.VARIANCE else variances
                    self.found[own.name] = Counterpart(twin.name, positive=needs)

    def _correlations(self) -> None:
        for parameter in self.fitted.design.parameters:
            if parameter.kind != Kind.CORRELATION or parameter.group == RESIDUAL:
                continue
            variances = tuple(f"var({effect}|{parameter.group})" for effect in parameter.effects)
            twins = [self.found[name].name for name in variances if name in self.found]
            if len(twins) == 2 and all(twins):
                first, second = (self.true_parameters[normalise(twin)] for twin in twins)
                twin = self._true_name(f"cor({first.effects[0]},{second.effects[0]}|{first.group})")
                self.found[parameter.name] = Counterpart(twin, positive=variances)

    def _between(self, part: str, effect: str) -> None:
        """A random intercept's variance is the intercept of its own log-linear model."""
        own, theirs = (getattr(layout.design, part) for layout in (self.fitted, self.true))
        if not own and not theirs:
            return
        names = match_columns(
            self.fitted.columns(own, constant=True), self.true.columns(theirs, constant=True)
        ).names
        variances = tuple(
            p.name
            for p in self.fitted.design.parameters
            if (p.kind, p.effects) == (Kind.VARIANCE, (effect,))
        )
        intercept = names.pop(INTERCEPT, None)
        for name in variances:
            if name in self.found and self.found[name].name:
                if not own:
                    self.found[name] = self.found[name]._replace(zero=self.true.names(Kind(part)))
                elif not intercept:
                    del self.found[name]
        for name, twin in names.items():
            counterpart = Counterpart(twin and f"{part}.{twin}", positive=variances)
            self.found[f"{part}.{name}"] = counterpart

    def _omitted_correlations(self, units: frozenset[str]) -> tuple[str, ...]:
        """The true residual correlations that random effects of these units would take over."""
        residual = self.true.spec.residual
        if residual is None or self.fitted.residual_pattern == self.true.residual_pattern:
            return ()
        is_subject = units & self.true.unit_sources(residual.subject)
        return self.true.pattern_parameters if is_subject else ()

    @cached_property
    def _shifted(self) -> tuple[str, ...]:
        """True parameters that move between the random effects and the residual in this fit."""
        fitted, true, shifted = self.fitted, self.true, list[str]()
        for term in self.location.terms:
            if EXTRA in self.location.names[term.group.name].values():
                shifted += self._omitted_correlations(fitted.group_sources(term))
        residual = fitted.spec.residual
        if residual and not (residual.structure == "ar1" and self.location.terms):
            subject = fitted.unit_sources(residual.subject)
            for term, _ in self.location.omitted:
                if true.group_sources(term) & subject:
                    shifted += _variances_of(term)
        return tuple(shifted)

    def _residual_variance(self) -> list[Column]:
        """Returns the true scale's columns that the fit lacks."""
        fitted, true, zero = self.fitted, self.true, self._shifted
        variances = fitted.names(Kind.VARIANCE, RESIDUAL)
        true_variances = true.names(Kind.VARIANCE, RESIDUAL)
        if fitted.spec.weights != true.spec.weights:
            return []
        if true.spec.residual and STRUCTURES[true.spec.residual.structure].heterogeneous:
            if fitted.spec.residual and fitted.spec.residual.time == true.spec.residual.time:
                self._by_name(variances, zero)
            return []
        theirs = true.columns(true.design.scale, constant=not true.design.scale)
        own = fitted.columns(fitted.design.scale, constant=not fitted.design.scale)
        names, omitted = match_columns(own, theirs, self.scale.omitted_units)
        if fitted.design.scale:
            for name, twin in names.items():
                counterpart = Counterpart(twin and f"scale.{twin}")
                if twin and not true.design.scale:
                    counterpart = Counterpart(true_variances[0], _log)
                self.found[f"scale.{name}"] = counterpart._replace(zero=zero if twin else ())
        elif not true.design.scale:
            constant = Counterpart(true_variances[0], zero=zero)
            self.found |= dict.fromkeys(variances, constant)
        elif names.get(INTERCEPT):
            varying = [f"scale.{column.name}" for column in omitted]
            for term in true.design.scale_random:
                varying += _variances_of(term, "scale.")
            constant = Counterpart(f"scale.{INTERCEPT}", math.exp, (*zero, *varying))
            self.found |= dict.fromkeys(variances, constant)
        return omitted

    def _residual_correlations(self) -> None:
        if self.fitted.residual_pattern == self.true.residual_pattern:
            self._by_name(self.fitted.pattern_parameters, self._shifted)
        else:
            extra = Counterpart(EXTRA, zero=self._shifted + self.true.pattern_parameters)
            self.found |= dict.fromkeys(self.fitted.names(Kind.CORRELATION, RESIDUAL), extra)
