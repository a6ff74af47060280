"""What each parameter of a fitted model is in the generating model, if it is anything.

This depends on the two designs and not on the true values, so many cells share the work.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from simstudy.model.design import RandomTerm
from simstudy.model.expression import Call, Expression
from simstudy.model.naming import category_prefixes, normalise, term_parameters
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import RESIDUAL, STRUCTURES
from simstudy.study.truths.columns import EXTRA, Column, match_columns
from simstudy.study.truths.designs import INTERCEPT, Layout


class Counterpart(NamedTuple):
    # The generating parameter, or `EXTRA`, which is 0.
    name: str
    convert: Callable[[float], float] = float
    # There is no truth unless these generating parameters are all 0,
    zero: tuple[str, ...] = ()
    # and these fitted variances have a truth above 0.
    positive: tuple[str, ...] = ()


def find_counterparts(fitted: Layout, true: Layout) -> dict[str, Counterpart]:
    """By the fitted parameter's name. One with no counterpart is left out."""
    return _Comparison(fitted, true).found if _same_outcome(fitted, true) else {}


def _same_outcome(fitted: Layout, true: Layout) -> bool:
    def described(layout: Layout) -> tuple[object, ...]:
        categories = layout.design.categories
        if layout.spec.family == "multinomial":
            categories = (*categories[:1], *sorted(categories[1:]))
        return layout.spec.family, _outcome(layout.spec), categories

    return described(fitted) == described(true) and len(fitted.rows) > 0


def _outcome(spec: ModelSpec) -> Expression:
    assert spec.formula.outcome
    outcome = spec.formula.outcome.expression
    is_factor = isinstance(outcome, Call) and outcome.function == "factor"
    return outcome.arguments[0] if isinstance(outcome, Call) and is_factor else outcome


def _of(layout: Layout, kind: Kind, group: str | None = None) -> list[Parameter]:
    return [p for p in layout.design.parameters if p.kind == kind and group in (None, p.group)]


def _names(parameters: Iterable[Parameter]) -> tuple[str, ...]:
    return tuple(parameter.name for parameter in parameters)


def _pattern_parameters(layout: Layout) -> tuple[str, ...]:
    """Those of the residual's structure, beside its variances."""
    kinds = (Kind.CORRELATION, Kind.POSITIVE)
    return _names(p for kind in kinds for p in _of(layout, kind, RESIDUAL))


def _log(variance: float) -> float:
    return math.log(variance) if variance > 0 else math.nan


