"""The p-values of F and chi-square statistics."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from simstudy.numeric.arrays import Floats
from simstudy.numeric.student import two_sided_p


class FTest(NamedTuple):
    """One entry for each data set. With an infinite `den_df`, `df` times F is a chi-square."""

    statistic: Floats
    df: Floats
    den_df: Floats
    p: Floats

    @property
    def measures(self) -> dict[str, Floats]:
        """As a study stores it."""
        return {"estimate": self.statistic, "df": self.den_df, "p": self.p}


def f_test(statistic: Floats, df: Floats | float, den_df: Floats) -> FTest:
    limit = scipy.special.chdtrc(df, df * statistic)
    p = np.where(np.isinf(den_df), limit, scipy.special.fdtrc(df, den_df, statistic))
    return FTest(statistic, np.broadcast_to(np.float64(df), p.shape), den_df, p)


@np.errstate(divide="ignore")
def chi_square_p(statistic: Floats, df: int) -> Floats:
    """The finite series for a whole df, which spares a small study the import of scipy's."""
    statistic = statistic.clip(0, 1e300)
    p = two_sided_p(np.sqrt(statistic), np.inf) if df % 2 else np.exp(-statistic / 2)
    for shape in np.arange(df / 2 - 1, 0, -1):
        p += np.exp(shape * np.log(statistic / 2) - statistic / 2 - math.lgamma(shape + 1))
    return np.minimum(p, 1)
