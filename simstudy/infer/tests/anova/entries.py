"""The analyses of variance as entries of `tests`."""

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.outcome import Outcome
from simstudy.infer.requirements import require_gaussian
from simstudy.infer.terms import match_term, term_variables
from simstudy.infer.tests.anova.mean_squares import UNBALANCED, MeanSquares
from simstudy.infer.tests.anova.repeated_measures import CORRECTIONS, RepeatedMeasures
from simstudy.infer.tests.spec import Keys, Known, Truth, all_zero
from simstudy.infer.tests.wald import Effect
from simstudy.model.design import Design
from simstudy.model.keys import one_of, read
from simstudy.numeric.arrays import Floats


class _Anova(Effect):
    """It tests a term as `Effect` does, but from the design alone."""

    FAULT = "too few subjects have every occasion, or a group has none"

    def measures(self, design: Design) -> dict[str, Floats]:
        raise NotImplementedError

    def check(self, designs: list[Design]) -> None:
        require_gaussian(self.specs[0])
        self.measures(designs[0])

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        design = cache.design(self.model)
        try:
            return self.outcome([], **self.measures(design))
        except InputError:
            # The model passed its check, so these data sets have lost all their repeats.
            return self.outcome([], estimate=np.full(len(design), np.nan))


class RepeatedAnova(_Anova):
    """F and its denominator df, which the correction has scaled."""

    KEYS = ("rm_anova", "model", "correction")

    def read(self, keys: Keys) -> None:
        self.correction = read(keys, "correction", one_of("correction", CORRECTIONS)) or "none"

    def measures(self, design: Design) -> dict[str, Floats]:
        term = match_term(self.target, design.location.terms)
        return RepeatedMeasures(design).f_test(term, self.correction).measures


class Mauchly(_Anova):
    """W, for the contrasts of one term; by default, of all the factors within subjects."""

    KEYS = ("diagnostic", "model", "term")

    def read(self, keys: Keys) -> None:
        self.term = str(keys.get("term", ""))

    def truth(self, known: Known) -> Truth:
        """Sphericity fails under most residual structures, and is in doubt under random slopes."""
        data = known.gaussian_data(self.specs[0])
        if data is None or data.model.scale or data.model.weights:
            return None, None
        drawn, truth = data.model, data.truth
        if drawn.residual and drawn.residual.structure not in ("cs", "hf"):
            variances = {value for name, value in truth.items() if name.startswith("var(residual")}
            others = {v for name, v in truth.items() if name.startswith(("rho(res", "cor(res"))}
            decays = "ar" in drawn.residual.structure and any(others)
            if len(variances) > 1 or len(others) > 1 or decays:
                return None, False
        random = (p for p in data.parameters if p.name.startswith("var(") and "|" in p.name)
        has_slopes = any(truth[p.name] for p in random if p.effects != ("Intercept",))
        return None, None if has_slopes else True

    def measures(self, design: Design) -> dict[str, Floats]:
        layout, matrix = RepeatedMeasures(design), design.location
        variables = set(layout.within)
        if self.term:
            variables = term_variables(matrix, match_term(self.term, matrix.terms))
        w, df, p, _ = layout.sphericity(variables)
        if not df:
            raise InputError("sphericity always holds with fewer than three occasions")
        return {"estimate": w, "df": np.full(len(w), df), "p": p}


class ExpectedMeanSquares(_Anova):
    """F and its denominator df, for a fixed term or a grouping."""

    KEYS = ("ems", "model")
    FAULT = UNBALANCED

    def truth(self, known: Known) -> Truth:
        design = known.designs[0]
        groups = [term.group.name for term in design.random]
        term = match_term(self.target, [*design.location.terms, *groups])
        if term not in groups:
            return super().truth(known)
        return None, all_zero([known.truths.get(f"var(Intercept|{term})")])

    def measures(self, design: Design) -> dict[str, Floats]:
        table = MeanSquares(design)
        term = match_term(self.target, table.terms[1:-1])
        if np.isnan(table.df).all():
            raise InputError(UNBALANCED)
        return table.f_test(term).measures