class _Effects:
    """The random effects of the location or of the scale, matched group by group."""

    def __init__(self, fitted: Layout, true: Layout, part: str) -> None:
        self.terms: Sequence[RandomTerm] = getattr(fitted.design, part)
        self.true_terms: Sequence[RandomTerm] = getattr(true.design, part)
        self.groups = self._match_groups(fitted, true)
        # By fitted group and effect, as `Matches.names`.
        self.names: dict[str, dict[str, str]] = {}
        # What the fit lacks: a generating term and one of its columns.
        self.omitted: list[tuple[RandomTerm, Column]] = []
        for group in dict.fromkeys(term.group.name for term in self.terms):
            own = [
                c for t in self.terms if t.group.name == group for c in fitted.columns(t.effects)
            ]
            theirs = [c for t in self.true_in(group) for c in true.columns(t.effects)]
            self.names[group] = match_columns(own, theirs).names
        kept = {(self.groups.get(g), n) for g, names in self.names.items() for n in names.values()}
        for term in self.true_terms:
            columns = true.columns(term.effects)
            self.omitted += [(term, c) for c in columns if (term.group.name, c.name) not in kept]

    def true_in(self, group: str) -> list[RandomTerm]:
        return [term for term in self.true_terms if term.group.name == self.groups.get(group)]

    def _match_groups(self, fitted: Layout, true: Layout) -> dict[str, str]:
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
    def __init__(self, fitted: Layout, true: Layout) -> None:
        self.fitted, self.true = fitted, true
        self.found: dict[str, Counterpart] = {}
        self.true_names = {normalise(name): name for name in _names(true.design.parameters)}
        self.location = _Effects(fitted, true, "random")
        self.scale = _Effects(fitted, true, "scale_random")
        prefixes = category_prefixes(fitted.spec, fitted.design)

        omitted = self._location(prefixes)
        self._variances(self.location, prefixes, omitted)
        if fitted.spec.family == "gaussian":
            self._variances(self.scale, ["scale."], self._residual_variance())
            self._residual_correlations()
            self._between("between", INTERCEPT)
            self._between("scale_between", f"scale.{INTERCEPT}")
        self._correlations()
        self._by_name(p for p in _of(fitted, Kind.POSITIVE) if not p.group)

    def _by_name(self, parameters: Iterable[Parameter]) -> None:
        for parameter in parameters:
            if name := self.true_names.get(normalise(parameter.name)):
                self.found[parameter.name] = Counterpart(name)

    def _absorbed(self, effects: _Effects) -> frozenset[str]:
        return frozenset().union(*(self.true.group_sources(term) for term, _ in effects.omitted))

    def _location(self, prefixes: list[str]) -> list[Column]:
        fitted, true = self.fitted, self.true
        ordinal = fitted.spec.family == "ordinal"
        theirs = true.columns(true.design.location, constant=ordinal)
        if fitted.spec.formula.offsets != true.spec.formula.offsets:
            theirs += true.offset() + fitted.offset()
        own = fitted.columns(fitted.design.location, constant=ordinal)
        names, omitted = match_columns(own, theirs, self._absorbed(self.location))
        if ordinal and names.pop(INTERCEPT, EXTRA) != EXTRA:
            self._by_name(_of(fitted, Kind.THRESHOLD))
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
            for prefix in prefixes:
                for name, twin in effects.names[group].items():
                    variance = f"var({prefix}{name}|{group})"
                    true_name = normalise(f"var({prefix}{twin}|{effects.groups.get(group)})")
                    if name in extra:
                        self.found[variance] = Counterpart(EXTRA, zero=zero)
                    elif twin and any(
                        t.structure == "un" and twin in t.effects.names
                        for t in effects.true_in(group)
                    ):
                        self.found[variance] = Counterpart(self.true_names[true_name])

    def _structured(
        self, term: RandomTerm, effects: _Effects, is_extra: bool, zero: tuple[str, ...]
    ) -> None:
        parameters = term_parameters(term)
        variances = _names(p for p in parameters if p.kind == Kind.VARIANCE)
        if is_extra:
            self.found |= dict.fromkeys(variances, Counterpart(EXTRA, zero=zero))
        twins = tuple(effects.names[term.group.name].get(name) for name in term.effects.names)
        for other in effects.true_in(term.group.name):
            if (other.structure, other.effects.names) == (term.structure, twins):
                for own, twin in zip(parameters, term_parameters(other), strict=True):
                    needs = () if own.kind == Kind.VARIANCE else variances
                    self.found[own.name] = Counterpart(twin.name, positive=needs)

    def _correlations(self) -> None:
        parameters = {p.name: p for p in self.true.design.parameters}
        for parameter in _of(self.fitted, Kind.CORRELATION):
            if parameter.group == RESIDUAL or len(parameter.effects) != 2:
                continue
            variances = tuple(f"var({effect}|{parameter.group})" for effect in parameter.effects)
            twins = [self.found[name].name for name in variances if name in self.found]
            if len(twins) == 2 and all(twins):
                first, second = (parameters[twin] for twin in twins)
                name = normalise(f"cor({first.effects[0]},{second.effects[0]}|{first.group})")
                twin = self.true_names.get(name, EXTRA)
                self.found[parameter.name] = Counterpart(twin, positive=variances)

    def _between(self, part: str, effect: str) -> None:
        """A random intercept's variance is the intercept of its own log-linear model."""
        own, theirs = (getattr(layout.design, part) for layout in (self.fitted, self.true))
        if not own and not theirs:
            return
        names = match_columns(
            self.fitted.columns(own, constant=True), self.true.columns(theirs, constant=True)
        ).names
        variances = _names(p for p in _of(self.fitted, Kind.VARIANCE) if p.effects == (effect,))
        intercept = names.pop(INTERCEPT, None)
        for name in variances:
            if name in self.found and self.found[name].name:
                if not own:
                    varying = _names(_of(self.true, Kind(part)))
                    self.found[name] = self.found[name]._replace(zero=varying)
                elif not intercept:
                    del self.found[name]
        for name, twin in names.items():
            counterpart = Counterpart(twin and f"{part}.{twin}", positive=variances)
            self.found[f"{part}.{name}"] = counterpart

    def _pattern(self, layout: Layout) -> tuple[object, ...] | None:
        residual = layout.spec.residual
        if residual is None:
            return None
        pattern = STRUCTURES[residual.structure].pattern
        return pattern, residual.subject, None if pattern == "exchangeable" else residual.time

    def _omitted_correlations(self, units: frozenset[str]) -> tuple[str, ...]:
        """The true residual correlations that random effects of these units would take over."""
        residual = self.true.spec.residual
        if residual is None or self._pattern(self.fitted) == self._pattern(self.true):
            return ()
        if not units & self.true.unit_sources(residual.subject):
            return ()
        return _pattern_parameters(self.true)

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
                    shifted += _names(p for p in term_parameters(term) if p.kind == Kind.VARIANCE)
        return tuple(shifted)

    def _residual_variance(self) -> list[Column]:
        """Returns the true scale's columns that the fit lacks."""
        fitted, true, zero = self.fitted, self.true, self._shifted()
        variances = _of(fitted, Kind.VARIANCE, RESIDUAL)
        true_variances = _of(true, Kind.VARIANCE, RESIDUAL)
        if fitted.spec.weights != true.spec.weights:
            return []
        if true.spec.residual and STRUCTURES[true.spec.residual.structure].heterogeneous:
            if fitted.spec.residual and fitted.spec.residual.time == true.spec.residual.time:
                for name in set(_names(variances)) & set(_names(true_variances)):
                    self.found[name] = Counterpart(name, zero=zero)
            return []
        theirs = true.columns(true.design.scale, constant=not true.design.scale)
        own = fitted.columns(fitted.design.scale, constant=not fitted.design.scale)
        names, omitted = match_columns(own, theirs, self._absorbed(self.scale))
        if fitted.design.scale:
            for name, twin in names.items():
                counterpart = Counterpart(twin and f"scale.{twin}")
                if twin and not true.design.scale:
                    counterpart = Counterpart(true_variances[0].name, _log)
                self.found[f"scale.{name}"] = counterpart._replace(zero=zero if twin else ())
        elif not true.design.scale:
            constant = Counterpart(true_variances[0].name, zero=zero)
            self.found |= dict.fromkeys(_names(variances), constant)
        elif names.get(INTERCEPT):
            varying = [f"scale.{column.name}" for column in omitted]
            for term in true.design.scale_random:
                varying += _names(
                    p for p in term_parameters(term, ["scale."]) if p.kind == "variance"
                )
            constant = Counterpart(f"scale.{INTERCEPT}", math.exp, (*zero, *varying))
            self.found |= dict.fromkeys(_names(variances), constant)
        return omitted

    def _residual_correlations(self) -> None:
        zero = self._shifted()
        if self._pattern(self.fitted) == self._pattern(self.true):
            for name in _pattern_parameters(self.fitted):
                if twin := self.true_names.get(normalise(name)):
                    self.found[name] = Counterpart(twin, zero=zero)
            return
        extra = Counterpart(EXTRA, zero=zero + _pattern_parameters(self.true))
        self.found |= dict.fromkeys(_names(_of(self.fitted, Kind.CORRELATION, RESIDUAL)), extra)
