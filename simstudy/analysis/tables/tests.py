"""A fit's Wald tests, and its analyses of variance."""

import numpy as np
import pandas as pd

from simstudy.analysis.tables.estimates import Estimates, first, frame, quietly
from simstudy.errors import InputError
from simstudy.infer.requirements import require_gaussian
from simstudy.infer.terms import term_variables
from simstudy.infer.tests import wald
from simstudy.infer.tests.anova.mean_squares import UNBALANCED, MeanSquares
from simstudy.infer.tests.anova.repeated_measures import CORRECTIONS, RepeatedMeasures
from simstudy.infer.tests.hypotheses import (
    contrast_hypothesis,
    effect_hypothesis,
    effects,
    parse_contrast,
)
from simstudy.infer.tests.tails import FTest
from simstudy.model.parameters import Kind


class Tests(Estimates):
    @quietly
    def anova(self) -> pd.DataFrame:
        """The Type III test of each term."""
        terms = [name for name, (_, term) in effects(self.design).items() if term != "Intercept"]
        hypotheses = [effect_hypothesis(term, self.spec, self.design) for term in terms]
        tests = [first(wald.joint_test(self.fitted, each)) for each in hypotheses]
        table = frame(terms, tests).reindex(columns=FTest._fields)
        if self.spec.method in ("ols", "wls") and self.spec.se == "model":
            variance = self.terms["estimate"]["var(residual)"]
            table.insert(0, "sum_sq", table["statistic"] * table["df"] * variance)
        return table

    @quietly
    def contrast(self, *rows: str) -> pd.DataFrame:
        """Estimate and test each sum of coefficients, such as `"2 * z + 4 * z:time"`."""
        if not rows:
            raise InputError("expected one or more contrasts, such as 'arm[b] - arm[c]'")
        hypotheses = [contrast_hypothesis([parse_contrast(row)], self.design) for row in rows]
        tests = [first(wald.row_tests(self.fitted, each, self.alpha)) for each in hypotheses]
        return frame(rows, pd.concat(map(pd.DataFrame, tests)).to_dict("list"), "contrast")

    @quietly
    def joint_test(self, *rows: str) -> pd.Series:
        """The F test that all these sums are 0; with none, all the location's predictors."""
        slopes = [{p.name: 1.0} for p in self._but_intercepts() if p.kind == Kind.LOCATION]
        if not (sums := [parse_contrast(row) for row in rows] or slopes):
            raise InputError("the model has no predictor to test")
        hypothesis = contrast_hypothesis(sums, self.design)
        return pd.Series(first(wald.joint_test(self.fitted, hypothesis)))

    @quietly
    def wald_z(self) -> pd.DataFrame:
        """Wald's test of each variance and correlation."""
        columns = self.fitted.variance_columns
        z, p = np.reshape([wald.wald_z(self.fitted, column) for column in columns], (-1, 2)).T
        return frame(self.terms.index[columns], {"z": z, "p": p})

    @quietly
    def rm_anova(self) -> pd.DataFrame:
        """Repeated-measures ANOVA of the complete subjects, with sphericity and its corrections."""
        require_gaussian(self.spec)
        layout, rows = RepeatedMeasures(self.design), {}
        for term in layout.matrix.terms:
            if variables := term_variables(layout.matrix, term):
                rows[term] = first(layout.f_test(term)) | {"subjects": layout.subjects[0]}
                w, df, p, epsilon = layout.sphericity(variables)
                if df:
                    rows[term] |= {"mauchly_w": w[0], "mauchly_p": p[0]}
                    for name in CORRECTIONS[1:]:
                        rows[term][f"epsilon_{name}"] = epsilon[name][0]
                        rows[term][f"p_{name}"] = layout.f_test(term, name).p[0]
        return frame(rows, list(rows.values()))

    @quietly
    def ems(self) -> pd.DataFrame:
        """The ANOVA of a balanced layout, with F tests from expected mean squares."""
        require_gaussian(self.spec)
        layout = MeanSquares(self.design)
        if np.isnan(layout.df).any():
            raise InputError(UNBALANCED)
        df, mean_sq, random = layout.df[0], layout.mean_square[0], layout.terms[layout.n_fixed :]
        table = frame(layout.terms, {"df": df, "sum_sq": df * mean_sq, "mean_sq": mean_sq})[1:]
        tested, rows = layout.terms[1:-1], []
        for term in tested:
            weights = zip(layout.error_weights(term)[0].round(6), random, strict=True)
            error = " + ".join(f"{w:g} {name}".removeprefix("1 ") for w, name in weights if w)
            rows.append(first(layout.f_test(term)) | {"error": error.replace("+ -1", "-")})
        tests = frame(tested, rows).reindex(columns=["error", "statistic", "den_df", "p"])
        return table.join(tests).assign(variance=pd.Series(layout.variances[0], random))
