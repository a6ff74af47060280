import numpy as np
import pytest
from scipy import stats

from simstudy.infer.tests.tails import chi_square_p


@pytest.mark.parametrize("df", [1, 2, 3, 4, 7, 30, 1401])
def test_chi_square_tails_agree_with_scipy(df):
    statistic = np.array([0, *np.geomspace(1e-9, 3000, 200), np.inf, np.nan])
    expected = stats.chi2.sf(statistic, df)
    np.testing.assert_allclose(chi_square_p(statistic, df), expected, rtol=1e-10, atol=1e-290)
