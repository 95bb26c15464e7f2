import ml_dtypes
import numpy as np
import pytest

from probe_tui.core.detail import census, sweep
from probe_tui.core.detail.axis_errors import measure_axes
from probe_tui.core.detail.bits import bits_of, in_one_dtype
from probe_tui.core.detail.heat import measure_heat
from probe_tui.core.detail.overlay import BEYOND, EQUAL, NONFINITE, UNKNOWN, OpenPair
from probe_tui.core.detail.plane import Plane
from probe_tui.core.detail.survey import bar_heights, survey
from probe_tui.core.detail.worst import find_worst
from probe_tui.core.options import Tolerance
from probe_tui.parsers.model.lazy import MemoryArray, PrintedArray


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    """So that small arrays cross many slab boundaries."""
    monkeypatch.setattr(sweep, "SLAB", 257)
    monkeypatch.setattr(census, "SLAB", 257)


def pair_of(golden, test, scale=1.0):
    sides = (MemoryArray(side) if isinstance(side, np.ndarray) else side for side in (golden, test))
    return OpenPair(*sides, (), scale, Tolerance())


def noisy(shape, seed=0):
    rng = np.random.default_rng(seed)
    golden = rng.normal(size=shape)
    return golden, golden + rng.normal(size=shape) * 1e-3


@pytest.mark.parametrize("cut", ["1,:,:", ":,3,:", ":,:,600", "2,5,:"])
def test_each_cell_of_the_map_is_the_maximum_of_its_block(cut):
    golden, test = noisy((3, 20, 700))
    plane = Plane.through(golden.shape).parse(cut)
    heat = measure_heat(pair_of(golden, test), plane).shrunk(7, 11)
    gap = np.abs(test - golden)[plane.window(range(plane.height), range(plane.width))]
    bands = np.split(gap.reshape(plane.height, plane.width), heat.row_starts[1:])
    expected = [[block.max() for block in np.split(band, heat.column_starts[1:], axis=1)] for band in bands]
    assert heat.error.tolist() == expected


@pytest.mark.parametrize(("value", "level"), [(1.5, BEYOND), (np.nan, NONFINITE)])
def test_one_bad_element_in_millions_shows_where_the_cursor_would(value, level, monkeypatch):
    monkeypatch.setattr(sweep, "SLAB", 1 << 18)
    golden = np.ones((1500, 2000), np.float32)
    test = golden.copy()
    test[1234, 77] = value
    heat = measure_heat(pair_of(golden, test), Plane.through(golden.shape)).shrunk(5, 30)
    assert np.argwhere(heat.level != EQUAL).tolist() == [list(heat.cell_of(1234, 77))]
    assert heat.level.max() == level


def test_the_map_is_shaded_by_size_within_the_budget_too():
    golden = np.ones((1, 4))
    pair = OpenPair(
        MemoryArray(golden), MemoryArray(golden + np.array([1e-5, 2e-4, 4e-4, 1e-3])), (), 1, Tolerance(1)
    )
    assert measure_heat(pair, Plane.through((1, 4))).shades.ravel().tolist() == [0, 1, 2, 3]


def test_the_worst_elements_come_in_the_order_of_a_stable_sort():
    golden, test = (side.round(3) for side in noisy((4, 30, 20)))
    test[3, 2, 1] = np.inf
    order = np.argsort(-np.abs(test - golden), axis=None, kind="stable")[:100]
    assert find_worst(pair_of(golden, test)) == list(zip(*np.unravel_index(order, test.shape), strict=True))
    assert find_worst(pair_of(golden, golden)) == []


def test_large_integers_are_ranked_by_their_exact_gap():
    golden = np.full(3, 2**62)
    assert find_worst(pair_of(golden, golden + np.array([1, 0, 3]))) == [(2,), (0,)]


@pytest.mark.parametrize("seed", range(5))
def test_the_tolerances_pass_and_a_tenth_less_does_not(seed):
    golden, test = noisy(2000, seed)
    errors = survey(pair_of(golden, test * 8, scale=8)).errors
    for factor, passes in ((1, True), (0.9, False)):
        assert np.allclose(test, golden, rtol=errors.rtol * factor, atol=0) == passes
        assert np.allclose(test, golden, rtol=0, atol=errors.atol * factor) == passes
    assert survey(pair_of(np.zeros(2), np.ones(2))).errors.rtol == np.inf


