"""Which way of computing the likelihood a model takes. The data play no part in this."""

from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.general.engine import General
from simstudy.fit.linear_mixed.grouped.engine import Grouped
from simstudy.fit.linear_mixed.links import Links
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec

MOST_EFFECTS = 4
# With scale predictors, `Grouped` may hold all the products of two columns for each row.
MOST_SCALED_COLUMNS, MOST_SCALE_PREDICTORS = 14, 6


def is_alone(structure: str, design: Design, spec: ModelSpec) -> bool:
    """Whether these residuals are all of V. Kenward and Roger's straight lines leave `Links`."""
    alone = spec.residual_structure == structure and not (design.random or design.scale)
    return alone and spec.df != "kenward_roger"


def choose_engine(problem: Problem) -> Engine:
    exchangeable = is_alone("cs", problem.design, problem.spec) and problem.residual.order > 1
    if problem.design.occasions and (problem.chained or exchangeable):
        return Links(problem, problem.design.occasions)
    n_scale = len(problem.scale)
    simple = (
        problem.design.occasions is None
        and problem.profiled
        and len(problem.levels) <= 1
        and problem.n_effects <= MOST_EFFECTS
        and all(term.structure == "un" for term in problem.design.random)
        and n_scale <= MOST_SCALE_PREDICTORS
        and (n_scale == 0 or problem.n_fixed + 1 + problem.n_effects <= MOST_SCALED_COLUMNS)
    )
    return Grouped(problem) if simple else General(problem)
