"""The Type III hypothesis of a term, which does not depend on how its factors are coded."""

from collections.abc import Sequence

import numpy as np

from simstudy.infer.terms import match_term, named_matrices
from simstudy.infer.tests.contrasts import Hypothesis
from simstudy.model.design import Design, Matrix
from simstudy.model.naming import category_prefixes
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats


def effects(design: Design) -> dict[str, tuple[str, str]]:
    """Each term that has a test, such as `scale.arm`, split into its prefix and its name."""
    return {
        prefix + term: (prefix, term)
        for prefix, matrix in named_matrices(design).items()
        for term in matrix.terms
    }


def effect_hypothesis(effect: str, spec: ModelSpec, design: Design) -> Hypothesis:
    """A multinomial model's term is tested for all the categories at once."""
    valid = effects(design)
    prefix, term = valid[match_term(effect, valid)]
    matrix = named_matrices(design)[prefix]
    prefixes = [prefix] if prefix else category_prefixes(spec, design)
    names = [parameter.name for parameter in design.parameters]
    block = np.kron(np.eye(len(prefixes)), type_three(matrix, matrix.terms[term]))
    rows, start = np.zeros((len(block), len(names))), names.index(prefixes[0] + matrix.names[0])
    rows[:, start : start + block.shape[1]] = block
    own = [names.index(each + matrix.names[j]) for each in prefixes for j in matrix.terms[term]]
    return Hypothesis(rows, own=own)


def type_three(matrix: Matrix, columns: Sequence[int]) -> Floats:
    """Orthonormal contrasts of a term's cell means, over equally weighted other factors.

    Numbers that are not in the term stand at 0.
    """
    levels, parts = matrix.levels, [dict(column) for column in matrix.parts]
    numbers = [{pair for pair in column.items() if pair[0] not in levels} for column in parts]
    codings = {}
    for factor in filter(levels.__contains__, parts[columns[0]]):
        whole = len({parts[column][factor] for column in columns}) == len(levels[factor])
        codings[factor] = (np.eye if whole else orthonormal_contrasts)(len(levels[factor]))

    def weights(column: dict[str, str]) -> Floats:
        found = np.ones(1)
        for factor, coding in codings.items():
            place = [levels[factor].index(column[factor])] if factor in column else slice(None)
            found = np.kron(found, coding[:, place].sum(axis=1).round(14))
        return found / np.prod([len(levels.get(name, [0])) for name in column.keys() - codings])

    cells = np.stack([weights(column) for column in parts], axis=1)
    own = dict.fromkeys(frozenset(numbers[column]) for column in columns)
    rows = np.vstack([cells * [key == other for other in numbers] for key in own])
    # Without its margins, a term may have lost a cell to the intercept.
    return rows if len(rows) == len(columns) else np.eye(len(parts))[list(columns)]


def orthonormal_contrasts(size: int) -> Floats:
    """Helmert's: each level against the mean of those before it."""
    rows = (np.diag(np.arange(size)) - np.tri(size, k=-1))[1:]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
