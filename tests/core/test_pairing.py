import math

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
    write_msprobe,
)

from probe_tui import compare

OPS = [f"op{n}" for n in range(12)]


def test_an_extra_call_renumbers_later_ones_without_harm(tmp_path):
    wide = forward(tensor([1, 2, 3]), output=tensor([4, 5, 6]))
    golden = {"Torch.add.0.forward": wide, "Torch.add.0.backward": backward()}
    test = {"Torch.add.0.forward": forward(), "Torch.add.1.forward": wide, "Torch.add.1.backward": backward()}
    result = compare_traces(tmp_path, calls(*OPS) | golden, calls(*OPS) | test)
    assert result.passed
    assert result.filter("name:Torch.add.0.backward.output.0")[0].test_name == "Torch.add.1.backward.output.0"
    assert result.counts["only_test"] == 2


@pytest.mark.parametrize(
    ("golden", "test"),
    [
        (OPS, [*OPS[:5], "mul", *OPS[5:]]),
        (OPS, OPS[:5] + OPS[7:]),
        (OPS, [*OPS, "item"]),
        ([*OPS, "sum"], [*OPS, "item"]),
        ([*OPS, "cpu"], OPS),
        (OPS, [name for op in OPS for name in ("to", op, "float")]),
    ],
)
def test_a_few_unpaired_calls_are_shown_and_pass(tmp_path, golden, test):
    result = compare_traces(tmp_path, calls(*golden), calls(*test))
    assert result.passed
    assert result.filter("verdict:only_golden,only_test")


@pytest.mark.parametrize(
    ("golden", "test", "verdict"),
    [
        (OPS, OPS[:-1], "only_golden"),
        (OPS, [*OPS[:7], "isnan"], "only_golden"),
        (OPS[:7], OPS, "only_test"),
        (OPS, [OPS[0], OPS[-1]], "only_golden"),
        (OPS, [], "only_golden"),
    ],
)
def test_a_trace_that_stops_early_or_mostly_does_not_pair_fails(tmp_path, golden, test, verdict):
    assert set(failing(compare_traces(tmp_path, calls(*golden), calls(*test))).values()) == {verdict}


def test_a_skipped_backward_pass_fails_although_the_step_goes_on(tmp_path):
    gradients = {f"Torch.{op}.0.backward": backward() for op in reversed(OPS)}
    result = compare_traces(tmp_path, calls(*OPS) | gradients | calls("addcdiv"), calls(*OPS, "addcdiv"))
    assert set(result.filter("failing").column("category")) == {"backward"}


def test_backward_calls_pair_in_any_order(tmp_path):
    gradients = [(f"Torch.add.{n}.backward", backward(tensor([n, 9]))) for n in range(3)]
    start = calls("add", "add", "add")
    result = compare_traces(tmp_path, start | dict(gradients), start | dict(gradients[::-1]))
    assert result.counts["close"] == len(result.rows)


def test_a_lost_parameter_gradient_fails(tmp_path):
    layers = {f"Module.{name}.Linear.forward.0": forward() for name in "ab"}
    a, b = ({f"Module.{name}.Linear.parameters_grad.0": {"weight": [tensor()]}} for name in "ab")
    result = compare_traces(tmp_path, layers | b | a, layers | a)
    assert failing(result) == {"Module.b.Linear.parameters_grad.0.weight": "only_golden"}


def test_a_lost_output_fails_and_an_omitted_argument_does_not(tmp_path):
    golden = {"Torch.sum.0.forward": forward(dim=0)}
    test = {"Torch.sum.0.forward": forward() | {"output": [None]}}
    result = compare_traces(tmp_path, calls("abs") | golden, calls("abs") | test)
    assert failing(result) == {"Torch.sum.0.forward.output.0": "only_golden"}


@pytest.mark.parametrize(("op", "passes"), [("half", False), ("empty_like", True)])
def test_an_unpaired_call_fails_if_it_makes_a_nan_that_is_no_leftover_memory(tmp_path, op, passes):
    extra = {f"Torch.{op}.0.forward": forward(output=tensor([math.nan, 1]))}
    assert compare_traces(tmp_path, calls(*OPS), extra | calls(*OPS)).passed == passes


@pytest.mark.parametrize("extra", ["step1/rank0", "step0/rank1"])
@pytest.mark.parametrize("side", ["golden", "test"])
def test_a_missing_step_or_rank_fails(tmp_path, extra, side):
    write_msprobe(tmp_path / side, calls("abs"), extra)
    rows = compare_traces(tmp_path, calls("abs"), calls("abs")).filter("failing")
    assert {(f"step{row.step}/rank{row.rank}", row.verdict) for row in rows} == {(extra, f"only_{side}")}


def test_a_missing_file_fails(tmp_path):
    result = compare_arrays(tmp_path, {"a": [1], "b": [2]}, {"a": [1], "c": [2]})
    assert failing(result) == {"b": "only_golden", "c": "only_test"}


def test_a_damaged_file_leaves_the_rest_compared(tmp_path):
    arrays = {"a": [1.0] * 9, "b": [2.0]}
    compare_arrays(tmp_path, arrays, arrays)
    damaged = tmp_path / "test/a.npy"
    damaged.write_bytes(damaged.read_bytes()[:-8])
    rows = by_name(compare(tmp_path / "golden", tmp_path / "test", jobs=0))
    assert (rows["a"].verdict, rows["a"].failing, rows["b"].verdict) == ("unreadable", True, "identical")
    assert "test a.npy" in rows["a"].note


def test_one_rank_can_be_set_against_another(sample_pair):
    result = compare(sample_pair[0] / "step0/rank0", sample_pair[0] / "step0/rank1", jobs=0)
    assert result.counts["differs"] and not result.counts["only_golden"]
    assert "rank 1" in result.as_dict()["notices"][0]


def test_a_step_meets_the_same_step_of_a_whole_run(sample_pair):
    result = compare(sample_pair[0] / "step1", sample_pair[0], ranks=0, jobs=0)
    assert result.passed
    assert set(result.rows.column("step")) == {1}
