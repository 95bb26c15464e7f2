"""What no budget may excuse: integers, exponents, counts, overflows and lost elements."""

from math import inf

import ml_dtypes
import numpy as np
import pytest
from builders import by_name, compare_arrays, compare_traces, failing, forward, tensor, write_safetensors
from paddle_logs import compare_logs, line

from probe_tui import compare

POSITIONS = np.arange(4096)
SCORES = np.random.default_rng(0).normal(size=60)


def compare_pair(folder, golden, test, name="t", **options):
    for side, values in (("golden", golden), ("test", test)):
        with (folder / f"{side}.safetensors").open("wb") as stream:
            write_safetensors(stream, {name: values})
    (row,) = compare(folder / "golden.safetensors", folder / "test.safetensors", jobs=0, **options).rows
    return row


@pytest.mark.parametrize("options", [{}, {"precision": "bf16"}, {"rtol": 0.1}])
def test_integers_against_floats_must_be_equal(tmp_path, options):
    rounded = POSITIONS.astype(ml_dtypes.bfloat16)
    for pair in ((POSITIONS, rounded), (rounded, POSITIONS)):
        row = compare_pair(tmp_path, *pair, **options)
        assert (row.verdict, row.budget, row.n_diff) == ("differs", 0, 3328)
    assert compare_pair(tmp_path, POSITIONS, POSITIONS.astype("f4"), **options).verdict == "identical"


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a float that holds any int64")
def test_an_id_that_float64_cannot_hold_differs(tmp_path):
    ids = np.array([2**60 + 1, 2**60])
    assert compare_pair(tmp_path, ids, ids.astype("f8")).n_diff == 1


@pytest.mark.parametrize(("high", "verdict"), [(4096, "differs"), (4080, "close")])
def test_integer_statistics_against_float_ones(tmp_path, high, verdict):
    """A norm that was taken in 16 bits is rounded, but a maximum is an element."""
    golden, test = tensor([1, 4080], "int64"), tensor([1, high], "bfloat16", Norm=4096.0)
    comparison = compare_traces(
        tmp_path, *({"Torch.abs.0.forward": forward(output=t)} for t in (golden, test))
    )
    assert by_name(comparison)["Torch.abs.0.forward.output.0"].verdict == verdict


def test_one_step_of_a_small_block_scale_fails(tmp_path):
    golden, test = (np.array([64, 64, last]).astype(ml_dtypes.float8_e8m0fnu) for last in (0.5, 0.25))
    assert compare_pair(tmp_path, golden, test).verdict == "differs"


@pytest.mark.parametrize(
    ("name", "golden", "test", "options", "verdict"),
    [
        ("state/0/step", 100_000, 100_001, {}, "differs"),
        ("state/0/step", 8e6, 8e6 + 1, {}, "differs"),
        ("state.0.step", 100, 101, {"precision": "bf16"}, "differs"),
        ("global_step", 2000, 2001, {"rtol": 1e-3}, "differs"),
        ("tokens_seen", 100_000, 100_001, {}, "differs"),
        ("ids", [*range(20), 4e6], [*range(20), 4e6 + 1], {}, "differs"),
        ("ids", [*range(20), 1e7], [*range(20), 1e7 + 1], {}, "close"),
        ("loss", 8e6, 8e6 + 1, {}, "close"),  # fp32 has hardly a fraction left there
        ("loss", 130, 131, {"precision": "bf16"}, "close"),
        ("train_loss_epoch", 200, 201, {"precision": "bf16"}, "close"),
        ("loss", 100_000.5, 100_001, {}, "close"),
        ("ids", [1, 100_000], [1, 100_001], {"rtol": 1e-3}, "close"),
        ("time_step", 0.1, 0.1000001, {}, "close"),
    ],
)
def test_counts_that_are_held_in_floats(tmp_path, name, golden, test, options, verdict):
    pair = np.array(golden, "f4"), np.array(test, "f4")
    assert compare_pair(tmp_path, *pair, name, **options).verdict == verdict


def with_ends(ends, dtype, noise=0.0):
    return np.array([*(SCORES * (1 + noise)), *ends], dtype)


@pytest.mark.parametrize(
    ("golden", "dtype"),
    [
        ([-6e3], "f4"),
        ([-7e4], "f4"),
        ([-1e9], "f4"),
        ([-6e4], "f2"),
        ([-65000], "f2"),
        ([-4e4, -65504], "f2"),
    ],
)
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_large_value_against_minus_infinity_fails(tmp_path, golden, dtype, noise):
    finite, overflowed = with_ends(golden, dtype), with_ends([*golden[:-1], -inf], "f2", noise)
    assert compare_pair(tmp_path, finite, overflowed).verdict == "nonfinite"
    assert compare_pair(tmp_path, overflowed, finite).verdict == "nonfinite"


