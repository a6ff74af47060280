"""Ordinary least squares, on as many rows as each size has and on 100 rows."""

from dataclasses import replace
from typing import Any

from scripts.benchmark.cases import Job, Row, Size
from scripts.benchmark.peers import mcpower

MCPOWER = mcpower("", "ols")


def regression(size: Size) -> dict[str, Any]:
    """Unequal clusters give each data set its own number of rows. No variance is left to be 0."""
    units = size.units() if size.unequal else {"id": size.subjects * size.occasions}
    return size.condition("", {"Intercept": 0, "var(residual)": 1}, units=units)


def one_row_each(size: Size) -> Size:
    return replace(size, occasions=1)


def peer_at_one_row_each(job: Job) -> float:
    return MCPOWER.measure(job._replace(size=one_row_each(job.size)))


ROWS = [
    Row("ols", 1, regression, [MCPOWER]),
    Row(
        "ols_100_rows",
        1,
        lambda size: regression(one_row_each(size)),
        [MCPOWER._replace(measure=peer_at_one_row_each)],
        sizes=[Size.from_name("100x10"), Size.from_name("8predictors")],
    ),
]
