"""Posterior sampling for any model whose estimator gives a `Likelihood`.

The random effects are already integrated out of it, so what is left has few dimensions and is
not far from normal. A proposal is fitted to that posterior, and the chains pass through draws from
it. No such draw depends on the last, so whole chains are evaluated in one call.
"""

from simstudy.fit.mcmc.estimate import fit

__all__ = ["fit"]
