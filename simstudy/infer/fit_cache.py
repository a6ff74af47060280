"""Fits the models of one batch, each once, and again only where a comparison needs it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from simstudy.fit.estimators import fit_design
from simstudy.infer.fitted import Fitted
from simstudy.model.build import build_design
from simstudy.model.data import Batch
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Bools, Ints

Models = Mapping[str, ModelSpec]
Names = tuple[str, ...]


class FitCache:
    """`beside` names further models, whose missing rows are left out too."""

    def __init__(self, batch: Batch, models: Models, seeds: Ints | None = None) -> None:
        self.batch, self.models, self.seeds = batch, models, seeds
        self._designs: dict[tuple[str, Names], Design] = {}
        self._fits: dict[tuple[str, Names, str, int | None], Fitted] = {}

    def design(self, name: str, beside: Names = ()) -> Design:
        beside = self._lacking_rows_of(name, beside)
        if (name, beside) not in self._designs:
            keep = np.all([self._rows(other) for other in beside], axis=0) if beside else None
            self._designs[name, beside] = build_design(self.models[name], self.batch, keep)
        return self._designs[name, beside]

    def fitted(self, name: str, beside: Names = (), spec: ModelSpec | None = None) -> Fitted:
        """`spec` is the same model by another method."""
        spec, beside = spec or self.models[name], self._lacking_rows_of(name, beside)
        key = (name, beside, spec.method, spec.nagq)
        if key not in self._fits:
            design = self.design(name, beside)
            self._fits[key] = Fitted(spec, design, fit_design(design, spec, self.seeds))
        return self._fits[key]

    def adopt(self, name: str, fitted: Fitted) -> None:
        """Take over a fit that has already been made to this batch."""
        self._designs[name, ()] = fitted.design
        self._fits[name, (), fitted.spec.method, fitted.spec.nagq] = fitted

    def comparable(self, names: Names) -> list[Fitted]:
        """Fits to the same rows whose likelihoods are of one kind."""
        specs, designs = [self.models[n] for n in names], [self.design(n) for n in names]
        if specs[0].method != "mcmc":
            alike = _restricted_alike if specs[0].family == "gaussian" else _integrated_alike
            specs = alike(specs, designs)
        return [self.fitted(name, names, spec) for name, spec in zip(names, specs, strict=True)]

    def _rows(self, name: str) -> Bools:
        used = np.zeros(self.batch.n_rows, np.bool_)
        used[self.design(name).kept] = True
        return used

    def _lacking_rows_of(self, name: str, others: Names) -> Names:
        short = [other for other in others if self.design(other).bounds[-1] < self.batch.n_rows]
        return tuple(other for other in short if (self._rows(name) & ~self._rows(other)).any())


def _restricted_alike(specs: list[ModelSpec], designs: list[Design]) -> list[ModelSpec]:
    """REML only among models with the same location columns, and otherwise ML."""
    methods = {spec.method for spec in specs}
    columns = {frozenset(map(frozenset, design.location.parts)) for design in designs}
    offsets = {frozenset(spec.formula.offsets) for spec in specs}
    restricted = "reml" in methods and "ml" not in methods and len(columns) == len(offsets) == 1
    # Least squares gives the ML log-likelihood.
    kept = ("reml",) if restricted else ("ml", "ols", "wls")
    return [
        spec if spec.method in kept else for_likelihood(spec, kept[0], spec.nagq) for spec in specs
    ]


def _integrated_alike(specs: list[ModelSpec], designs: list[Design]) -> list[ModelSpec]:
    """The error of a coarse approximation cancels only against the same one."""
    from simstudy.fit.generalized import nodes_of

    nodes = [nodes_of(*pair) for pair in zip(designs, specs, strict=True) if pair[0].random]
    if len(set(nodes)) < 2:
        return specs
    fewest = min(filter(None, nodes))
    method = "laplace" if fewest == 1 else "agq"
    return [
        for_likelihood(spec, method, fewest)
        if design.random and nodes_of(design, spec) != fewest
        else spec
        for spec, design in zip(specs, designs, strict=True)
    ]


def for_likelihood(spec: ModelSpec, method: str, nagq: int | None) -> ModelSpec:
    """The model by this method, without the work that only its standard errors need."""
    return replace(
        spec, method=method, nagq=nagq, se="model", cluster=None, df="normal", interval="wald"
    )
