import ml_dtypes
import numpy as np
import pytest
from builders import compare_arrays

RANDOM = np.random.default_rng(1)


def assigned(values, index, new):
    values = values.copy()
    values[index] = new
    return values


def as_fp16(values):
    with np.errstate(over="ignore"):
        return values.astype(np.float16)


CHANGES = [
    ("scale", "÷ 8, a power of two", lambda x: x / 8),
    ("scale", "a factor for each row", lambda x: x * np.linspace(1.2, 2, len(x), dtype=np.float32)[:, None]),
    ("offset", "− 0.75", lambda x: x - 0.75),
    ("offset", "for each index of axis 1", lambda x: x + x[0]),
    ("clipped", "above at 1", lambda x: np.minimum(x, 1)),
    ("transposed", "transposed", lambda x: x.T),
    ("shifted", "by -2 along axis 1, wrapping", lambda x: np.roll(x, -2, 1)),
    ("shifted", "by 1 along axis 0", lambda x: np.concatenate([0 * x[:1], x[:-1]])),
    ("permuted", "rows 2 and 9 are swapped", lambda x: assigned(x, [2, 9], x[[9, 2]])),
    (
        "permuted",
        "columns in another order",
        lambda x: x[:, np.random.default_rng(2).permutation(x.shape[1])],
    ),
    ("localised", "only element [3,5] differs", lambda x: assigned(x, (3, 5), 40)),
    ("localised", "only column 7 differs", lambda x: assigned(x, (slice(None), 7), 9)),
    ("", "test is all zero", lambda x: 0 * x),
    ("", "", lambda x: x + np.random.default_rng(3).normal(size=x.shape).astype(np.float32) / 4),
    ("", "", lambda x: np.tanh(x)),
]


@pytest.mark.parametrize(("kind", "words", "change"), CHANGES)
@pytest.mark.parametrize(("size", "dtype"), [(24, np.float32), (24, ml_dtypes.bfloat16), (700, np.float32)])
def test_the_kind_is_named_through_rounding_and_at_any_size(tmp_path, kind, words, change, size, dtype):
    golden = np.random.default_rng(size).normal(size=(size, size)).astype(np.float32)
    (row,) = compare_arrays(tmp_path, {"w": golden}, {"w": change(golden).astype(dtype)}).rows
    assert row.failing and row.kind == kind and words in row.note


@pytest.mark.parametrize(("size", "kind"), [(5e4, "overflow"), (3e-8, "underflow")])
def test_the_ends_of_the_fp16_range(tmp_path, size, kind):
    golden = (RANDOM.normal(size=200) * size).astype(np.float32)
    (row,) = compare_arrays(
        tmp_path, {"w": golden}, {"w": as_fp16(golden).astype(np.float32 if size < 1 else np.float16)}
    ).rows
    assert row.kind == kind and "float16" in row.note


def test_a_scale_that_equals_the_rank_count_is_named(tmp_path):
    golden = {f"rank{rank}/g": RANDOM.normal(size=8) for rank in range(3)}
    rows = compare_arrays(tmp_path, golden, {name: 3 * values for name, values in golden.items()}).rows
    assert set(rows.column("note")) == {"test = golden × 3, the rank count"}


def test_one_number_against_another_has_no_kind(tmp_path):
    (row,) = compare_arrays(tmp_path, {"loss": np.float32(2.3)}, {"loss": np.float32(2.9)}).rows
    assert row.failing and row.kind == ""


@pytest.mark.parametrize("seed", range(3))
def test_a_huge_token_does_not_make_one_wrong_token_an_offset_of_all(tmp_path, seed):
    golden = np.random.default_rng(seed).normal(size=(2, 4, 8, 8)).astype(np.float32)
    golden[0, 0, 0] *= 1e4
    test = assigned(golden, (0, 0, 3), 3 * golden[0, 0, 3])
    (row,) = compare_arrays(tmp_path, {"x": golden}, {"x": test}, precision="bf16").rows
    assert "a factor for each row (1 to 3)" in row.note


@pytest.mark.parametrize("mask", [-1e4, -1e9])
def test_a_finite_mask_neither_hides_an_error_nor_explains_it(tmp_path, mask):
    scores, future = RANDOM.normal(size=(8, 8)).astype(np.float32) / 1000, np.tri(8) == 0
    golden = np.where(future, np.float32(mask), scores)
    test = {"healthy": np.nextafter(golden, 1), "wrong": np.where(future, golden, scores[::-1, ::-1])}
    rows = compare_arrays(tmp_path, dict.fromkeys(test, golden), test).rows
    assert [(row.verdict, row.kind) for row in rows] == [("close", ""), ("differs", "")]


@pytest.mark.parametrize("values", [np.arange(50) < 20, np.arange(50) * 10**13])
def test_one_wrong_element_is_no_shift_and_no_scale(tmp_path, values):
    changed = assigned(values, 20, values[20] + 1)
    [row] = compare_arrays(tmp_path, {"x": values}, {"x": changed}).rows
    assert row.note == "only element [20] differs"
