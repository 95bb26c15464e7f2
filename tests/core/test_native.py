"""The C loop gives the figures that NumPy gives, with each set of vector instructions."""

import math
import os
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rounds import rounds

from probe_tui.core.measure import native
from probe_tui.core.measure.rows import RowErrors
from probe_tui.core.measure.values import measure, row_errors
from probe_tui.core.options import Tolerance
from probe_tui.parsers.model.lazy import MemoryArray

pytestmark = pytest.mark.skipif(not native.is_used, reason=native.describe())

DTYPES = [np.float32, ml_dtypes.bfloat16, np.float16]
ODD_VALUES = [
    0.0,
    -0.0,
    math.nan,
    -math.nan,
    math.inf,
    -math.inf,
    1e-44,
    6e-8,
    3e38,
    -3.4e38,
    -65504,
    -1e4,
    1,
]
EXAMPLES = rounds(1200)


@pytest.fixture(autouse=True)
def _as_before():
    yield
    native.choose(os.environ.get("PROBE_TUI_LOOP", ""))


def by_loop(work):
    """The results of NumPy, the fastest C and the baseline C."""
    found = []
    for loop in ("numpy", "", "baseline"):
        native.choose(loop)
        found.append(work())
    return found


@st.composite
def pairs(draw):
    """Hypothesis picks the kind of pair, and a seed its thousands of elements."""
    chance = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 8, 17]), max_size=3))
    shape = tuple(shape + draw(st.lists(st.sampled_from([0, 1, 7, 16, 33, 70, 2051]), max_size=1)))
    shape = shape[-3:] if math.prod(shape) > 50_000 else shape
    golden = chance.normal(draw(st.sampled_from([0, 0, 9, -9])), 1, math.prod(shape))
    golden *= draw(st.sampled_from([1, 1, 1e-6, 300, 1e-40, 1e30]))
    golden = draw(st.sampled_from([np.asarray, np.asarray, np.rint, lambda it: it * (it > 0)]))(golden)
    noise = chance.normal(size=golden.size) * draw(st.sampled_from([0, 1e-7, 1e-2, 3]))
    test = golden * (draw(st.sampled_from([1, 1, 1, 1.05, -1, 0, 1e-12])) + noise)
    equal = slice(*sorted(chance.integers(0, golden.size + 1, 2)))
    test[equal] = golden[equal] if draw(st.booleans()) else test[equal]
    odd = st.tuples(st.sampled_from(ODD_VALUES), st.sampled_from([0.001, 0.05, 0.5, 1]), st.integers(0, 3))
    for value, share, sides in draw(st.lists(odd, max_size=3)):
        places = chance.random(golden.size) < share
        for side in ((golden,), (test,), (golden, test), (golden, test))[sides]:
            side[places] = value
    scale = draw(st.sampled_from([1.0, 1.0, 1.0, 1024.0, 3.0]))
    with np.errstate(all="ignore"):
        golden, test = (
            side.astype(draw(st.sampled_from(DTYPES))).astype(draw(st.sampled_from([np.float32, *DTYPES])))
            for side in (golden, test * scale)
        )
    return golden.reshape(shape), test.reshape(shape), scale


def assert_alike(found, expected, golden, test, scale=1.0):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if name == "worst_index" and value != found[name]:
            # NumPy searches in float32, where two gaps can look equal.
            at = [tuple(map(int, index.strip("[]").split(","))) for index in (value, found[name])]
            gaps = [abs(float(test[index]) / scale - float(golden[index])) for index in at]
            assert gaps[0] < gaps[1] == pytest.approx(gaps[0], rel=1e-6, abs=0)
        elif name == "worst_row":
            continue  # of rows that tie, the last digit decides. Its error is compared
        elif not isinstance(value, float):
            assert found[name] == value, name
        else:
            is_extreme = name in ("max_abs", "max_rel", "measured_error")
            # These are sums of terms with either sign, so their error goes by the size of the terms.
            terms = {"cosine": 1, "slope": expected.get("worst_row_error")}.get(name, 0)
            terms = expected[name.replace("mean", "norm")] if name.endswith("mean") else terms
            slack = {"rel": 1e-6 if is_extreme else 1e-11, "abs": 1e-12 * np.nan_to_num(terms)}
            assert found[name] == pytest.approx(value, nan_ok=True, **slack), name


@settings(max_examples=EXAMPLES)
@given(
    pairs(),
    st.sampled_from([100, 1000, 1 << 16]),
    st.sampled_from([None, None, Tolerance(), Tolerance(1e-2, 1e-3)]),
)
def test_a_pair_has_the_same_figures(pair, chunk, tolerance):
    golden, test, scale = pair
    expected, *others = by_loop(
        lambda: measure(MemoryArray(golden), MemoryArray(test), tolerance, scale, chunk)
    )
    for found in others:
        assert_alike(found, expected, golden, test, scale)


