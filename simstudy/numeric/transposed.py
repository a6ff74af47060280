"""Reading a run of a vector into each lane."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from simstudy.numeric.lanes import LANES, WIDTH, call_llvm

DEPTH = 4
# The processor cannot foresee reads that jump from run to run, so it is told of these entries.
AHEAD = 256
# Two rounds of these shuffles transpose four vectors of four.
ROUNDS = ([0, 4, 2, 6], [1, 5, 3, 7]), ([0, 1, 4, 5], [2, 3, 6, 7])


@intrinsic
def load_across(_: Any, array: Any, starts: Any, stops: Any, out: Any) -> Any:
    """Fill `DEPTH` lanes values with the entries from each lane's start, and 0 from its stop on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, word = context.make_array(array)(context, builder, values[0]).data, ir.IntType(32)
        run = ir.VectorType(ir.DoubleType(), DEPTH)

        def shuffled(first: Any, second: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(word, len(order))(order))

        firsts = builder.fptosi(values[1], ir.VectorType(word, WIDTH))
        counts, runs = builder.fsub(values[2], values[1]), []
        for lane in range(WIDTH):
            count = shuffled(counts, counts, [lane] * DEPTH)
            mask = builder.fcmp_ordered("<", run(list(map(float, range(DEPTH)))), count)
            address = builder.gep(data, [builder.extract_element(firsts, word(lane))])
            pointer = builder.bitcast(address, run.as_pointer())
            runs.append(
                call_llvm(builder, "masked.load.v4f64.p0", run, pointer, word(8), mask, run(None))
            )
            ahead = builder.bitcast(builder.gep(address, [word(AHEAD)]), cgutils.voidptr_t)
            call_llvm(builder, "prefetch.p0", ir.VoidType(), ahead, word(0), word(3), word(1))
        for apart, orders in enumerate(ROUNDS, 1):
            runs = [
                shuffled(runs[i & ~apart], runs[i | apart], orders[i & apart > 0])
                for i in range(WIDTH)
            ]
        target = context.make_array(out)(context, builder, values[3]).data
        for row in range(DEPTH):
            joined = shuffled(runs[row], runs[row + DEPTH], list(range(WIDTH)))
            builder.store(joined, cgutils.gep_inbounds(builder, target, row))

    return types.void(array, LANES, LANES, out), generate
