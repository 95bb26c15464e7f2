"""Different ops on the same input."""

import pytest
from builders import backward, calls, compare_traces, failing, forward, tensor
from paddle_logs import compare_logs, line

import probe_tui

START = calls(*(f"op{n}" for n in range(12)))
X, OTHER = tensor([-3, 1, 4]), tensor([-30, 1, 40])
SOFTMAX = {"Functional.softmax.0.forward": forward(X, output=tensor([0.0, 0.05, 0.95]))}
SIGMOID = {"Torch.sigmoid.0.forward": forward(X, output=tensor([0.05, 0.73, 0.98]))}
FAULT = {"Functional.softmax.0.forward.output.0": "differs"}


@pytest.mark.parametrize("after", [{}, calls("log")], ids=["at the end", "before other work"])
def test_results_that_differ_fail_and_name_both_ops(tmp_path, after):
    comparison = compare_traces(tmp_path, START | SOFTMAX | after, START | SIGMOID | after)
    assert failing(comparison) == FAULT
    (suspect,) = comparison.suspects
    assert suspect.test_name == "Torch.sigmoid.0.forward.output.0"
    assert (
        "golden calls Functional.softmax here, and the test Torch.sigmoid"
        in comparison.report().split("\n")[0]
    )


def test_casts_around_them_change_nothing(tmp_path):
    narrow = tensor([-3, 1, 4.01], "bfloat16")
    test = {
        "Tensor.to.0.forward": forward(X, output=narrow),
        "Torch.sigmoid.0.forward": forward(narrow, output=tensor([0.05, 0.73, 0.98])),
        "Tensor.cpu.0.forward": forward(tensor([0.05, 0.73, 0.98]), output=tensor([0.05, 0.73, 0.98])),
    }
    assert failing(compare_traces(tmp_path, START | SOFTMAX, START | test)) == FAULT


def test_at_the_end_so_does_another_shape(tmp_path):
    argmax = {"Torch.argmax.0.forward": forward(X, output=tensor(2, "int64"))}
    assert set(failing(compare_traces(tmp_path, START | SOFTMAX, START | argmax)).values()) == {"shape"}


def test_a_chain_that_gives_the_same_result_passes_but_is_not_identical(tmp_path):
    powers = tensor([0.05, 2.7, 54.6])
    chain = {
        "Torch.exp.0.forward": forward(X, output=powers),
        "Torch.sum.0.forward": forward(powers, output=tensor(57.4)),
        "Torch.div.0.forward": forward(powers, tensor(57.4), output=tensor([0.0, 0.05, 0.95])),
    }
    comparison = compare_traces(tmp_path, START | SOFTMAX, START | chain)
    assert comparison.passed and "identical" not in comparison.as_dict()["summary"]
    assert comparison.filter("softmax role:output")[0].test_name == "Torch.div.0.forward.output.0"


def test_calls_on_different_inputs_are_unrelated(tmp_path):
    logging = {"Torch.abs.0.forward": forward(OTHER, output=tensor([30, 1, 40]))}
    assert compare_traces(tmp_path, START | SOFTMAX, START | logging).passed


def test_a_result_that_is_differentiated_is_judged_by_its_gradients(tmp_path):
    """A scaled loss, beside a check that only golden makes."""
    check = {"Torch.isnan.0.forward": forward(tensor(0.7), output=tensor(0, "bool"))}
    scaled = {
        "Torch.mul.0.forward": forward(tensor(0.7), output=tensor(1.4)),
        "Torch.mul.0.backward": backward(),
    }
    assert compare_traces(tmp_path, START | check | calls("log"), START | scaled | calls("log")).passed


def test_in_a_log_without_inputs_the_last_ops_meet(tmp_path):
    start = "".join(line(op) for op in ("matmul", "add", "tanh"))
    comparison = compare_logs(tmp_path, start + line("softmax", 0.9, 0), start + line("sigmoid", 0.7, 0.2))
    assert failing(comparison) == {"softmax.0": "differs"}


@pytest.mark.parametrize("statistics_only", [False, True])
def test_real_recordings(tmp_path, statistics_only):
    torch = pytest.importorskip("torch")
    endings = {
        "softmax": lambda x: x.softmax(-1),
        "sigmoid": torch.sigmoid,
        "by_hand": lambda x: (powers := x.exp()) / powers.sum(-1, keepdim=True),
    }
    for name, ending in endings.items():
        torch.manual_seed(0)
        model, x = (
            torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 5)),
            torch.randn(3, 8),
        )
        with (
            torch.no_grad(),
            probe_tui.record(model, tmp_path / name, ops=True, statistics_only=statistics_only),
        ):
            ending(model(x))
    wrong, right = (
        probe_tui.compare(tmp_path / "softmax", tmp_path / n, jobs=0) for n in ("sigmoid", "by_hand")
    )
    assert failing(wrong) == {"Tensor.softmax.0.forward.output.0": "differs"}
    assert right.passed and right.filter("softmax role:output")[0].verdict == "close"


def then_softmax(aside):
    return lambda torch, y, x: (aside(torch, y), y.softmax(-1))


ENDINGS = {
    "max for argmax": (lambda torch, y, x: y.argmax(-1), lambda torch, y, x: y.max(-1).indices, True),
    "sort for argsort": (lambda torch, y, x: y.argsort(-1), lambda torch, y, x: y.sort(-1)[1], True),
    "one op for two": (lambda torch, y, x: (y.mean(), y.var()), lambda torch, y, x: torch.var_mean(y), True),
    "unbind for an index": (lambda torch, y, x: y[-1], lambda torch, y, x: y.unbind(0)[-1], True),
    "two checks": (lambda torch, y, x: y.isnan().any(), lambda torch, y, x: y.isfinite().all(), True),
    "logging": (then_softmax(lambda torch, y: y.norm()), then_softmax(lambda torch, y: y.abs().max()), True),
    "sum for mean": (lambda torch, y, x: y.mean(), lambda torch, y, x: y.sum(), False),
    "min for argmax": (lambda torch, y, x: y.argmax(-1), lambda torch, y, x: y.min(-1).indices, False),
    "operands swapped": (lambda torch, y, x: torch.add(y, x), lambda torch, y, x: torch.mul(x, y), False),
    "a constant first": (
        lambda torch, y, x: y.softmax(-1),
        lambda torch, y, x: torch.ones(8, 8) / (1 + (-y).exp()),
        False,
    ),
}


@pytest.mark.parametrize("statistics_only", [False, True])
@pytest.mark.parametrize("case", ENDINGS)
def test_endings_as_people_write_them(tmp_path, case, statistics_only):
    torch = pytest.importorskip("torch")
    *endings, passes = ENDINGS[case]
    for side, ending in zip("ab", endings, strict=True):
        torch.manual_seed(0)
        model, x = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(6))), torch.randn(8, 8)
        with (
            torch.no_grad(),
            probe_tui.record(model, tmp_path / side, ops=True, statistics_only=statistics_only),
        ):
            ending(torch, model(x), x)
    assert probe_tui.compare(tmp_path / "a", tmp_path / "b", jobs=0).passed == passes


def test_two_tensors_are_not_taken_for_one_because_both_hold_a_nan(tmp_path):
    nan = tensor([float("nan")] * 3)
    test = {
        "Torch.log.0.forward": forward(X, output=nan),
        "Torch.nan_to_num.0.forward": forward(nan, output=tensor([0.0, 0.05, 0.95])),
    }
    comparison = compare_traces(tmp_path, START | SOFTMAX, START | test)
    assert comparison.suspects[0].test_name == "Torch.log.0.forward.output.0"
