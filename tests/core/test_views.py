"""Any chain of views reads as NumPy would have computed it."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probe_tui.core.views import operations as views
from probe_tui.core.views import rearranging
from probe_tui.parsers.containers import StoredArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import MemoryArray, PrintedArray, whole

SHAPES = st.lists(st.integers(1, 4), max_size=3).map(tuple)


def draw_window(draw, shape):
    return tuple(slice(*sorted(draw(st.lists(st.integers(0, n), min_size=2, max_size=2)))) for n in shape)


def draw_step(draw, view, expected):
    """One more view, and the same done to the array."""
    kind = draw(
        st.sampled_from(
            ["reshape", "permute", "cut", "add", *["join", "gather"] * bool(expected.size and expected.ndim)]
        )
    )
    if kind == "reshape":
        factor = draw(st.sampled_from([n for n in (1, 2, 3, 4) if expected.size % n == 0]))
        shape = tuple(draw(st.permutations([factor, expected.size // factor, 1])))
        return views.reshape(view, shape), expected.reshape(shape)
    if kind == "permute":
        axes = tuple(draw(st.permutations(range(expected.ndim))))
        return views.permute(view, axes), expected.transpose(axes)
    if kind == "cut":
        window = draw_window(draw, expected.shape)
        return views.cut(view, window), np.asarray(expected[window])
    if kind == "add":
        return views.add([view, view, view], 2), np.asarray(expected * 1.5)
    axis = draw(st.integers(0, expected.ndim - 1))
    if kind == "gather":
        indices = np.array(draw(st.lists(st.integers(0, expected.shape[axis] - 1), max_size=5)), np.int64)
        return views.gather(view, indices, axis), expected.take(indices, axis)
    groups = 2 if expected.shape[axis] % 2 == 0 and draw(st.booleans()) else 1
    pieces = [piece for piece in np.split(expected, groups, axis) for _ in range(2)]
    return views.join([view, view], axis, groups), np.concatenate(pieces, axis)


def draw_chain(data, view, expected):
    for _ in range(data.draw(st.integers(1, 4))):
        view, expected = draw_step(data.draw, view, expected)
    return pickle.loads(pickle.dumps(view)).resolve(), expected


@given(SHAPES, st.data())
def test_windows_chunks_and_load_agree_with_numpy(shape, data):
    values = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    array, expected = draw_chain(data, MemoryArray(values), values)
    window = draw_window(data.draw, expected.shape)
    assert array.shape == expected.shape
    np.testing.assert_array_equal(array.load(), expected, strict=True)
    np.testing.assert_array_equal(array.window(window), expected[window], strict=True)
    chunks = list(array.chunks(5))
    assert [value for chunk in chunks for value in chunk] == expected.reshape(-1).tolist()
    assert all(len(chunk) == 5 for chunk in chunks[:-1])


@given(SHAPES, st.data())
def test_printed_cells_move_along(shape, data):
    values = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    places = np.arange(0, values.size, 2)
    printed = PrintedArray(shape, places, values.reshape(-1)[places])
    array, expected = draw_chain(data, printed, np.where(values % 2, np.nan, values))
    cells = array.printed
    np.testing.assert_array_equal(cells.load(), expected)
    np.testing.assert_array_equal(cells.known(whole(cells.shape)), ~np.isnan(expected))


def test_row_sums_survive_only_where_the_rows_do():
    rows = np.arange(6.0).reshape(2, 3)
    printed = PrintedArray(
        (2, 3), np.array([0]), np.array([0.0]), 0, np.arange(2), rows.sum(1), (rows**2).sum(1)
    )
    assert views.gather(printed, np.array([1, 1, 0])).sums.tolist() == [12, 12, 3]
    assert views.join([printed, printed], 0).sums.tolist() == [3, 12, 3, 12]
    assert views.join([printed, printed], 1).sums.tolist() == [6, 24]
    assert views.reshape(printed, (1, 2, 3)).sum_rows.tolist() == [0, 1]
    for cut_across in (views.permute(printed, (1, 0)), views.cut(printed, (slice(0, 2), slice(0, 2)))):
        assert not len(cut_across.sums)


def test_a_view_reads_nothing_until_it_is_asked(tmp_path):
    view = views.permute(views.reshape(StoredArray(str(tmp_path / "later.npy")), (2, 3)), (1, 0))
    np.save(tmp_path / "later.npy", np.arange(6))
    assert view.resolve().load().tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_column_of_a_reshaped_array_is_read_in_bounded_pieces(monkeypatch):
    monkeypatch.setattr(rearranging, "SLAB_ELEMENTS", 256)
    sizes = []

    class Counting(MemoryArray):
        def window(self, index):
            sizes.append(super().window(index).size)
            return super().window(index)

    matrix = views.reshape(Counting(np.arange(10_000)), (100, 100)).resolve()
    assert matrix.window((slice(0, 100), slice(7, 8))).reshape(-1).tolist() == list(range(7, 10_000, 100))
    assert max(sizes) <= 256


@pytest.mark.parametrize(
    "make",
    [
        lambda a: views.reshape(a, (5,)),
        lambda a: views.permute(a, (0, 0)),
        lambda a: views.cut(a, (slice(0, 3), slice(0, 3))),
        lambda a: views.join([a, views.permute(a, (1, 0))], 0),
        lambda a: views.join([a, a], 1, groups=2),
        lambda a: views.add([a, views.permute(a, (1, 0))]),
        lambda a: views.gather(a, np.array([2])),
    ],
)
def test_what_does_not_fit_names_the_shape(make):
    with pytest.raises(DumpError, match=r"shapes? \[2, 3\]"):
        make(MemoryArray(np.zeros((2, 3)))).resolve()