@settings(max_examples=EXAMPLES // 4)
@given(pairs())
def test_a_lone_tensor_has_the_same_figures(pair):
    expected, *others = by_loop(lambda: measure(MemoryArray(pair[0]), None, chunk=1000))
    for found in others:
        assert_alike(found, expected, *pair)


@pytest.mark.parametrize("shape", [(3, 11, 37), (2, 3, 5, 9), (300_001,), (270_001, 16), (2, 2, 140_000, 8)])
def test_the_sums_along_each_axis_are_the_same(shape):
    """Also where a line is padded, and where rows are so many that neighbours share a sum."""
    chance = np.random.default_rng(0)
    golden, test = chance.standard_normal((2, *shape), np.float32)

    def sums():
        rows = row_errors(MemoryArray(golden), MemoryArray(test), 1.0)
        return rows.by_row, rows.by_group, rows.by_feature, rows.lines, rows.figures()["worst_row"]

    expected, *others = by_loop(sums)
    for found in others:
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("loop", ["", "baseline"])
@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_every_16_bit_number_is_widened_exactly(dtype, loop):
    native.choose(loop)
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        found = measure(MemoryArray(every), MemoryArray(every.astype(np.float32)))
    assert (found["n_diff"], found["golden_inf"], found["golden_zero"]) == (0, 2, 2)


@pytest.mark.parametrize("layout", ["misaligned", "strided", "swapped"])
def test_any_layout_in_memory_is_taken(layout):
    golden = np.linspace(-1, 2, 999, dtype=np.float32)
    odd = {
        "misaligned": np.frombuffer(b" " + golden.tobytes(), np.float32, offset=1),
        "strided": golden.repeat(2)[::2],
        "swapped": golden.astype(golden.dtype.newbyteorder()),
    }[layout]
    found = measure(MemoryArray(odd), MemoryArray(golden * 2))
    assert (found["golden_min"], found["golden_max"], found["rel_l2"]) == (-1, 2, 1)


def test_a_tensor_has_the_same_sums_whatever_it_is_compared_with():
    """To the last bit, since that is how an output is known again as an input."""
    tensor, other = np.random.default_rng(0).standard_normal((2, 1200, 1001), np.float32)
    with_nan = np.where(other > 3, np.nan, other)
    found = {
        (figures[f"{side}_mean"], figures[f"{side}_norm"])
        for partner in (tensor, other, with_nan, tensor.astype(np.float16))
        for side, pair in (("golden", (tensor, partner)), ("test", (partner, tensor)))
        for figures in [measure(*map(MemoryArray, pair))]
    }
    assert len(found) == 1


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"test": np.ones(31, np.float32)}, "do not lie in the grid"),
        ({"start": 16}, "do not lie in the grid"),
        ({"start": -16}, "do not lie in the grid"),
        ({"chunk_size": 0}, "do not lie in the grid"),
        ({"chunk_size": 5}, "do not lie in the grid"),
        ({"test_type": 3}, "not a chunk"),
        ({"test": np.ones(0, np.float32)}, "not a chunk"),
        ({"rows": ((1, 1, 3, 16), *RowErrors((2, 16)).for_c[1:])}, "do not fit"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(change, problem):
    ones = np.ones(32, np.float32)
    sides = {"golden": ones, "golden_type": 0, "test": ones, "test_type": 0}
    arguments = sides | {"chunk_size": 32, "start": 0, "rows": RowErrors((2, 16)).for_c} | change
    with pytest.raises(ValueError, match=problem):
        native.loop.compare(*arguments.values(), (1.0, False, 0.0, 0.0, 64.0, 16.0), 0.0, 0.0)


def test_the_lock_is_released():
    """With a switch interval this long, another thread runs only when a call gives up the lock."""
    values, go, ran = np.ones(1 << 20, np.float32), threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        arguments = (
            values,
            0,
            values,
            0,
            1024,
            0,
            RowErrors((1024, 1024)).for_c,
            (1.0, False, 0, 0, 64, 16),
            0,
            0,
        )
        assert any(native.loop.compare(*arguments) and ran for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("sys.modules['probe_tui.core.measure._loop'] = None", "NumPy loop; the C extension is not built"),
        ("from probe_tui.core.measure import _loop; _loop.INTERFACE = 0", "out of date; install again"),
        ("os.environ['PROBE_TUI_LOOP'] = 'numpy'", "NumPy loop; PROBE_TUI_LOOP asks for it"),
    ],
)
def test_numpy_stands_in_and_says_why(before, said):
    script = f"""import os, sys; {before}
import numpy
from probe_tui.core.measure import native, values
from probe_tui.parsers.model.lazy import MemoryArray
sides = (MemoryArray(numpy.full(40, value, "f4")) for value in (1, 3))
print(native.describe(), values.measure(*sides)["median_error"])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith(f"{said} 2.0\n")
