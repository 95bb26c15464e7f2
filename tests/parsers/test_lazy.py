import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from probe_tui.parsers.model.lazy import MemoryArray, rechunk, slabs

GRIDS = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5).map(
    lambda shape: np.arange(np.prod(shape, dtype=int)).reshape(shape)
)


def cut(count, size):
    return [list(range(start, min(start + size, count))) for start in range(0, count, size)]


@given(GRIDS, st.integers(1, 40))
def test_slabs_cover_an_array_in_order_within_the_limit(values, limit):
    pieces = [values[window].ravel().tolist() for window in slabs(values.shape, limit)]
    assert all(0 < len(piece) <= limit for piece in pieces)
    assert [value for piece in pieces for value in piece] == list(range(values.size))


@given(st.lists(st.integers(0, 20), min_size=1), st.integers(1, 15))
def test_rechunk_cuts_exact_sizes(lengths, size):
    pieces = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    assert [chunk.tolist() for chunk in rechunk(pieces, size)] == cut(sum(lengths), size)


@given(GRIDS, st.integers(1, 40))
def test_a_memory_array_is_its_values(values, size):
    array = MemoryArray(values)
    assert isinstance(array.load(), np.ndarray)
    assert array.load().shape == array.shape == values.shape
    assert [chunk.tolist() for chunk in array.chunks(size)] == cut(values.size, size)
