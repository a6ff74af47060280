"""Whether one model is a special case of another."""

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.infer.terms import with_intercept
from simstudy.model.design import Design, RandomTerm, shared_rows
from simstudy.model.families import FAMILIES
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import normalise
from simstudy.model.structures import STRUCTURES
from simstudy.numeric.arrays import Bools, Floats
from simstudy.numeric.blocks import block_of_row, bounds_of

# The patterns of correlation that hold each one, beside itself and `free`.
WIDER_PATTERNS = {
    "none": ("exchangeable", "ar1", "toeplitz", "huynh_feldt"),
    "exchangeable": ("toeplitz", "huynh_feldt"),
    "ar1": ("toeplitz",),
}
# The residual structures that hold each one once a random intercept is added to it.
WITH_INTERCEPT = {"iid": ("cs", "csh", "toep", "hf"), "ar1": ("toep",)}


def structure_holds(larger: str, smaller: str) -> bool:
    """Whether one covariance structure holds another's pattern of correlations."""
    wide, narrow = STRUCTURES[larger], STRUCTURES[smaller]
    if wide.pattern == "huynh_feldt" and narrow.heterogeneous:
        return larger == smaller
    return wide.pattern in (narrow.pattern, "free", *WIDER_PATTERNS.get(narrow.pattern, ()))


class Nesting:
    """A smaller and a larger model, with their designs on sample data. Columns compare by span."""

    def __init__(self, specs: list[ModelSpec], designs: list[Design]) -> None:
        self.specs, self.designs = specs, designs
        self.places = shared_rows(*designs)

    def lacking(self) -> str | None:
        """What the smaller has that the larger cannot give, if anything."""
        (small_spec, large_spec), (small, large) = self.specs, self.designs
        if small_spec.family not in (large_spec.family, FAMILIES[large_spec.family].special_case):
            return f"the {small_spec.family} family"
        if FAMILIES[small_spec.family].has_thresholds and small.categories != large.categories:
            return "the same order of categories"
        if small_spec.weights != large_spec.weights:
            return "the same weights"
        for key in ("location", "between", "scale_between"):
            if getattr(small, key) and (name := self._term_outside(key)):
                return f"the {key} term '{name}'"
        if not (small.offset is large.offset or self._holds_offset()):
            return "the same offset"
        if not self._spans(*map(_variance_columns, self.specs, self.designs)):
            return "the same predictors of the residual variance"
        if not self._holds_residual():
            return f"the residual structure {small_spec.residual_structure}"
        for terms, wider in (
            (small.random, large.random),
            (small.scale_random, large.scale_random),
        ):
            for term in terms:
                if not self._holds_term(term, wider):
                    return f"the random term ({' + '.join(term.effects.terms)} | {term.group.name})"
        if _has_cross_correlation(small) and not _has_cross_correlation(large):
            return "the correlation of location and scale effects"
        return None

    def _outside(self, narrow: Floats, wide: Floats) -> Bools:
        """Which of the smaller model's columns add to the span of the larger one's, in turn."""
        columns = np.vstack([wide[:, self.places[1]], narrow[:, self.places[0]]])
        bounds = bounds_of(np.bincount(block_of_row(self.designs[0].bounds)[self.places[0]]))
        factor = orthonormal(np.ascontiguousarray(columns), bounds).factor
        return np.asarray(np.linalg.diagonal(factor)[:, len(wide) :].any(axis=0))

    def _spans(self, narrow: Floats, wide: Floats) -> bool:
        return not self._outside(narrow, wide).any()

    def _term_outside(self, key: str) -> str | None:
        """Names prove nothing: the units of a `lag` depend on the rest of its model."""
        narrow, wide = (with_intercept(design, key) for design in self.designs)
        outside = self._outside(narrow.values, wide.values)
        return next((name for name, own in narrow.terms.items() if outside[list(own)].any()), None)

    def _holds_offset(self) -> bool:
        small, large = (d.outcome * 0 if d.offset is None else d.offset for d in self.designs)
        gap = small.copy()
        gap[self.places[0]] -= large[self.places[1]]
        return self._spans(gap[None], with_intercept(self.designs[1]).values)

    def _holds_residual(self) -> bool:
        small, large = (spec.residual for spec in self.specs)
        if small is None or STRUCTURES[small.structure].pattern == "none":
            return True
        if large is None or set(small.subject) != set(large.subject):
            return False
        same_time = small.time == large.time or small.structure == "cs"
        return same_time and structure_holds(large.structure, small.structure)

    def _holds_term(self, term: RandomTerm, wider: tuple[RandomTerm, ...]) -> bool:
        group, names = normalise(term.group.name), term.effects.names
        wider = tuple(other for other in wider if normalise(other.group.name) == group)
        for other in wider:
            if other.structure == "un" and self._spans(term.effects.values, other.effects.values):
                return True
            if other.effects.names == names and other.structure != "un":
                if term.structure != "un" and structure_holds(other.structure, term.structure):
                    return term.structure != "hf" or other.structure == "hf"
            elif names == ("Intercept",) and other.structure in ("cs", "ar1", "hf"):
                return self._spans(term.effects.values, other.effects.values.sum(0, keepdims=True))
        if term.structure == "iid":
            return set(names) <= {name for other in wider for name in other.effects.names}
        return self._residual_holds_term(term)

    def _residual_holds_term(self, term: RandomTerm) -> bool:
        small, large = (spec.residual_structure for spec in self.specs)
        occasions = self.designs[1].occasions
        if occasions is None or normalise(occasions.subject.name) != normalise(term.group.name):
            return False
        if large == "un":
            by_occasion = _variance_columns(self.specs[1], self.designs[1])
            return self._spans(term.effects.values, by_occasion)
        return term.effects.names == ("Intercept",) and large in WITH_INTERCEPT.get(small, ())


def _variance_columns(spec: ModelSpec, design: Design) -> Floats:
    by_occasion = STRUCTURES[spec.residual_structure].heterogeneous and not design.scale
    if design.occasions and by_occasion:
        return np.eye(len(design.occasions.labels))[:, design.occasions.times]
    return with_intercept(design, "scale").values


def _has_cross_correlation(design: Design) -> bool:
    pairs = (p.effects for p in design.parameters if len(p.effects) == 2)
    return any(a.startswith("scale.") != b.startswith("scale.") for a, b in pairs)
