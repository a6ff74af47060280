"""Whole kernels in numpy's notation: `symbols`, with loops over sizes that are not compiled in.

A traced function runs once, as its kernel compiles. The body of a `for` over `loop` or of a
`with when` is then written once, and a number made there is of no use after it: a `variable`
carries one out. What must branch on a number is an `@inline` function, reached through `call`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial, partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable

from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.lanes import LANES, WIDTH, aligned_zeros, as_lanes, total, widened
from simstudy.numeric.linalg import pivot_scaling
from simstudy.numeric.symbols import Number, Numbers, Symbol

# The kernel that is being written: numba compiles one at a time.
_now = SimpleNamespace()


class Value:
    """A whole number or a condition that the kernel will compute."""

    def __init__(self, kind: Any, value: Any) -> None:
        self.kind, self.value = kind, value

    def _with(self, instruction: str, other: Number) -> "Value":
        return Value(self.kind, getattr(_now.builder, instruction)(self.value, _unwrap(other)[1]))

    __add__ = __radd__ = partialmethod(_with, "add")
    __mul__ = __rmul__ = partialmethod(_with, "mul")
    __sub__, __mod__ = partialmethod(_with, "sub"), partialmethod(_with, "urem")

    def __gt__(self, other: Number) -> "Value":
        return Value(types.boolean, _now.builder.icmp_signed(">", self.value, _unwrap(other)[1]))

    def __lt__(self, other: Number) -> "Value":
        return Value(*_unwrap(other)) > self

    def at_most(self, other: Number) -> "Value":
        least = _now.builder.select((self > other).value, _unwrap(other)[1], self.value)
        return Value(self.kind, least)


@dataclass
class Array:
    """A view of memory. Its `extents` take indices, and each item has a known `shape`."""

    start: Any
    extents: tuple
    strides: tuple
    shape: tuple[int, ...] = ()
    # Its numba type and instruction, if it is a whole array that numba knows.
    whole: Any = None

    @classmethod
    def contiguous(cls, start: Any, extents: tuple, shape: tuple = ()) -> "Array":
        strides = (math.prod(extents[k + 1 :] + shape) for k in range(len(extents)))
        return cls(start, extents, tuple(strides), shape)

    @property
    def T(self) -> "Array":
        return Array(self.start, self.extents[::-1], self.strides[::-1], self.shape)

    def of(self, *shape: int) -> "Array":
        """With its last axes as the shape of an item."""
        return Array.contiguous(self.start, self.extents[: -len(shape)], shape)

    def after(self, *indices: Number) -> "Array":
        """With this item as its first."""
        offset = _unwrap(sum(map(operator.mul, indices, self.strides)))[1]
        return replace(self, start=_now.builder.gep(self.start, [offset], inbounds=True))

    def clear(self) -> None:
        """Of a contiguous one."""
        for index in loop(math.prod(self.extents)):
            Array.contiguous(self.start, (1,), self.shape)[index] = 0

    def __getitem__(self, index: Any) -> Numbers:
        if isinstance(index, np.ndarray):
            return np.frompyfunc(self.__getitem__, 1, 1)(index)
        start, used = self._find(index)
        if used < len(self.extents):
            return Array(start, self.extents[used:], self.strides[used:], self.shape)
        loaded = [_number(_now.builder.load(place, align=8)) for place in self._places(start)]
        return np.array(loaded, object).reshape(self.shape)[()]

    def __setitem__(self, index: Any, numbers: Numbers) -> None:
        if isinstance(index, np.ndarray):
            return np.frompyfunc(self.__setitem__, 2, 1)(index, numbers)
        places = self._places(self._find(index)[0])
        in_lanes = self.start.type.pointee == LANES.vector
        for place, number in zip(places, np.broadcast_to(numbers, self.shape).flat, strict=True):
            value = _unwrap(number * 1.0)[1]
            _now.builder.store(widened(_now.builder, value) if in_lanes else value, place, 8)

    def _find(self, index: Any) -> tuple[Any, int]:
        indices = index if isinstance(index, tuple) else (index,)
        return self.after(*indices).start, len(indices)

    def _places(self, start: Any) -> list[Any]:
        return [cgutils.gep_inbounds(_now.builder, start, k) for k in range(math.prod(self.shape))]


def lanes(array: Array) -> Array:
    return call(as_lanes, array)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Of anything that numba compiles."""
    context, (kinds, values) = _now.context, zip(*map(_unwrap, arguments), strict=True)
    callee = context.typing_context.resolve_value_type(function)
    signature = context.typing_context.resolve_function_type(callee, kinds, {})
    result = context.get_function(callee, signature)(_now.builder, values)
    return _wrap(signature.return_type, result)


