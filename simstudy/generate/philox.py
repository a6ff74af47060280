"""Uniform and normal numbers from Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011).

A number is a function of the key, the replication and its place in the data set, so a data set
is the same in any batch. Each step makes sixteen numbers, from eight counters side by side.
"""

import math
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import log_of_positive, polynomial
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import LANES, WIDTH, load, sqrt, store

STEP = 2 * WIDTH
ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
BITS_OF_ONE = 0x3FF0000000000000
# In powers of t^2: sin(pi t) / t and cos(pi t), to rounding error for |t| up to a half.
SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))
COSINE = tuple((-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k) for k in range(11))


@intrinsic
def philox(_: Any, key: Any, block: Any, replication: Any) -> Any:
    """Two lanes of uniforms in (0, 1), from the counters (block + lane, replication)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), WIDTH)

        def spread(value: Any) -> Any:
            first = builder.insert_element(words(ir.Undefined), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

        # A 32-bit word sits in the low half of a lane; what lies above it is ignored.
        def low(word: Any) -> Any:
            return builder.and_(word, words(0xFFFFFFFF))

        def high(word: Any) -> Any:
            return builder.lshr(word, words(32))

        def uniform(upper: Any, lower: Any) -> Any:
            bits = builder.lshr(builder.or_(builder.shl(upper, words(32)), low(lower)), words(12))
            number = builder.bitcast(builder.or_(bits, words(BITS_OF_ONE)), LANES.vector)
            return builder.fsub(number, LANES.vector(1 - 2.0**-53))

        k0, c0, c2 = map(spread, values)
        c0 = builder.add(c0, words(list(range(WIDTH))))
        k1, c1, c3 = high(k0), high(c0), high(c2)
        for _ in range(ROUNDS):
            first = builder.mul(low(c0), words(MULTIPLIERS[0]))
            second = builder.mul(low(c2), words(MULTIPLIERS[1]))
            c0, c2 = (
                builder.xor(high(second), builder.xor(c1, k0)),
                builder.xor(high(first), builder.xor(c3, k1)),
            )
            c1, c3 = second, first
            k0, k1 = builder.add(k0, words(KEY_STEPS[0])), builder.add(k1, words(KEY_STEPS[1]))
        pair = [uniform(c0, c1), uniform(c2, c3)]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(LANES, 2)(types.int64, types.int64, types.int64), generate


@inline
def _box_muller(out: Floats, place: int, mean: float, sd: float) -> None:
    """From the logs of eight uniforms, and the eight uniforms after them."""
    radius = sqrt(-2.0 * load(out, place)) * sd
    # Half the angle keeps both series short, with no reduction by quadrant.
    turn = load(out, place + WIDTH) - 0.5
    sine, cosine = turn * polynomial(SINE, turn * turn), polynomial(COSINE, turn * turn)
    store(out, place, mean + radius * (1.0 - 2.0 * sine * sine))
    store(out, place + WIDTH, mean + radius * (2.0 * sine * cosine))


@lean_kernel
def fill(
    key: int, replications: Ints, bounds: Ints, normal: bool, mean: float, sd: float, out: Floats
) -> None:
    """Fill each data set's part of `out`, which has `STEP` spare places at its end."""
    for data_set in range(len(replications)):
        start, stop = bounds[data_set], bounds[data_set + 1]
        for place in range(start, stop, STEP):
            first, second = philox(key, (place - start) // 2, replications[data_set])
            store(out, place, first)
            store(out, place + WIDTH, second)
        if normal:
            # In a loop of their own, the logs of several steps are under way at once.
            for place in range(start, stop, STEP):
                store(out, place, log_of_positive(load(out, place)))
            for place in range(start, stop, STEP):
                _box_muller(out, place, mean, sd)
