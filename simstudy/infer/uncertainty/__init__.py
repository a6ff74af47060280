"""Robust standard errors, degrees of freedom, and intervals."""
