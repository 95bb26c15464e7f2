from math import inf, nan

import numpy as np
import pytest
from builders import (
    backward,
    by_name,
    calls,
    compare_arrays,
    compare_traces,
    failing,
    forward,
    tensor,
    write_arrays,
    write_msprobe,
)

from probe_tui import ProbeError, compare

f16, f32, f64 = np.float16, np.float32, np.float64
OUTPUT = "Torch.op.0.forward.output.0"


def making(output):
    return {"Torch.op.0.forward": forward(output=output)}


@pytest.mark.parametrize(
    ("golden", "test", "options", "verdict"),
    [
        (f32([1, nan, inf]), f32([1, nan, inf]), {}, "identical"),
        (f32([1, 2]), f16([1, 2]), {}, "identical"),
        (f32([]), f32([]), {}, "identical"),
        (f32([1]), f32([1.00001]), {}, "close"),
        (f32([1]), f32([1.0001]), {}, "differs"),
        (f64([1]), f64([1 + 1e-9]), {}, "differs"),
        (f32([1.001]), f16([1]), {}, "close"),
        (f32([1.005]), f16([1]), {}, "differs"),
        (f32([1.005]), f16([1]), {"precision": "fp16"}, "close"),
        (f32([1]), f32([1.05]), {"precision": "bf16"}, "close"),
        (f32([1]), f32([1.05]), {"precision": "tf32"}, "differs"),
        (f32([1e-30]), f32([0]), {}, "differs"),
        (f32([0]), f32([1e-30]), {}, "differs"),
        (f32([0]), f32([1e-30]), {"atol": 1e-9}, "close"),
        (f32([1] * 10_000), f32([1] * 9_999 + [1.001]), {}, "differs"),
        (f32([100, 1]), f32([100, 1.5]), {"rtol": 0.1}, "differs"),
        (f32([100, 1]), f32([105, 1]), {"rtol": 0.1}, "close"),
        ([2**62], [2**62 + 1], {"rtol": 1, "precision": "bf16"}, "differs"),
        ([True], [False], {"atol": 5}, "differs"),
        (["a"], ["b"], {}, "differs"),
        (f32([1, 2]), f32([1, nan]), {"atol": 5}, "nonfinite"),
        (f32([nan, 2]), f32([2, nan]), {}, "nonfinite"),
        (f32([inf]), f32([-inf]), {}, "nonfinite"),
        (f32([1, 2]), f32([[1, 2]]), {}, "shape"),
        (f32([1, -3.4e38]), f16([1, -65504]), {}, "close"),
        (f32([1, -3.4e38]), f32([2, -3.4e38]), {}, "differs"),
    ],
)
def test_verdicts_of_values(tmp_path, golden, test, options, verdict):
    (row,) = compare_arrays(tmp_path, {"x": golden}, {"x": test}, **options).rows
    assert (row.verdict, row.failing) == (verdict, verdict not in ("identical", "close"))


@pytest.mark.parametrize(
    ("golden", "test", "options", "outcome"),
    [
        (tensor(), tensor(), {}, "close statistics"),
        (tensor(), tensor([1, 2.001]), {}, "differs statistics"),
        (tensor(), tensor([1, 2.001]), {"rtol": 0.01}, "close statistics"),
        (tensor(), tensor([1, 2.1], "bfloat16"), {}, "close statistics"),
        (tensor([-1, 1], Mean=1e-9), tensor([-1, 1], Mean=-1e-8), {}, "close statistics"),
        (tensor(), tensor(dtype="float16", Norm=inf), {}, "close statistics"),
        (tensor([1, 10**6], "int64"), tensor([1, 10**6 + 1], "int64"), {}, "differs statistics"),
        (tensor(), tensor([1, nan]), {}, "nonfinite statistics"),
        (tensor([1, -inf]), tensor([1, -65504], "float16"), {}, "close statistics"),
        (tensor([1, -inf]), tensor([inf, -inf]), {}, "nonfinite statistics"),
        (tensor(md5="aa"), tensor(md5="aa"), {}, "identical checksum"),
        (tensor(md5="aa"), tensor(md5="ab"), {}, "differs checksum"),
        (tensor(md5="aa"), tensor(md5="ab"), {"precision": "fp32"}, "close statistics"),
        (tensor(dtype="int64", md5="aa"), tensor(dtype="int64", md5="ab"), {"rtol": 1}, "differs checksum"),
        (tensor(md5="aa"), tensor(dtype="float16", md5="ab"), {}, "close statistics"),
        (tensor(), tensor(Max=None, Min=None), {}, "unchecked "),
        (tensor(), tensor([1, 2, 2]), {}, "shape "),
    ],
)
def test_verdicts_of_recorded_figures(tmp_path, golden, test, options, outcome):
    row = by_name(compare_traces(tmp_path, making(golden), making(test), **options))[OUTPUT]
    assert f"{row.verdict} {row.evidence}" == outcome


