import numpy as np
import pytest

from simstudy.numeric.elementary import exp
from simstudy.numeric.lanes import WIDTH
from simstudy.numeric.traced import attempts, call, lanes, loop, scratch, summed, traced, when


def gram(order, vectors, out):
    """The sum of v v' over the exps of the first half of the vectors."""
    vectors, half = lanes(vectors).of(order), out[1]
    kept = scratch(*vectors.extents, shape=(order,))
    yield
    for index in loop(*vectors.extents):
        kept[index] = [call(exp, entry) for entry in vectors[index]]
    squares = (np.outer(kept[index], kept[index]) for index in loop(half))
    lanes(out[0]).of(order, order)[()] = summed(squares, order, order)


@pytest.mark.parametrize("count", [0, 2, 5000])
def test_loops_and_scratch_serve_any_size(count):
    vectors, out = np.random.default_rng(0).random((count, 3, WIDTH)), np.empty((3, 3, WIDTH))
    traced(gram, 3)(vectors, (out, count // 2))
    first = np.exp(vectors[: count // 2])
    assert out == pytest.approx(np.einsum("nal,nbl->abl", first, first))


def copy_until(source, target, last):
    yield
    for column in loop(source.extents[1]):
        for finish in attempts(3):
            target[column, 0] += source.T.after(0, 1)[column, 0]
            with when(column > last):
                finish()


def test_views_and_early_ends():
    source, target = np.arange(8.0).reshape(2, 4), np.zeros((4, 2))
    traced(copy_until)(source, target, 1)
    assert target.T.tolist() == [[12, 15, 6, 7], [0, 0, 0, 0]]
