"""The figures by row and by column."""

import numpy as np
import pytest
from builders import compare_arrays
from traces import off

from probe_tui.core.measure.rows import Grid, RowErrors


def figures(golden, test, chunk=1 << 20):
    rows = RowErrors(golden.shape)
    size, golden, test = (
        rows.grid.in_whole_lines(chunk),
        golden.ravel().astype(float),
        test.ravel().astype(float),
    )
    for start in range(0, golden.size, size):
        part = slice(start, start + size)
        rows.add(start, golden[part], (test - golden)[part], np.abs(golden[part]).max())
    return rows.figures()


@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((), (1, 1, 1, 1)),
        ((768,), (1, 1, 1, 768)),
        ((2, 9, 16), (2, 1, 9, 16)),
        ((2, 9, 15), (1, 1, 2, 135)),  # too short a row
        ((2, 12, 9, 64), (2, 12, 9, 64)),
    ],
)
def test_what_a_row_is(shape, grid):
    assert Grid.of(shape) == grid


@pytest.mark.parametrize("chunk", [1, 1000, 1 << 20])
@pytest.mark.parametrize("shape", [(3, 11, 32), (3, 4, 11, 8)])
def test_they_equal_the_reference_in_any_chunks(shape, chunk):
    chance = np.random.default_rng(0)
    golden = chance.normal(size=shape)
    test = golden * 1.01 + chance.normal(size=shape) * 0.02
    ours, gaps = (np.moveaxis(it, -2, 1).reshape(33, 32) for it in (golden, test - golden))
    errors = np.linalg.norm(gaps, axis=1) / np.linalg.norm(ours, axis=1)
    found = figures(golden, test, chunk)
    assert found["median_error"] == pytest.approx(np.median(errors))
    assert found["slope"] == pytest.approx(np.median((gaps * ours).sum(1) / (ours**2).sum(1)))
    assert (found["worst_row"], found["worst_row_error"]) == pytest.approx((errors.argmax(), errors.max()))
    start = np.unravel_index(Grid.of(shape).start_of(found["worst_row"]), shape)
    assert (start[0], start[-2]) == divmod(errors.argmax(), 11)


def test_a_row_counts_as_at_least_a_tenth_of_the_median_one():
    golden = np.ones((9, 16))
    golden[4] = 1e-6
    assert figures(golden, golden + 0.01 * (golden < 1))["worst_row_error"] == pytest.approx(0.1)


def test_the_worst_line_is_held_against_the_large_ones():
    golden = np.ones((101, 64)) * np.arange(1, 102)[:, None]
    test = golden.copy()
    test[0] = 0
    assert figures(golden, test)["line_error"] == pytest.approx(1 / 91)


@pytest.mark.parametrize(("tokens", "error"), [(8, 1), (2, 0.5)])
def test_eight_columns_count_together_and_more_if_they_are_short(tokens, error):
    golden = np.ones((tokens, 256))
    test = golden.copy()
    test[:, 32:40] = 0
    assert figures(golden, test)["line_error"] == pytest.approx(error)


@pytest.mark.parametrize("filler", [100, -1e4, 1e9, np.finfo(np.float32).max])
@pytest.mark.parametrize(("error", "verdict"), [(1e-6, "close"), (1e-4, "differs")])
def test_a_filler_hides_no_other_element(tmp_path, filler, error, verdict):
    scores = off(error, shape=(32, 32))
    golden, test = (np.where(np.tri(32) > 0, it, np.float32(filler)) for it in (scores.golden, scores.test))
    assert compare_arrays(tmp_path, {"x": golden}, {"x": test}).rows[0].verdict == verdict


@pytest.mark.parametrize(("peak", "is_shrunk"), [(200, False), (300, True)])
def test_a_lone_large_value_is_a_filler_only_far_beyond_the_others(peak, is_shrunk):
    golden = np.ones((1, 256))
    golden[0, 0] = peak
    assert (figures(golden, np.where(golden > 1, golden, 1.1))["median_error"] > 0.09) == is_shrunk


def test_columns_that_are_zero_on_paper_set_no_scale():
    golden = np.concatenate([np.full(128, 1e-9), np.ones(64)])
    assert figures(golden, np.where(golden < 1, 0, golden))["line_error"] < 1e-8
