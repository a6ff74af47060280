"""Binary, count, ordinal and multinomial outcomes.

A row uses the same approximation as its peer, unless its name ends in `default`. Those set our
default, quadrature with as many nodes as it takes, beside the peer's, which is Laplace's method.
"""

import math
from functools import partial
from typing import Any

from scripts.benchmark.cases import Row, Size
from scripts.benchmark.peers import in_r, mcpower

ICC = 0.25
VARIANCE = ICC / (1 - ICC) * math.pi**2 / 3
FIXED: dict[str, dict[str, float]] = {
    "binomial": {"Intercept": 0},
    "poisson": {"Intercept": 0.5},
    "negbin": {"Intercept": 0.5, "theta": 2},
    "ordinal": {"threshold[1]": -1, "threshold[2]": 0, "threshold[3]": 1},
}
NEGBIN = in_r("glmmTMB", "glmmTMB(formula, d, nbinom2)")


def generalized(
    size: Size, family: str, nodes: int | None, random: str, effects: list[str], **data: Any
) -> dict[str, Any]:
    variances = {f"var({name})": size.variance * VARIANCE / len(effects) for name in effects}
    model = {"nagq": nodes} if nodes else {}
    return size.condition(random, FIXED[family] | variances, model, family=family, **data)


def intercept(family: str, nodes: int | None) -> Any:
    return partial(
        generalized, family=family, nodes=nodes, random="(1 | id)", effects=["Intercept | id"]
    )


def slope(nodes: int | None) -> Any:
    effects, random = ["Intercept | id", "x1 | id"], "(1 + x1 | id)"
    return partial(generalized, family="binomial", nodes=nodes, random=random, effects=effects)


def crossed(size: Size) -> dict[str, Any]:
    effects, random = ["Intercept | id", "Intercept | occasion"], "(1 | id) + (1 | occasion)"
    return generalized(size, "binomial", None, random, effects, crossed=["occasion"])


def three_levels(family: str, nodes: int | None) -> Any:
    def condition(size: Size) -> dict[str, Any]:
        pupils = 4 if size.subjects < 100 else 10
        units = {"school": size.subjects // pupils, **size.units(), "id": pupils}
        effects, random = ["Intercept | school", "Intercept | id"], "(1 | school) + (1 | id)"
        return generalized(size, family, nodes, random, effects, units=units)

    return condition


def multinomial(size: Size) -> dict[str, Any]:
    levels, truth = ["a", "b", "c"], {}
    for level in levels[1:]:
        truth |= {f"{level}.{name}": 0.1 for name in ["Intercept", *size.predictors]}
        truth[f"var({level}.Intercept | id)"] = size.variance * VARIANCE
    condition = size.condition("(1 | id)", {}, family="multinomial", levels=levels)
    condition["data"]["truth"] = truth
    return condition


def clustered(model: Any, size: Size, clusters: int) -> None:
    model.set_baseline_probability(0.5)
    model.set_cluster("id", ICC=ICC * size.variance, n_clusters=clusters)


def by_laplace(family: str, prepare: str = "") -> list[Any]:
    calls = {"lme4": "glmer", "glmmTMB": "glmmTMB"}
    return [in_r(name, f"{call}(formula, d, {family})", prepare) for name, call in calls.items()]


def clmm(nodes: int) -> list[Any]:
    prepare = "d$y <- ordered(d$y); d$id <- factor(d$id)"
    return [in_r("ordinal", f"clmm(formula, data = d, nAGQ = {nodes})", prepare)]


def by_gam() -> list[Any]:
    """mgcv takes a formula for each category but the first, and counts categories from 0."""
    prepare = (
        "d$y <- as.integer(d$y) - 1; d$id <- factor(d$id); "
        "each <- update(formula, ~ . - (1 | id) + s(id, bs = 're'))"
    )
    call = "gam(list(each, each[-2]), multinom(2), d, optimizer = {})"
    optimizers = {"Newton": "c('outer', 'newton')", "BFGS": "c('outer', 'bfgs')", "EFS": "'efs'"}
    return [
        in_r("mgcv", call.format(optimizer), prepare, f"mgcv, {name}")
        for name, optimizer in optimizers.items()
    ]


ROWS = [
    Row("logistic_laplace", 5, intercept("binomial", 1), [mcpower("(1|id)", "logit", clustered)]),
    Row(
        "logistic_7_nodes",
        10,
        intercept("binomial", 7),
        [mcpower("(1|id)", "logit", clustered, agq=7)],
    ),
    Row("logistic_slope", 50, slope(1), by_laplace("binomial")),
    Row("logistic_slope_default", 50, slope(None), by_laplace("binomial")),
    Row("logistic_crossed", 50, crossed, by_laplace("binomial")),
    Row("logistic_three_levels", 50, three_levels("binomial", 1), by_laplace("binomial")),
    Row("logistic_three_default", 50, three_levels("binomial", None), by_laplace("binomial")),
    Row("poisson_default", 50, intercept("poisson", None), by_laplace("poisson")),
    Row("poisson_three_default", 50, three_levels("poisson", None), by_laplace("poisson")),
    Row("negbin_default", 50, intercept("negbin", None), [NEGBIN]),
    Row("ordinal_default", 50, intercept("ordinal", None), clmm(1)),
    Row("ordinal_7_nodes", 50, intercept("ordinal", 7), clmm(7)),
    Row("multinomial_default", 50, multinomial, by_gam()),
]