def each(function: Callable[..., Any], *arrays: Any) -> Numbers:
    """`call` for each entry, as numpy broadcasts."""
    return np.frompyfunc(partial(call, function), len(arrays), 1)(*arrays)


def totals(numbers: Numbers) -> Numbers:
    """The sum of each one's lanes."""
    return each(total, np.multiply(numbers, 1.0))


def root_of(matrix: Numbers) -> Numbers:
    """Cholesky's factor, with a column of zeros for each pivot that is not positive."""
    root = np.zeros_like(matrix)
    for a in range(len(matrix)):
        rest = matrix[a:, a] - root[a:] @ root[a]
        root[a:, a] = rest * call(pivot_scaling, rest[0], matrix[a, a])
    return root


def loop(*limits: Number) -> Iterator[Value]:
    """As `range`."""
    given = slice(*limits)
    start, stop, step = (_unwrap(own)[1] for own in (given.start or 0, given.stop, given.step or 1))
    with cgutils.for_range_slice(_now.builder, start, stop, step) as (index, _):
        yield Value(types.int64, index)


def attempts(count: int) -> Iterator[Callable[[], None]]:
    """A loop that gives the function which ends it."""
    with cgutils.for_range(_now.builder, _unwrap(count)[1]) as running:
        yield running.do_break


def when(condition: Value | bool) -> Any:
    return _now.builder.if_then(call(bool, condition).value)


def variable(first: Numbers) -> Array:
    """Lanes in registers, which `[()]` reads and writes."""
    room = cgutils.alloca_once(_now.builder, LANES.vector, max(np.size(first), 1))
    made = Array(room, (), (), np.shape(first))
    made[()] = first
    return made


def summed(terms: Iterable[Numbers], *shape: int) -> Numbers:
    """The sum of a generator over a `loop`."""
    total = variable(np.zeros(shape))
    for term in terms:
        total[()] += term
    return total[()]


def scratch(*extents: Number, shape: tuple[int, ...] = ()) -> Array:
    """Lanes that hold anything at first. A kernel asks for all of them before it yields."""
    start = _now.scratch.after(_now.used).start
    _now.used += math.prod(extents) * math.prod(shape)
    return Array.contiguous(start, extents, shape)


@cache
def traced(function: Callable[..., Iterator[None]], *fixed: Any) -> Callable[..., None]:
    """The kernel of `function(*fixed, *arguments)`, which yields once: see `scratch`."""

    def body(room: Any, arguments: Any) -> Value:
        _now.scratch, _now.used = lanes(room), Value(*_unwrap(1))
        next(steps := function(*fixed, *arguments))
        with when(_now.scratch.extents[0] + 1 > _now.used):
            next(steps, None)
        return _now.used

    @lower_builtin(body, types.Array, types.BaseTuple)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _now.context, _now.builder = context, builder
        return body(*map(_wrap, signature.args, values)).value

    type_callable(body)(lambda _: lambda room, arguments: types.int64)
    kernel: Any = lean_kernel(lambda room, arguments: body(room, arguments))
    usual = 0

    def run(*given: Any) -> None:
        """With too little room, the kernel only says how much it needs."""
        nonlocal usual
        room = usual
        while (needed := kernel(aligned_zeros(room, WIDTH), given)) > room:
            room = needed
        usual = needed

    return run


def _number(value: Any) -> Number:
    whole = value.type == cgutils.intp_t
    return Value(types.int64, value) if whole else Symbol(_now.builder, value)


def _wrap(kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        assert kind.layout == "C"
        array = _now.context.make_array(kind)(_now.context, _now.builder, value)
        extents = tuple(map(_number, cgutils.unpack_tuple(_now.builder, array.shape)))
        return replace(Array.contiguous(array.data, extents), whole=(kind, value))
    if isinstance(kind, types.BaseTuple):
        members = map(_wrap, kind, cgutils.unpack_tuple(_now.builder, value))
        return kind.instance_class(*members) if hasattr(kind, "fields") else tuple(members)
    return _number(value) if kind in (LANES, types.float64) else Value(kind, value)


def _unwrap(given: Any) -> tuple[Any, Any]:
    """Its numba type and its instruction."""
    if isinstance(given, Symbol):
        return LANES if given.value.type == LANES.vector else types.float64, given.value
    if isinstance(given, Value | Array):
        return given.whole if isinstance(given, Array) else (given.kind, given.value)
    if isinstance(given, tuple):
        kinds, values = zip(*map(_unwrap, given), strict=True)
        kind = types.BaseTuple.from_types(kinds, type(given))
        return kind, _now.context.make_tuple(_now.builder, kind, values)
    kind = types.float64 if isinstance(given, float) else types.int64
    return kind, _now.context.get_constant(kind, given + 0)
