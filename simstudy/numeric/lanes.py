"""`Lanes`: eight numbers in one SIMD value, for kernels that work on eight units at a time.

Arithmetic and comparisons read as for a float, and mix with floats. The functions here take a
float too, so one piece of code serves both. The width is eight on every processor, where the
compiler splits it as needed, so sums keep their order.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, register_model
from numba.np.arrayobj import populate_array

from simstudy.numeric.arrays import Floats

WIDTH = 8
# In annotations: a float or lanes, and an array of either.
Lanes = Any
LaneArray = Any


class _Vector(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        super().__init__(name)
        self.vector = ir.VectorType(element, WIDTH)


LANES, MASK = _Vector("lanes", ir.DoubleType()), _Vector("mask", ir.IntType(1))
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def aligned_zeros(*shape: int) -> Floats:
    """An array that starts on a cache line, where lanes load fastest."""
    size = math.prod(shape)
    padded = np.zeros(size + WIDTH)
    start = -padded.__array_interface__["data"][0] // padded.itemsize % WIDTH
    return padded[start : start + size].reshape(shape)


def widened(builder: Any, value: Any) -> Any:
    """Emit a vector that has this value in every lane, unless it is a vector already."""
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _cast(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if kind != LANES:
        value = context.cast(builder, value, kind, types.float64)
    return widened(builder, value) if wanted == LANES else value


def elementwise(emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    """An intrinsic's signature and code, where `emit` gets all floats or all lanes."""
    wanted = LANES if LANES in kinds else types.float64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_cast(context, builder, *pair, wanted) for pair in pairs))

    return wanted(*kinds), generate


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to one of LLVM's own functions."""
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}")
    return builder.call(function, arguments)


def llvm(name: str) -> Callable[..., Any]:
    """The emitter of one of LLVM's functions of floats or vectors."""

    def emit(builder: Any, value: Any) -> Any:
        suffix = f"v{WIDTH}f64" if value.type == LANES.vector else "f64"
        return call_llvm(builder, f"{name}.{suffix}", value.type, value)

    return emit


def _operator(function: Any, emit: Callable[..., Any], result: Any, *operands: Any) -> None:
    @templates.infer_global(function)
    class Template(templates.AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            numeric = all(kind == LANES or isinstance(kind, types.Number) for kind in kinds)
            return result(*kinds) if numeric and LANES in kinds else None

    for kinds in operands:
        lower_builtin(function, *kinds)(elementwise(emit, LANES)[1])


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, instruction)(*values, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


_PAIRS = ((LANES, LANES), (LANES, types.Number), (types.Number, LANES))
for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _name), _arithmetic(_code), LANES, *_PAIRS)
    _operator(getattr(operator, f"i{_name}"), _arithmetic(_code), LANES, *_PAIRS)
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _operator(getattr(operator, _name), _comparison(_code), MASK, *_PAIRS)
_operator(operator.neg, _arithmetic("fneg"), LANES, (LANES,))
_operator(abs, llvm("fabs"), LANES, (LANES,))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane. A sum of lanes starts from `splat(0.0)`."""
    return LANES(value), elementwise(lambda _, lanes: lanes, LANES)[1]


def of_lanes(emit: Callable[..., Any]) -> Any:
    """A kernel's function of one float or of lanes, from the emitter of its instructions."""
    return intrinsic(lambda _, value: elementwise(emit, value))


def _either(symbol: str) -> Any:
    def emit(builder: Any, first: Any, second: Any) -> Any:
        return builder.select(builder.fcmp_ordered(symbol, second, first), second, first)

    return intrinsic(lambda _, first, second: elementwise(emit, first, second))


sqrt = of_lanes(llvm("sqrt"))
# Each gives its first argument where either is NaN.
maximum, minimum = _either(">"), _either("<")


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    wanted = LANES if condition == MASK or LANES in (chosen, otherwise) else types.float64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        options = (_cast(context, builder, values[i], signature.args[i], wanted) for i in (1, 2))
        return builder.select(values[0], *options)

    return wanted(condition, chosen, otherwise), generate


@intrinsic
def any_lane(_: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if condition != MASK:
            return values[0]
        bits = builder.bitcast(values[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (folded,) = values
        if value != LANES:
            return folded
        for distance in (4, 2, 1):
            order = ir.VectorType(ir.IntType(32), WIDTH)([i ^ distance for i in range(WIDTH)])
            folded = builder.fadd(folded, builder.shuffle_vector(folded, folded, order))
        return builder.extract_element(folded, ir.IntType(32)(0))

    return types.float64(value), generate


def _lane_array(context: Any, builder: Any, kind: Any, data: Any, shape: list, meminfo: Any) -> Any:
    itemsize = context.get_constant(types.intp, 8 * WIDTH if kind.dtype == LANES else 8)
    strides = [itemsize]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, itemsize, meminfo)
    return array._getvalue()


@intrinsic
def as_lanes(_: Any, array: Any) -> Any:
    """View contiguous floats of shape (..., WIDTH) as lanes of shape (...)."""
    if array.layout != "C" or array.dtype != types.float64:
        return None
    kind = types.Array(LANES, array.ndim - 1, "C", aligned=False)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        shape = cgutils.unpack_tuple(builder, source.shape)[:-1]
        view = _lane_array(context, builder, kind, source.data, shape, source.meminfo)
        if context.enable_nrt:
            context.nrt.incref(builder, kind, view)
        return view

    return kind(array), generate


@intrinsic(prefer_literal=True)
def local(_: Any, fill: Any, *extents: Any) -> Any:
    """A small array on the stack, full of `fill`. Each extent is a constant.

    Where its loops unroll it lives in registers. It must not outlive the calling function.
    """
    if not all(isinstance(extent, types.IntegerLiteral) for extent in extents):
        return None
    sizes = [extent.literal_value for extent in extents]
    kind = types.Array(LANES if fill == LANES else types.float64, len(sizes), "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, count = _cast(context, builder, values[0], fill, kind.dtype), math.prod(sizes)
        data = cgutils.alloca_once(builder, value.type, size=max(count, 1))
        with cgutils.for_range(builder, context.get_constant(types.intp, count)) as loop:
            builder.store(value, builder.gep(data, [loop.index]))
        shape = [context.get_constant(types.intp, size) for size in sizes]
        return _lane_array(context, builder, kind, data, shape, None)

    return kind(fill, types.StarArgTuple.from_types(extents)), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), LANES.vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array[start:start + WIDTH]` of a contiguous vector of floats. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8)

    return (LANES(array, types.intp), generate) if array.layout == "C" else None


@intrinsic
def load_some(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Up to `count` floats of a contiguous array from the flat index `start`, and then zeros."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = widened(builder, values[2])
        mask = builder.icmp_signed("<", limit.type(list(range(WIDTH))), limit)
        address = _address(context, builder, signature, values)
        arguments = [address, ir.IntType(32)(8), mask, LANES.vector(None)]
        return call_llvm(builder, f"masked.load.v{WIDTH}f64.p0", LANES.vector, *arguments)

    return (LANES(array, types.intp, types.intp), generate) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=8)

    return (types.void(array, types.intp, LANES), generate) if array.layout == "C" else None
