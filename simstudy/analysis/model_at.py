"""A model at one value of its parameters: its linear predictors and their covariances."""

import numpy as np

from simstudy.model.design import Design, RandomTerm
from simstudy.model.families import FAMILIES
from simstudy.model.naming import category_prefixes, term_parameters
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import STRUCTURES
from simstudy.numeric.arrays import Floats


class ModelAt:
    """The values may be estimates or truths. Only a multinomial model has several predictors."""

    def __init__(self, spec: ModelSpec, design: Design, values: Floats) -> None:
        self.spec, self.design, self.family = spec, design, FAMILIES[spec.family]
        self.prefixes = category_prefixes(spec, design)
        self.kinds = np.array([parameter.kind for parameter in design.parameters])
        # A correlation with a zero variance has no value, and any will do.
        self.values = np.where(self.kinds == Kind.CORRELATION, np.nan_to_num(values), values)
        # The family's own parameters: its thresholds, or its shape.
        self.own = self.of_kind(Kind.THRESHOLD, Kind.POSITIVE)

    def of_kind(self, *kinds: Kind) -> Floats:
        return self.values[np.isin(self.kinds, kinds)]

    def fixed(self, columns: Floats) -> Floats:
        """From the location's (columns, points) to (points, predictors), without any offset."""
        return (self.of_kind(Kind.LOCATION).reshape(len(self.prefixes), -1) @ columns).T

    def covariance(self, term: RandomTerm, columns: Floats, prefix: str = "") -> Floats:
        """From a random term's (effects, points) to its z'G z: (points, predictors, predictors)."""
        own = term_parameters(term, [prefix] if prefix else self.prefixes)
        values = self.values[[self.design.parameters.index(parameter) for parameter in own]]
        width, size = len(self.prefixes), len(columns)
        matrix = STRUCTURES[term.structure].matrix(values, width * size)
        return np.einsum(
            "ip,aibp->pab", columns, matrix.reshape(width, size, width, size) @ columns
        )