@pytest.mark.parametrize(
    ("golden", "test", "verdict"),
    [
        (1e-5, float(f32(1e-5)), "close"),
        (1e-5, 1.01e-5, "differs"),
        (10**30, 10**30 + 1, "differs"),
        ("none", "tanh", "differs"),
        (1, 1.0, "identical"),
        (-inf, -65504.0, "close"),
        (1.0, nan, "nonfinite"),
        (1.0, tensor(), "shape"),
    ],
)
def test_arguments_get_no_slack_from_a_coarse_trace(tmp_path, golden, test, verdict):
    start = making(tensor(dtype="bfloat16"))
    traces = (start | {"Torch.f.0.forward": forward(eps=value)} for value in (golden, test))
    assert by_name(compare_traces(tmp_path, *traces))["Torch.f.0.forward.kwargs.eps"].verdict == verdict


@pytest.mark.parametrize(("dtype", "inherits"), [("bfloat16", True), ("float8_e4m3fn", False)])
def test_fp32_inherits_the_budget_of_an_earlier_16_bit_output(tmp_path, dtype, inherits):
    def trace(value):
        step = forward(output=tensor([1, value]))
        return {"Torch.a.0.forward": step} | making(tensor(dtype=dtype)) | {"Torch.b.0.forward": step}

    names = failing(compare_traces(tmp_path, trace(2), trace(2.02)))
    assert "Torch.a.0.forward.output.0" in names
    assert ("Torch.b.0.forward.output.0" not in names) == inherits


def test_a_budget_reaches_later_steps_but_no_other_rank(tmp_path):
    for worker in ("step0/rank1", "step1/rank1"):
        write_msprobe(tmp_path / "golden", making(tensor()), worker)
        write_msprobe(tmp_path / "test", making(tensor([1, 2.02])), worker)
    coarse = making(tensor(dtype="bfloat16"))
    assert [(row.step, row.rank) for row in compare_traces(tmp_path, coarse, coarse).filter("failing")] == [
        (0, 1)
    ]


def test_choosing_a_category_keeps_its_budgets(tmp_path):
    golden = making(tensor()) | {"Torch.op.0.backward": backward()}
    test = making(tensor(dtype="bfloat16")) | {"Torch.op.0.backward": backward(tensor([1, 2.02]))}
    assert compare_traces(tmp_path, golden, test, categories="backward").passed


def test_uninitialised_memory_is_unchecked(tmp_path):
    traces = ({"Torch.empty.0.forward": forward(output=tensor([1, x]))} for x in (2, nan))
    result = compare_traces(tmp_path, *traces)
    assert result.passed and result.counts["unchecked"] == 1


def test_equal_arguments_do_not_vouch_for_unchecked_tensors(tmp_path):
    def trace(checksum):
        bare = tensor(Max=None, Min=None, md5=checksum)
        return {"Torch.sum.0.forward": forward(bare, output=bare, dim=0)}

    with pytest.raises(ProbeError, match="no tensor could be judged"):
        compare_traces(tmp_path, trace("0123abcd"), trace("0x0123456789abcdef"))


MASKED = tensor([1, -inf])


@pytest.mark.parametrize(
    ("trace", "spoilt"),
    [
        (calls("abs"), []),
        ({"Tensor.masked_fill.0.forward": forward(tensor(), -inf, output=MASKED)}, []),
        ({"Torch.add.0.forward": forward(MASKED, output=MASKED)}, []),
        ({"Torch.add.0.forward": forward(MASKED, output=tensor([inf, -inf]))}, ["add.0.forward.output.0"]),
        ({"Torch.softmax.0.forward": forward(MASKED, output=tensor([nan]))}, ["softmax.0.forward.output.0"]),
        (
            {"Torch.log.0.forward": forward(output=MASKED), "Torch.exp.0.forward": forward(MASKED)},
            ["log.0.forward.output.0", "exp.0.forward.input.0"],
        ),
        ({"Torch.log.0.backward": backward(MASKED)}, ["log.0.backward.input.0"]),
        ({"Module.a.A.forward.0": forward(parameters={"w": MASKED})}, ["a.A.forward.0.parameters.w"]),
    ],
)
def test_one_run_fails_on_all_but_intended_infinities(tmp_path, trace, spoilt):
    result = compare(write_msprobe(tmp_path, trace), jobs=0)
    assert [name.partition(".")[2] for name in failing(result)] == spoilt
    assert result.counts["finite"] == len(result.rows) - len(spoilt)


def test_one_run_of_files(tmp_path):
    arrays = {"mask": [0, -inf], "loss": [nan], "log": [-1, -inf], "weight": [1.0, 3.0]}
    result = compare(write_arrays(tmp_path, arrays), jobs=0)
    assert failing(result) == {"log": "nonfinite", "loss": "nonfinite"}
    assert by_name(result)["weight"].golden_mean == 2


def test_two_spellings_of_a_dtype_in_one_dump_are_one_dtype(tmp_path):
    def trace(spelling, gradient):
        return {
            "Tensor.to.0.forward": forward(tensor() | {"dtype": spelling}),
            "Tensor.to.0.backward": backward(leaving=tensor(gradient)),
        }

    comparison = compare_traces(tmp_path, trace("torch.float32", [1, 2]), trace("Float32", [5, 9]))
    assert failing(comparison) == {"Tensor.to.0.backward.output.0": "differs"}
