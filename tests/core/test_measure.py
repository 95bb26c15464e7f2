"""The chunked measurement against a whole-array reference in arithmetic that cannot overflow."""

import math
from decimal import Decimal, localcontext

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from probe_tui.core.measure.values import format_index, measure
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import State
from probe_tui.parsers.model.lazy import MemoryArray

INTEGERS = [np.bool_, np.int8, np.uint8, np.int32, np.int64, np.uint64]
FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.bfloat16,
    np.float16,
    np.float32,
    np.float64,
]
chunks = st.integers(1, 70)


def elements(dtype):
    if dtype is np.bool_:
        return st.booleans()
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return st.integers(limits.min, limits.max) | st.sampled_from(
            [limits.min, limits.max, limits.max - 1, 0]
        )
    if np.dtype(dtype).kind == "c":
        part = st.integers(-999, 999).map(lambda n: n / 8)
        return st.builds(complex, part, part) | st.sampled_from([complex(math.nan, 1), complex(1, math.inf)])
    limits = ml_dtypes.finfo(dtype)
    edges = [0.0, math.nan, math.inf, -math.inf, float(limits.max), float(limits.smallest_subnormal)]
    return st.floats(-4, 4) | st.floats(-float(limits.max), float(limits.max)) | st.sampled_from(edges)


