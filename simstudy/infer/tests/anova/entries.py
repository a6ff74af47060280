"""Entries for the classical analyses of variance. They read a model's design, and fit nothing."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from simstudy.errors import InputError, located
from simstudy.fit.result import Ending
from simstudy.infer.fit_cache import Fitter
from simstudy.infer.outcome import Outcome
from simstudy.infer.terms import match_term, term_variables
from simstudy.infer.tests.anova.mean_squares import UNBALANCED, MeanSquares
from simstudy.infer.tests.anova.repeated_measures import CORRECTIONS, RepeatedMeasures
from simstudy.infer.tests.spec import Designs, Known, Models, TestSpec, Truth, all_zero
from simstudy.infer.tests.wald import Effect
from simstudy.model.design import Design
from simstudy.model.keys import one_of, read
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats

# The statistic, its (denominator) df, and p.
Found = tuple[Floats, Floats, Floats]


def require_gaussian(spec: ModelSpec) -> None:
    if spec.family != "gaussian":
        raise InputError(f"an analysis of variance needs the gaussian family, not {spec.family}")


@dataclass(frozen=True)
class _Anova(TestSpec):
    term: str

    KEY = ""
    FAULT = "too few subjects have every occasion, or a group has none"

    def compute(self, design: Design) -> Found:
        raise NotImplementedError

    def check(self, models: Models, designs: Designs) -> None:
        with located(self.KEY):
            require_gaussian(models[self.model])
            self.compute(designs[self.model])

    def truth(self, known: Known) -> Truth:
        return Effect(self.name, self.models, self.term).truth(known)

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        design = fitter.design(self.model)
        try:
            statistic, df, p = self.compute(design)
        except InputError:
            # The model passed its check, so these data sets have lost all their repeats.
            statistic = df = p = np.full(len(design), np.nan)
        endings = [np.full(len(design), Ending.CONVERGED.value)]
        return self.outcome(endings, self.FAULT, estimate=statistic, df=df, p=p)


@dataclass(frozen=True)
class RepeatedAnova(_Anova):
    """F and its denominator df, which the correction has scaled."""

    correction: str

    KEY = "rm_anova"
    OPTIONS = ("model", "correction")

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        correction = read(keys, "correction", one_of("correction", CORRECTIONS)) or "none"
        return cls(name, chosen, str(keys[cls.KEY]), correction)

    def compute(self, design: Design) -> Found:
        term = match_term(self.term, list(design.location.terms))
        statistic, _, den_df, p = RepeatedMeasures(design).f_test(term, self.correction)
        return statistic, den_df, p


@dataclass(frozen=True)
class Mauchly(_Anova):
    """W, for the contrasts of one term; by default, of all the factors within subjects."""

    KEY = "diagnostic"

    def truth(self, known: Known) -> Truth:
        if known.data is None or known.data.model.scale:
            return None, None
        drawn, truth = known.data.model, known.data.truth
        if drawn.residual and drawn.residual.structure not in ("cs", "hf"):
            variances = {value for name, value in truth.items() if name.startswith("var(residual")}
            others = {v for name, v in truth.items() if name.startswith(("rho(res", "cor(res"))}
            if len(variances) > 1 or len(others) > 1:
                return None, False
            if "ar" in drawn.residual.structure and any(others):
                return None, False
        slopes = (p for p in known.data.parameters if p.name.startswith("var(") and "|" in p.name)
        return None, not any(truth[p.name] for p in slopes if p.effects != ("Intercept",)) or None

    def compute(self, design: Design) -> Found:
        layout, terms = RepeatedMeasures(design), design.location.terms
        variables = set(layout.within)
        if self.term:
            variables = term_variables(design.location, terms[match_term(self.term, list(terms))])
        w, df, p, _ = layout.sphericity(variables)
        if not df:
            raise InputError("sphericity always holds with fewer than three occasions")
        return w, np.full(len(w), df), p


@dataclass(frozen=True)
class ExpectedMeanSquares(_Anova):
    """F and its denominator df, for a fixed term or a grouping."""

    KEY = "ems"
    OPTIONS = ("model",)
    FAULT = UNBALANCED

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        return cls(name, chosen, str(keys[cls.KEY]))

    def truth(self, known: Known) -> Truth:
        design = known.designs[self.model]
        groups = [term.group.name for term in design.random]
        term = match_term(self.term, [*design.location.terms, *groups])
        if term not in groups:
            return super().truth(known)
        return None, all_zero([known.truths[self.model].get(f"var(Intercept|{term})")])

    def compute(self, design: Design) -> Found:
        table = MeanSquares(design)
        statistic, _, den_df, p = table.f_test(match_term(self.term, table.terms[1:-1]))
        if np.isnan(table.df).all():
            raise InputError(UNBALANCED)
        return statistic, den_df, p
