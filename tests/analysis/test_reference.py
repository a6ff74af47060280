"""Every reference case, in all that it lists, through `simstudy.fit`."""

import re
from functools import cache

import numpy as np
import pytest
from pytest import approx

import simstudy
from simstudy.model.spelling import match_name
from simstudy.model.structures import STRUCTURES

QUICK = """
    cats_wls genotype_anova plantgrowth_anova savings_ols schools_ols dyestuff_ml dyestuff2_singular
    orthodont_rm_anova sleepstudy_reml sleepstudy_uncorrelated_ml reisby_location_scale
    sleepstudy_random_scale
""".split()  # noqa: SIM905
SLOW = """
    carrots_reml cats_harvey fev_arh1 fev_cs fev_csh fev_un machines_ems milk_ar1_intercept
    orthodont_ar1_ml orthodont_hf orthodont_toep orthodont_vc pastes_nested penicillin_crossed
    sleepstudy_scale reisby_between posmood_between bacteria_agq bacteria_pql cbpp_agq cbpp_laplace
    cbpp_pql epilepsy_negbin epilepsy_poisson_agq schizophrenia_binary schizophrenia_ordinal
    verbagg_multinomial verbagg_slope_laplace wine_ordinal_agq
""".split()  # noqa: SIM905


def test_every_case_is_listed(reference):
    assert sorted(QUICK + SLOW) == sorted(path.stem for path in reference.glob("cases/*.json"))


@pytest.mark.parametrize("name", QUICK + [pytest.param(n, marks=pytest.mark.slow) for n in SLOW])
def test_case(name, reference_case):
    model, expected, path = reference_case(name)
    if "exact_ml" in expected:
        # The case's own answers are a Laplace approximation of this model.
        model |= {"method": "ml", "correlated": False}
        expected = expected["exact_ml"] | {key: expected[key] for key in ("n_obs", "n_params")}
    case = Case(model, expected, path)
    assert case.fit.usable, case.fit.reason
    for key, value in expected.items():
        # We do not estimate a dispersion under PQL; the others are read by another key's check.
        if value is not None and key not in ("free_dispersion", "cluster", "residual_times"):
            getattr(case, f"check_{key}")(value)


