"""Linear mixed models, and regression with structured residuals, by ML or REML."""

from simstudy.fit.linear_mixed.fitter import check_identified, fit

__all__ = ["check_identified", "fit"]