@st.composite
def array_pairs(draw, dtypes):
    """Two arrays of one shape. Of one dtype, they share some elements, as real pairs do."""
    shape = draw(array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
    first = draw(st.sampled_from(dtypes))
    second = draw(st.just(first) | st.sampled_from(dtypes))
    golden = [draw(elements(first)) for _ in range(math.prod(shape))]
    test = [draw(st.just(x) | elements(first) if first is second else elements(second)) for x in golden]
    return np.array(golden, first).reshape(shape), np.array(test, second).reshape(shape)


def measured(golden, test, **options):
    return measure(MemoryArray(golden), MemoryArray(test), **options)


def plain(array):
    return (array if array.dtype.kind in "iub" else array.astype(np.float64)).ravel().tolist()


def norm(values):
    return sum((Decimal(x) ** 2 for x in values), Decimal(0)).sqrt()


def near(expected, slack=1e-300):
    return pytest.approx(float(expected), rel=1e-9, abs=slack, nan_ok=True)


def check_side(figures, side, values):
    finite = [x for x in values if math.isfinite(x)]
    assert figures[f"{side}_nan"] == sum(map(math.isnan, values))
    assert figures[f"{side}_inf"] == sum(map(math.isinf, values))
    assert figures[f"{side}_zero"] == values.count(0)
    if not finite:
        assert all(math.isnan(figures[f"{side}_{name}"]) for name in ("min", "max", "mean", "norm"))
        return
    assert (figures[f"{side}_min"], figures[f"{side}_max"]) == (min(finite), max(finite))
    assert figures[f"{side}_norm"] == near(norm(finite))
    cancellation = 1e-12 * max(map(abs, finite)) + 1e-300
    assert figures[f"{side}_mean"] == near(sum(map(Decimal, finite)) / len(finite), cancellation)


@settings(max_examples=250)
@given(array_pairs(FLOATS) | array_pairs([np.float64]) | array_pairs(INTEGERS), chunks)
def test_every_figure_equals_the_reference(pair, chunk):
    figures = measured(*pair, chunk=chunk)
    golden, test = map(plain, pair)
    both = list(zip(golden, test, strict=True))
    with localcontext() as context:
        context.prec = 60
        check_side(figures, "golden", golden)
        check_side(figures, "test", test)
        assert figures["n_diff"] == sum(g != t and not (g != g and t != t) for g, t in both)
        shared = [(Decimal(g), Decimal(t)) for g, t in both if math.isfinite(g) and math.isfinite(t)]
        if not shared:
            assert math.isnan(figures["max_abs"])
            return
        gaps = [abs(t - g) for g, t in shared]
        assert figures["max_abs"] == (int(max(gaps)) if pair[0].dtype.kind in "iub" else near(max(gaps)))
        ratios = [abs((t - g) / g) for g, t in shared if g]
        assert figures["max_rel"] == near(max(ratios, default=math.nan))
        assert figures["similarity"] == near(sum((g > 0) == (t > 0) for g, t in shared) / len(shared))
        golden_norm, test_norm = norm(g for g, _ in shared), norm(t for _, t in shared)
        # A side's sums share one scale, so what is vanishingly small beside a left-out element underflows.
        left_out = [abs(x) for g, t in both if not math.isfinite(g - t) for x in (g, t) if math.isfinite(x)]
        if any(0 < float(n) < 1e-10 * max(left_out, default=0) for n in (golden_norm, test_norm)):
            return
        assert figures["rel_l2"] == near(norm(gaps) / golden_norm if golden_norm else math.nan, 1e-15)
        product, norms = sum(g * t for g, t in shared), golden_norm * test_norm
        assert figures["cosine"] == near(product / norms if norms else math.nan, 1e-9)


@given(array_pairs([np.complex64, np.complex128]), chunks)
def test_complex_numbers_differ_by_their_distance(pair, chunk):
    figures = measured(*pair, chunk=chunk)
    golden, test = (array.astype(np.complex128).ravel() for array in pair)
    assert figures["n_diff"] == np.sum((golden != test) & ~(np.isnan(golden) & np.isnan(test)))
    check_side(figures, "golden", np.abs(golden).tolist())
    shared = np.isfinite(golden) & np.isfinite(test)
    golden, test = golden[shared], test[shared]
    if golden.any():
        assert figures["max_abs"] == near(np.abs(test - golden).max())
        assert figures["rel_l2"] == near(np.linalg.norm(test - golden) / np.linalg.norm(golden))


@settings(max_examples=200)
@given(array_pairs(FLOATS), chunks, st.sampled_from([0, 1e-3, 0.5]), st.sampled_from([0, 1e-3, 2]))
def test_tolerances_agree_with_isclose(pair, chunk, rtol, atol):
    figures = measured(*pair, chunk=chunk, tolerance=Tolerance(rtol, atol))
    golden, test = (array.astype(np.float64) for array in pair)
    with np.errstate(all="ignore"):
        outside = ~np.isclose(test, golden, rtol, atol, equal_nan=True)
    finite = np.isfinite(golden) & np.isfinite(test)
    assert figures["n_outside"] == np.sum(outside & finite)
    assert figures["nonfinite_differs"] == np.any(outside & ~finite)


@given(array_shapes(max_dims=4, max_side=4), chunks, st.sampled_from([9.0, math.nan]), st.data())
def test_the_worst_element_is_located(shape, chunk, fault, data):
    index = tuple(data.draw(st.integers(0, length - 1)) for length in shape)
    test = np.full(shape, 1.5)
    test[index] = fault
    assert measured(np.ones(shape), test, chunk=chunk)["worst_index"] == format_index(index)


def test_a_tolerance_makes_no_exception_for_masks():
    golden, test = np.float16([1, -65504]), np.float16([1, -65000])
    assert measured(golden, test, tolerance=Tolerance())["n_outside"] == 1


@pytest.mark.parametrize(("golden", "test", "rel_l2"), [(5e-324, 0.0, 1.0), (1.0, 2.0**1023, 2.0**1023)])
def test_the_ends_of_float64(golden, test, rel_l2):
    assert measured(np.array([golden]), np.array([test]))["rel_l2"] == near(rel_l2)


def test_nothing_is_broadcast():
    figures = measured(np.ones((1, 3)), np.ones(3))
    assert (figures["state"], figures["golden_shape"], figures["test_shape"]) == (State.SHAPE, "[1,3]", "[3]")


def test_text_is_equal_to_its_bytes():
    figures = measured(np.array(["a", "b", "c"]), np.array([b"a", b"b", b"x"]), chunk=2)
    assert (figures["n_diff"], figures["worst_index"]) == (1, "[2]")


def test_byte_order_is_no_difference():
    assert measured(np.arange(5, dtype=">i8"), np.arange(5, dtype="<i8"))["n_diff"] == 0