class Case:
    def __init__(self, model, expected, path):
        self.expected = expected
        self.refit = cache(lambda **changes: simstudy.fit(path, **model | changes))
        self.fit = self.refit()
        self.terms = self.fit.terms

    def name(self, r_name, prefix=""):
        """Ours for R's, which joins a level to its factor without brackets."""
        plain = {re.sub(r"[][]", "", name): name for name in self.terms.index}
        return plain[prefix + r_name.replace("(Intercept)", "Intercept")]

    def by_df(self, method):
        return self.refit(df=method) if method else self.fit

    def assert_estimate(self, name, value):
        row = self.terms.loc[match_name(name, self.terms.index)]
        assert row.estimate == approx(value, abs=0.01 * row.se), name

    def check_n_obs(self, value):
        assert self.fit.n_obs == value

    def check_loglik(self, value):
        assert self.fit.loglik == approx(value, abs=0.002)

    def check_n_params(self, value):
        assert len(self.terms) == value

    def check_aic(self, value):
        assert self.fit.aic == approx(value, abs=0.004)

    def check_bic(self, value):
        assert self.fit.bic == approx(value, abs=0.004)

    def check_singular(self, value):
        assert (self.fit.status == "boundary") == value

    def check_dispersion(self, value):
        assert value == 1
        assert "var(residual)" not in self.terms.index

    def check_fixed(self, rows, prefix=""):
        for row in rows:
            name = self.name(row["term"], f"{row['category']}." if row.get("category") else prefix)
            self.assert_estimate(name, row["estimate"])
            assert self.terms.se[name] == approx(row["se"], rel=0.02), name
            for key, value in row.items():
                column, _, method = key.partition("_")
                if value is None or method in ("", "observed", "expected"):
                    continue
                method = {"kr": "kenward_roger"}.get(method, method)
                changes = {"se" if method[:2] in ("hc", "cr") else "df": method}
                if method == "cr0":
                    changes["cluster"] = self.expected["cluster"]
                found = self.refit(**changes).terms.loc[name, column]
                assert found == approx(value, rel=0.02 if column == "df" else 0.002), (name, key)

    def check_scale(self, rows):
        self.check_fixed(rows, "scale.")

    def check_between(self, rows):
        self.check_fixed(rows, "between.")

    def check_thresholds(self, rows):
        self.check_fixed([row | {"term": f"threshold{i}"} for i, row in enumerate(rows, 1)])

    def check_negbin_theta(self, value):
        self.assert_estimate("theta", value)

    def check_random(self, terms, prefix=""):
        for term in terms:
            group, covariance = term["group"], np.array(term["cov"])
            effects = [self.name_of_effect(prefix + effect) for effect in term["terms"]]
            for i, effect in enumerate(effects):
                self.assert_estimate(f"var({effect}|{group})", covariance[i, i])
                for j in range(i):
                    correlation = covariance[i, j] / np.sqrt(covariance[i, i] * covariance[j, j])
                    self.assert_estimate(f"cor({effect},{effects[j]}|{group})", correlation)
            if term.get("blups"):
                found = self.fit.effects(group).loc[term["blup_levels"], effects]
                margin = 1e-3 * np.sqrt(covariance.max())
                np.testing.assert_allclose(found, term["blups"], rtol=1e-3, atol=margin)

    def check_scale_random(self, terms):
        self.check_random(terms, "scale.")

    @staticmethod
    def name_of_effect(r_name):
        return r_name.replace(":", ".").replace("(Intercept)", "Intercept")

    def check_residual_variance(self, value):
        self.assert_estimate("var(residual)", value)

    def check_residual_rho(self, value):
        self.assert_estimate("rho(residual)", value)

    def check_residual_lambda(self, value):
        self.assert_estimate("lambda(residual)", value)

    def check_residual_cov(self, value):
        assert self.fit.design.occasions.labels == tuple(map(str, self.expected["residual_times"]))
        values = self.terms.estimate[self.terms.index.str.contains("residual")].to_numpy()
        found = STRUCTURES[self.fit.spec.residual.structure].matrix(values, len(value))
        np.testing.assert_allclose(found, value, atol=1e-3 * np.min(np.diagonal(value)))

    def check_profile_intervals(self, rows):
        every, chosen = self.fit.profile(), self.refit(interval="profile").terms
        for row in rows:
            kind, ends = row["kind"], np.array([row["lower"], row["upper"]])
            if kind == "fixed":
                name = self.name(row["term"])
            elif kind == "residual_sd":
                name = "var(residual)"
            else:
                head = {"sd": "var", "cor": "cor"}[kind]
                name = match_name(f"{head}({row['term']}|{row['group']})", every.index)
            for table in [every] if kind == "fixed" else [every, chosen]:
                found = table.loc[name, ["lower", "upper"]].to_numpy()
                found = np.sqrt(found) if kind.endswith("sd") else found
                np.testing.assert_allclose(found, ends, atol=1e-3 * np.ptp(ends), err_msg=name)

    def check_two_step(self, value):
        fit = self.refit(method="two_step")
        assert fit.n_units == {value["subject"]: value["n_subjects"]}
        np.testing.assert_allclose(fit.covariance * value["n_subjects"], value["cov"])
        for row in value["coefficients"]:
            found = fit.terms.loc[self.name(row.pop("term"))]
            assert dict(found[list(row)]) == approx(row)

    def check_diagnostics(self, listed):
        fit = self.fit
        for key, value in listed.items():
            if key.endswith("r_squared"):
                assert fit.r_squared()["plain" if key == "r_squared" else "adjusted"] == approx(
                    value
                )
            elif key == "vif":
                assert dict(fit.vif()) == approx({row["term"]: row["vif"] for row in value})
            elif key == "epsilon":
                row = fit.rm_anova().iloc[-1]
                assert {name: row[f"epsilon_{name}"] for name in value} == approx(value)
            elif key.startswith("anova"):
                for row in value:
                    found = self.ems_row(row.pop("term"))
                    assert dict(found[list(row)]) == approx(row)
            else:
                column = fit.influence()[key].to_numpy()
                assert column[:5] == approx(value["first5"])
                assert np.abs(column).max() == approx(value["max_abs"])
                assert abs(column[value["max_abs_row"] - 1]) == approx(value["max_abs"])

    def ems_row(self, r_name):
        table = self.fit.ems()
        return table.loc[match_name(r_name.replace("Residual", "residual"), table.index)]

    def check_tests(self, tests):
        for test in tests:
            for found in self.answers(test):
                keys = [key for key in found if test.get(key) is not None]
                assert "statistic" in keys
                for key in keys:
                    ours, theirs = found[key], test[key]
                    if key.startswith("p"):
                        # Far in the tail, p magnifies the df's own tolerance.
                        ours, theirs = np.log(ours), np.log(theirs)
                    tolerance = 0.02 if key == "den_df" else 0.005
                    assert ours == approx(theirs, rel=tolerance, abs=1e-3), (test, key)

    def answers(self, test):
        """Each way in which a user gets this test, under the case's names for its numbers."""
        kind, fit = test["name"], self.by_df(test.get("ddf"))
        names = [self.name(row["term"]) for row in self.expected["fixed"]]
        rows = [
            " + ".join(f"{weight} * {name}" for weight, name in zip(row, names, strict=True))
            for row in test.get("L") or ()
        ]
        if kind == "type3_f":
            yield dict(fit.joint_test(*rows))
            # Satterthwaite's df depend a little on the basis, and ours is orthonormal.
            row = fit.anova().loc[test["term"]]
            yield dict(row.drop(["den_df", "p"]) if len(rows) > 1 and fit.spec.residual else row)
        elif kind == "contrast_t":
            row = fit.contrast(*rows).iloc[0]
            yield dict(row) | {"statistic": row.estimate / row.se, "df": 1, "den_df": row.df}
        elif kind == "overall_f":
            yield dict(fit.joint_test())
        elif kind.startswith("lrt"):
            yield from self.likelihood_ratios(test)
        elif kind == "ems_f":
            row = self.ems_row(test["term"])
            assert row.error == self.ems_row(test["error_term"]).name
            yield dict(row)
        elif kind == "rm_anova_f":
            yield dict(fit.rm_anova().loc[test["term"]])
        elif kind == "mauchly":
            row = fit.rm_anova().iloc[-1]
            yield {"statistic": row.mauchly_w, "p": row.mauchly_p}
        else:
            yield dict(fit.diagnostics().loc[kind])

    def likelihood_ratios(self, test):
        scale = test["name"] == "lrt_scale"
        null = (
            self.refit(scale=test["null_scale"])
            if scale
            else self.refit(formula=test["null_formula"])
        )
        rows = [self.fit.compare(null)]
        if not scale:
            table = self.fit.random_tests()
            rows.append(table.iloc[np.argmin(np.abs(table.loglik_smaller - null.loglik))])
        for row in rows:
            renamed = {"p": row.p_chi_square, "p_mixture": row.p, "null_loglik": row.loglik_smaller}
            yield dict(row) | renamed