@pytest.mark.parametrize("test", [[-inf, -inf], [-65504, -65200], [-inf, -65504]])
def test_each_dtypes_own_mask_still_passes(tmp_path, test):
    lowest = np.finfo("f4").min
    assert compare_pair(tmp_path, with_ends([lowest, lowest], "f4"), with_ends(test, "f2")).verdict == "close"


def test_beside_a_mask_fp32_has_room_for_large_scores(tmp_path):
    golden, test = (with_ends([2e4, mask], "f4") for mask in (np.finfo("f4").min, -inf))
    assert compare_pair(tmp_path, golden, test).verdict == "close"


@pytest.mark.parametrize(
    ("golden", "passes"), [([-65504, 3], True), ([-65000, 3], False), ([-65504, 6e4], False)]
)
def test_likewise_in_statistics(tmp_path, golden, passes):
    outputs = tensor(golden, "float16"), tensor([-inf, golden[1]], "float16")
    assert (
        compare_traces(tmp_path, *({"Torch.add.0.forward": forward(output=t)} for t in outputs)).passed
        == passes
    )


@pytest.mark.parametrize(("value", "passes"), [(-65504.0, True), (-3.3895314e38, True), (-65000.0, False)])
def test_likewise_in_arguments(tmp_path, value, passes):
    traces = ({"Tensor.masked_fill.0.forward": forward(tensor(), fill)} for fill in (value, -inf))
    assert compare_traces(tmp_path, *traces).passed == passes


def test_a_budget_of_zero_is_for_the_rows_that_differ(tmp_path):
    arrays = {"ones": np.ones(3, "f4"), "ids": np.float32([1, 100_000])}
    comparison = compare_arrays(tmp_path, arrays, arrays | {"ids": np.float32([1, 100_001])})
    assert failing(comparison) == {"ids": "differs"} and by_name(comparison)["ones"].budget == 2e-5


@pytest.mark.parametrize(
    ("op", "low", "dtype", "zeros", "verdict"),
    [
        ("layer_norm", -1.9, "fp32", (0, 7500), "differs"),
        ("layer_norm", -1.9, "fp32", (0, 100), "differs"),  # one token of a hundred
        ("layer_norm", -1.9, "fp16", (0, 7500), "differs"),
        ("layer_norm", -1.9, "fp16", (0, 300), "close"),
        ("layer_norm", -1.9, "fp16", (0, 700), "differs"),
        ("layer_norm", -1.9, "bf16", (0, 700), "differs"),
        ("gelu", -0.17, "fp32", (0, 700), "close"),  # it reaches far less below zero than above
        ("gelu", -0.17, "fp32", (0, 1500), "differs"),
        ("matmul_grad", -1.9, "bf16", (0, 3500), "differs"),
        ("dropout", -1.9, "fp32", (1000, 0), "differs"),
        ("relu", 0.0, "fp32", (5000, 5001), "close"),
        ("relu", 0.0, "fp32", (5000, 7500), "differs"),
        ("relu", 0.0, "fp16", (5000, 2500), "differs"),  # 16 bits make more zeros, not fewer
        ("softmax", 0.0, "fp16", (0, 7500), "close"),
        ("matmul_grad", -1.9, "fp16", (0, 7500), "close"),
        ("matmul_grad", -1.9, "bf16", (0, 7500), "differs"),
        ("matmul_grad", -1.9, "bf16", (0, 2000), "close"),
        ("matmul_grad", -1.9, "fp32", (0, 7500), "differs"),
    ],
)
def test_paddles_count_of_zeros(tmp_path, op, low, dtype, zeros, verdict):
    golden, test = (
        line("matmul", dtype=kind) + line(op, 2.0, low, numel=10_000, dtype=kind, zero=zero)
        for kind, zero in zip(("fp32", dtype), zeros, strict=True)
    )
    row = compare_logs(tmp_path, golden, test).rows[1]
    assert row.verdict == verdict
    assert verdict == "close" or f"zeros {zeros[0]:,} → {zeros[1]:,}" in row.note


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [("int", "int32"), ("long int", "int64"), ("float", "float32"), ("c10::BFloat16", "bfloat16")],
)
@pytest.mark.parametrize("tail", ["", "]", "; c10::c10_string_view = c10::basic_string_view<char>]"])
def test_rtp_llm_type_names_with_a_tail(tmp_path, spelling, dtype, tail):
    for side, value in (("golden", 100), ("test", 98)):
        (tmp_path / side).write_text(
            f"[RANK 0] Buffer x: shape [1], type: {spelling}{tail}\n"
            f"[RANK 0] Buffer x :  i = 0 value = {value} ......  sum1 = {value}, square sum2 = {value**2}\n"
        )
    (row,) = compare(tmp_path / "golden", tmp_path / "test", jobs=0).rows
    assert row.golden_dtype == dtype and (row.failing or dtype == "bfloat16")