def test_the_histograms_are_numpys():
    golden, test = noisy(5000)
    found = survey(pair_of(golden, test))
    span = (min(golden.min(), test.min()), max(golden.max(), test.max()))
    for side, values in (("golden", golden), ("test", test)):
        assert found.histograms[side].tolist() == np.histogram(values, census.BINS, span)[0].tolist()
    first, decades = found.errors.by_decade()
    edges = np.arange(first, first + len(decades) + 1)
    assert decades.sum(axis=1).tolist() == np.histogram(np.log10(np.abs(test - golden)), edges)[0].tolist()
    assert bar_heights([np.array([10**6, 0, 0, 0, 0, 1])], 3, 8) == [[8, 0, 1]]


@pytest.mark.parametrize(("name", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_the_shares_are_those_of_a_real_cast(name, dtype):
    edges = np.array(census.FORMATS[name], np.float32)
    spread = np.exp2(np.linspace(-149, 127.999, 3000)).astype(np.float32)
    values = np.concatenate([spread, edges, np.nextafter(edges, 0), -np.nextafter(edges, np.inf), edges * 0])
    with np.errstate(over="ignore"):
        cast = np.abs(values.astype(dtype).astype(np.float64))
    subnormal = (cast > 0) & (cast < float(ml_dtypes.finfo(dtype).smallest_normal))
    expected = [values == 0, (cast == 0) & (values != 0), subnormal, np.isinf(cast)]
    assert survey(pair_of(values, None)).sides["golden"].shares(name) == [mask.mean() for mask in expected]


def test_nans_are_boxed():
    values = np.ones((3, 20, 30))
    values[1, 4:18] = np.nan
    values[0, 1, 2] = values[2, 1, 5] = -np.inf
    found = survey(pair_of(values, None)).sides["golden"]
    assert (found.nan.box, found.nan.first, found.nan.fills_box) == ("[1, 4:18, :]", (1, 4, 0), True)
    assert (found.inf.box, found.inf.count, found.inf.fills_box) == ("[:, 1, 2:6]", 2, False)


def test_cells_that_were_not_printed_are_neither_nan_nor_equal():
    golden, test = (PrintedArray((2, 4), np.array([0, 6]), np.array([1.0, last])) for last in (2.0, np.nan))
    pair = pair_of(golden, test)
    found = survey(pair)
    assert (found.sides["golden"].nan.count, found.sides["test"].nan.first) == (0, (1, 2))
    assert (measure_heat(pair, Plane.through((2, 4))).level == UNKNOWN).sum() == 6


def test_bits_are_those_of_the_stored_dtype():
    one, above = bits_of(np.float16(1)), bits_of(np.nextafter(np.float16(1), np.float16(2)))
    assert (above.digits, one.differing(above), one.steps_to(above)) == ("0 01111 0000000001", [17], 1)
    assert bits_of(ml_dtypes.bfloat16(-2)).digits == "1 10000000 0000000"
    assert bits_of(np.float32(0.0)).steps_to(bits_of(np.float32(-0.0))) == 0
    assert bits_of(np.int8(-1)).digits == "11111111"
    assert bits_of(np.str_("a")) is None


def test_two_floats_meet_in_the_dtype_with_fewer_digits():
    golden, test = map(bits_of, in_one_dtype(np.float32(1.003), ml_dtypes.bfloat16(1)))
    assert (golden.dtype, golden.differing(test)) == ("bfloat16", [])
    assert in_one_dtype(np.int8(1), np.float32(1)) is None


def test_every_pass_can_be_given_up():
    pair = pair_of(*noisy((40, 40)))
    for work in (
        survey,
        find_worst,
        lambda pair, stop: measure_heat(pair, Plane.through(pair.shape), stop),
        lambda pair, stop: measure_axes(pair, False, stop),
    ):
        answers = iter([False, True])
        with pytest.raises(sweep.Abandoned):
            work(pair, answers.__next__)
