"""The mixed-effects location-scale model, by exact maximum likelihood.

For row j of a subject, with independent standard normal v (one for each scale effect) and z:

    y = x'beta + c'(A v + L z) + e        log var(e) = w'tau + a'K v

`between` multiplies the intercept's entry of c by exp(b'gamma / 2), and `scale_between` that of a
by exp(s'delta / 2). Given v this is a linear mixed model, so z is integrated exactly, and only v
by adaptive quadrature.
"""

from simstudy.fit.location_scale.estimate import fit

__all__ = ["fit"]
