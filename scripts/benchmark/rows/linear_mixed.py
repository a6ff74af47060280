"""Linear mixed models by REML, with Satterthwaite's df unless the row says otherwise."""

from typing import Any

from scripts.benchmark.cases import Row, Size
from scripts.benchmark.peers import in_r, mcpower

ICC, SLOPE_VARIANCE, CORRELATION = 0.3, 0.2, 0.3
COMMON = {"Intercept": 0, "var(residual)": 1}


def intercept(size: Size, **model: Any) -> dict[str, Any]:
    truth = {**COMMON, "var(Intercept | id)": size.variance * ICC / (1 - ICC)}
    return size.condition("(1 | id)", truth, model)


def slope(size: Size, **model: Any) -> dict[str, Any]:
    truth = {
        **COMMON,
        "var(Intercept | id)": size.variance * ICC / (1 - ICC),
        "var(x1 | id)": size.variance * SLOPE_VARIANCE,
        "cor(Intercept, x1 | id)": CORRELATION,
    }
    return size.condition("(1 + x1 | id)", truth, model)


def crossed(size: Size) -> dict[str, Any]:
    truth = {f"var(Intercept | {group})": 0.3 * size.variance for group in ("id", "occasion")}
    return size.condition("(1 | id) + (1 | occasion)", {**COMMON, **truth}, crossed=["occasion"])


def three_levels(size: Size) -> dict[str, Any]:
    truth = {f"var(Intercept | {group})": 0.3 * size.variance for group in ("school", "id")}
    pupils = 4 if size.subjects < 100 else 10
    units = {"school": size.subjects // pupils, **size.units(), "id": pupils}
    return size.condition("(1 | school) + (1 | id)", {**COMMON, **truth}, units=units)


def structured(size: Size, fitted: str) -> dict[str, Any]:
    """The residuals are AR(1). Unequal clusters come from dropout."""
    residual = {"structure": "ar1", "time": "occasion", "subject": "id"}
    return size.condition(
        "",
        {**COMMON, "rho(residual)": 0.5 * size.variance},
        {"residual": {**residual, "structure": fitted}},
        residual=residual,
        units={"id": size.subjects, "occasion": size.occasions},
        **({"dropout": "(occasion > 0) * bernoulli(0.07)"} if size.unequal else {}),
    )


def intercept_and_ar1(size: Size) -> dict[str, Any]:
    condition = structured(size, "ar1")
    for part in condition["data"], condition["models"]["model"]:
        part["formula"] += " + (1 | id)"
    condition["data"]["truth"]["var(Intercept | id)"] = size.variance * ICC / (1 - ICC)
    return condition


def one_factor(model: Any, size: Size, clusters: int, **slopes: Any) -> None:
    model.set_cluster("id", ICC=ICC * size.variance, n_clusters=clusters, **slopes)


def with_slope(model: Any, size: Size, clusters: int) -> None:
    # It draws no clusters at an ICC of 0 and refuses a slope there, so it gets its least.
    model.set_cluster(
        "id",
        ICC=ICC if size.variance else 0.1,
        n_clusters=clusters,
        random_slopes=["x1"],
        slope_variance=SLOPE_VARIANCE * size.variance,
        slope_intercept_corr=CORRELATION,
    )


LME4 = in_r("lme4", "lmer(formula, d)")
VISITS = "d$id <- factor(d$id); d$visit <- factor(d$occasion)"
LME = in_r(
    "nlme",
    "lme(fixed, d, ~ 1 | id, corAR1(form = ~ occasion | id))",
    "fixed <- update(formula, ~ . - (1 | id))",
)
KENWARD_ROGER = in_r(
    "pbkrtest",
    "{m <- lme4::lmer(formula, d); v <- vcovAdj(m); b <- diag(nrow(v));"
    " apply(b, 1, Lb_ddf, V0 = vcov(m), Vadj = v)}",
)


def gls(correlation: str) -> Any:
    return in_r("nlme", f"gls(formula, d, {correlation}(form = ~ occasion | id))")


def mmrm(structure: str) -> Any:
    return in_r("mmrm", f"mmrm(update(formula, ~ . + {structure}(visit | id)), d)", VISITS)


ROWS = [
    Row("random_intercept", 2, intercept, [mcpower("(1|id)", "lme", one_factor)]),
    Row("random_slope", 2, slope, [mcpower("(1 + x1|id)", "lme", with_slope)]),
    Row("crossed", 50, crossed, [LME4]),
    Row("three_levels", 50, three_levels, [LME4]),
    Row("residual_ar1", 50, lambda size: structured(size, "ar1"), [mmrm("ar1"), gls("corAR1")]),
    Row("residual_arh1", 50, lambda size: structured(size, "arh1"), [mmrm("ar1h")]),
    Row("residual_cs", 50, lambda size: structured(size, "cs"), [mmrm("cs"), gls("corCompSymm")]),
    Row("residual_toep", 50, lambda size: structured(size, "toep"), [mmrm("toep")]),
    Row("residual_un", 50, lambda size: structured(size, "un"), [mmrm("us")]),
    Row("intercept_and_ar1", 50, intercept_and_ar1, [LME]),
    Row("kenward_roger", 50, lambda size: slope(size, df="kenward_roger"), [KENWARD_ROGER]),
]
