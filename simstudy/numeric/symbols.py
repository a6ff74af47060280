"""Small matrix algebra for kernels, written in numpy's notation and unrolled as they compile.

A function of `numeric.traced` runs once, as its kernel compiles. Its numbers are then `Symbol`s,
and each sum or product of them writes one instruction. So it may use `@`, slices and Python's
loops over sizes that are compiled in, but it cannot branch on a number's value.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from simstudy.numeric.lanes import LANES, llvm, widened

# In annotations: a symbol or a plain number, and a numpy array of those.
Number = Any
Numbers = Any


class Symbol:
    """A float or lanes that the kernel will compute. `rule` gives its derivative by another."""

    def __init__(self, builder: Any, value: Any, rule: Callable[..., Number] = lambda _: 0) -> None:
        self.builder, self.value, self.rule = builder, value, cache(rule)

    def __add__(self, other: Number) -> Number:
        if isinstance(other, np.ndarray):
            return NotImplemented
        if other == 0:
            return self
        return self._with("fadd", other, lambda x: slope(self, x) + slope(other, x))

    def __mul__(self, other: Number) -> Number:
        if isinstance(other, np.ndarray):
            return NotImplemented
        if other in (0, 1):
            return self if other else 0
        return self._with("fmul", other, lambda x: slope(self, x) * other + self * slope(other, x))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Symbol":
        return Symbol(self.builder, self.builder.fneg(self.value), lambda x: -slope(self, x))

    def __sub__(self, other: Number) -> Number:
        return self + -other

    def __rsub__(self, other: Number) -> Number:
        return -self + other

    def __rtruediv__(self, other: Number) -> Number:
        value = self.builder.fdiv(self.value.type(1.0), self.value)
        inverse: Symbol = Symbol(self.builder, value, lambda x: -slope(self, x) * inverse * inverse)
        return other * inverse

    # numpy's functions of these names call them.
    def sqrt(self) -> "Symbol":
        return self._through("sqrt", lambda: 0.5 / self.sqrt())

    def sin(self) -> "Symbol":
        return self._through("sin", self.cos)

    def cos(self) -> "Symbol":
        return self._through("cos", lambda: -self.sin())

    def _through(self, function: str, outer: Callable[[], Number]) -> "Symbol":
        value = llvm(function)(self.builder, self.value)
        return Symbol(self.builder, value, lambda x: outer() * slope(self, x))

    def _with(self, instruction: str, other: Number, rule: Callable[..., Number]) -> "Symbol":
        pair = [self.value, _emitted(self.builder, other, self.value.type)]
        pair[0] = _emitted(self.builder, self, pair[1].type)
        value = getattr(self.builder, instruction)(*pair, flags=("contract",))
        return Symbol(self.builder, value, rule)


def slope(number: Number, by: Symbol) -> Number:
    """The derivative of one number by another that it was computed from."""
    if number is by:
        return 1
    return number.rule(by) if isinstance(number, Symbol) else 0


def slopes(numbers: Numbers, by: Numbers) -> Numbers:
    """The derivatives by each of a vector of symbols, on a new last axis."""
    return np.frompyfunc(slope, 2, 1).outer(np.asarray(numbers, object), by)


def mirrored(matrix: Numbers) -> Numbers:
    """The symmetric matrices with these lower triangles, so the upper ones are never computed."""
    return np.where(np.tri(matrix.shape[-1], dtype=np.bool_), matrix, matrix.mT)


def _emitted(builder: Any, number: Number, kind: Any) -> Any:
    """The number's instruction, as lanes if `kind` is that."""
    if not isinstance(number, Symbol):
        return kind(float(number))
    return widened(builder, number.value) if kind == LANES.vector else number.value
