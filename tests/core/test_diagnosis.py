import numpy as np
import pytest
from builders import backward, by_name, compare_arrays, compare_traces, forward, tensor, write_msprobe
from explorer import SAMPLES

from probe_tui import compare

BASE = np.array([1.0, -2.0, 3.0, 0.5])


def chain(*errors, dtype="float32", prefix="Torch.op", repeats=1):
    """Each call passes its input on, with the relative error given for it."""
    values = np.tile(BASE, repeats)
    data, previous = {}, tensor(values, dtype)
    for index, error in enumerate(errors):
        output = tensor(values * (index + 2) * (1 + error), dtype)
        data[f"{prefix}{index}.0.forward"] = forward(previous, output=output)
        previous = output
    return data


def sources(comparison):
    return [(row.rank, row.name) for row in comparison.filter("cause:source")]


def test_one_fault_across_ranks_and_steps_is_one_source(sample_pair):
    comparison = compare(*sample_pair, jobs=0)
    assert sources(comparison) == [(1, "Functional.layer_norm.1.forward.input.4")]
    assert len(comparison.filter("cause:inherited")) == len(comparison.filter("failing")) - 1
    report = comparison.report()
    assert report.startswith("Starts at blocks.0.ln2: eps 1e-05 → 0.01 (step 0, rank 1)")
    assert "model.py:36" in report
    assert (
        by_name(compare(*sample_pair, steps=0, ranks=1, jobs=0))[
            "Functional.layer_norm.1.forward.output.0"
        ].kind
        == "scale"
    )


@pytest.mark.parametrize(
    ("sample", "step", "name"),
    [
        ("recsdk", 1, "user_table/embedding"),
        ("paddle", 1, "cast.4"),
        ("grad_probe", 2, "blocks.0.weight"),
        ("rtp_llm", 0, "layer_0.ffn_out"),
    ],
)
def test_each_sample_has_its_planted_fault_as_the_only_source(sample, step, name):
    comparison = compare(SAMPLES / sample / "golden", SAMPLES / sample / "test", jobs=0)
    assert [(row.step, row.name) for row in comparison.filter("cause:source")] == [(step, name)]


def test_a_norm_shows_a_factor_that_the_extremes_would_pass(tmp_path):
    test = chain(0.002, 0.05, 0.08, 0.12, dtype="bfloat16", repeats=16)
    comparison = compare_traces(tmp_path, chain(0, 0, 0, 0, repeats=16), test)
    assert sources(comparison) == [(0, "Torch.op1.0.forward.output.0")]


def test_a_passing_run_lists_growth_and_the_first_bit(tmp_path):
    comparison = compare_traces(tmp_path, chain(0, 0, 0), chain(0, 1e-7, 5e-6))
    report = comparison.as_dict()
    assert comparison.passed and not sources(comparison)
    assert report["suspects"][0]["name"] == "Torch.op2.0.forward.output.0"
    assert "within rounding" in report["suspects"][0]["reason"]
    assert report["first_difference"]["name"] == "Torch.op1.0.forward.output.0"


def test_two_faults_in_a_row_are_two_sources(tmp_path):
    comparison = compare_traces(tmp_path, chain(0, 0, 0, 0, 0), chain(0, 1e-3, 2e-3, 0.5, 0.6))
    assert [name for _, name in sources(comparison)] == [f"Torch.op{n}.0.forward.output.0" for n in (1, 3)]


@pytest.mark.parametrize(("second_rank", "count"), [((0, 0, 0.2), 2), ((0, 0.3, 0.3), 1)])
def test_ranks_share_a_source_only_if_it_is_the_same_call(tmp_path, second_rank, count):
    for rank, errors in enumerate([(0, 0.1, 0.1), second_rank]):
        write_msprobe(tmp_path / "a", chain(0, 0, 0), f"step0/rank{rank}")
        write_msprobe(tmp_path / "b", chain(*errors), f"step0/rank{rank}")
    assert len(sources(compare(tmp_path / "a", tmp_path / "b", jobs=0))) == count


def test_an_extra_call_between_agreement_and_disagreement_is_the_source(tmp_path):
    golden, test = chain(0, 0, 0), chain(0, 0.5, 0.5)
    doubled = tensor(BASE * 3)
    entries = list(test.items())
    entries[1][1]["input_args"] = [doubled]
    entries.insert(1, ("Tensor.mul.0.forward", forward(tensor(BASE * 2), output=doubled)))
    assert sources(compare_traces(tmp_path, golden, dict(entries))) == [(0, "Tensor.mul.0.forward.output.0")]


def test_a_backward_fault_is_found_after_a_clean_forward(tmp_path):
    def trace(error):
        wrong = tensor(BASE * (1 + error))
        steps = {
            "Torch.op1.0.backward": backward(tensor(BASE), wrong),
            "Torch.op0.0.backward": backward(wrong, wrong),
        }
        return chain(0, 0) | steps

    comparison = compare_traces(tmp_path, trace(0), trace(1))
    assert sources(comparison) == [(0, "Torch.op1.0.backward.output.0")]
    assert comparison.suspects[0].note == "test = golden × 2, a power of two"


def test_one_run_names_the_first_call_that_makes_a_nan(tmp_path):
    data = chain(0, 0, np.inf, np.nan)
    data["Tensor.masked_fill.0.forward"] = forward(tensor(), -np.inf, output=tensor([0, -np.inf]))
    comparison = compare(write_msprobe(tmp_path, dict(sorted(data.items()))), jobs=0)
    assert sources(comparison) == [(0, "Torch.op2.0.forward.output.0")]


def test_a_noise_run_exposes_a_fault_within_the_default_budget(tmp_path):
    runs = {
        "a": chain(0, 0, 0),
        "b": chain(0.003, 0.02, 0.02, dtype="bfloat16"),
        "noise": chain(0.003, 0.004, 0.02, dtype="bfloat16"),
    }
    golden, test, noise = (write_msprobe(tmp_path / name, data) for name, data in runs.items())
    assert compare(golden, test, jobs=0).passed
    itself = compare(golden, noise, noise=noise, jobs=0)
    assert itself.passed
    assert "excuses its own errors" in itself.as_dict()["notices"][0]
    assert sources(compare(golden, test, noise=noise, jobs=0)) == [(0, "Torch.op1.0.forward.output.0")]


@pytest.mark.parametrize(
    ("op", "factor", "passes"), [("relu", 1.0, True), ("gelu", 1.0, False), ("relu", 2.0, False)]
)
def test_only_a_kink_excuses_a_gradient_and_never_its_scale(tmp_path, op, factor, passes):
    def trace(dtype, error, gradient):
        return {
            f"Functional.{op}.0.forward": forward(tensor(BASE), output=tensor(BASE * (1 + error), dtype)),
            f"Functional.{op}.0.backward": backward(tensor(BASE), tensor(gradient, dtype)),
        }

    test = trace("bfloat16", 0.05, np.array([1.0, -3.3, 1.7, 0.5]) * factor)
    assert compare_traces(tmp_path, trace("float32", 0, BASE), test).passed == passes


@pytest.mark.parametrize(
    ("golden", "test", "passes"), [(1e-9, 3e-4, True), (1e-9, 1.0, False), (0.01, 0.0, False)]
)
def test_a_gradient_that_is_zero_on_paper_is_held_against_its_call(tmp_path, golden, test, passes):
    def trace(size, dtype):
        gradients = {"weight": [tensor(BASE, dtype)], "bias": [tensor(BASE * size, dtype)]}
        return {"Module.k.Linear.forward.0": forward(), "Module.k.Linear.parameters_grad.0": gradients}

    assert compare_traces(tmp_path, trace(golden, "float32"), trace(test, "bfloat16")).passed == passes


@pytest.mark.parametrize(("clipped", "passes"), [(2e-8, True), (1e-3, False)])
def test_such_a_gradient_may_be_clipped_while_it_stays_small(tmp_path, clipped, passes):
    def trace(size, output):
        bias = tensor(BASE * size)
        return {
            "Module.k.Linear.forward.0": forward(),
            "Module.k.Linear.parameters_grad.0": {"weight": [tensor(BASE)], "bias": [bias]},
            "Tensor.mul_.0.forward": forward(bias, output=tensor(BASE * output)),
        }

    assert compare_traces(tmp_path, trace(1e-8, 1e-8), trace(2e-8, clipped)).passed == passes


def test_when_little_pairs_the_suggested_rule_works(tmp_path):
    parts = [(layer, part) for layer in range(11) for part in ("attn.weight", "mlp.weight")]
    golden = {f"h.{layer}.{part}": np.ones(2) for layer, part in parts}
    test = {f"model.layers.{layer}.{part}": np.ones(2) for layer, part in parts}
    report = compare_arrays(tmp_path, golden, test).as_dict()
    assert report["summary"].startswith("Little pairs up: only 0 of golden's 22 rows")
    assert "model.layers.0.attn.weight ~ h.0.attn.weight" in report["notices"][0]
    (tmp_path / "rules").write_text(report["notices"][1].split("`")[1])
    assert compare(tmp_path / "golden", tmp_path / "test", maps=tmp_path / "rules", jobs=0).passed


def test_runs_without_a_common_step_say_so(tmp_path):
    report = compare_arrays(tmp_path, {"step1/w": np.ones(2)}, {"step5/w": np.ones(2)}).as_dict()
    assert "golden has step 1, and the test step 5" in report["summary"]


def test_a_few_failing_files_are_each_a_source(tmp_path):
    golden = dict.fromkeys("abc", BASE)
    comparison = compare_arrays(tmp_path, golden, {"a": BASE * np.nan, "b": BASE, "c": BASE + 1})
    assert [name for _, name in sources(comparison)] == ["a", "c"]


def test_a_noise_run_that_is_itself_wrong_excuses_nothing(tmp_path):
    runs = {"a": chain(0, 0), "b": chain(0, -1), "noise": chain(0, -0.999)}
    golden, test, noise = (write_msprobe(tmp_path / name, data) for name, data in runs.items())
    assert not compare(golden, test, noise=noise, jobs=0).passed


def test_an_absolute_tolerance_does_not_switch_off_row_sums():
    runs = SAMPLES / "rtp_llm" / "golden", SAMPLES / "rtp_llm" / "test"
    assert compare(*runs, rtol=0.02, atol=0.01, jobs=0).suspects[0].name == "layer_0.ffn_out"


def training_step(updated="abc", gradient=1.0, arriving=1.0, weight=1.0):
    """Three layers of different sizes. As msprobe does, it lists a weight's gradient before its module."""
    weights = {name: np.tile(BASE, size) for size, name in enumerate("abc", 1)}
    data = {
        f"Module.{name}.Linear.forward.0": forward(parameters={"weight": tensor(values * weight)})
        for name, values in weights.items()
    }
    for name, values in reversed(weights.items()):
        data[f"Module.{name}.Linear.parameters_grad.0"] = {"weight": [tensor(values * gradient * arriving)]}
        data[f"Module.{name}.Linear.backward.0"] = backward(tensor(BASE * arriving), tensor(BASE * arriving))
    for number, name in enumerate(updated):
        data[f"Tensor.add_.{number}.forward"] = forward(tensor(weights[name]), output=tensor(weights[name]))
    return data


def test_a_skipped_update_fails_and_explains_the_next_steps_weights(tmp_path):
    for step, weight in enumerate((1, 1.1)):
        golden = write_msprobe(tmp_path / "golden", training_step(), f"step{step}/rank0")
        test = write_msprobe(tmp_path / "test", training_step("ac", weight=weight), f"step{step}/rank0")
    comparison = compare(golden, test, jobs=0)
    assert sources(comparison) == [(0, "Tensor.add_.1.forward.input.0")]
    assert "skips this update" in comparison.as_dict()["summary"]


@pytest.mark.parametrize(
    ("fault", "source"),
    [({"gradient": 3}, "parameters_grad.0.weight"), ({"arriving": 3}, "backward.0.input.0")],
)
def test_wrong_gradients_of_all_weights_are_one_fault(tmp_path, fault, source):
    comparison = compare_traces(tmp_path, training_step(), training_step(**fault))
    assert sources(comparison) == [(0, f"Module.c.Linear.{source}")]


def test_a_pass_under_a_tolerance_names_it(tmp_path):
    comparison = compare_arrays(tmp_path, {"x": BASE}, {"x": BASE * 1.01}, rtol=0.1)
    assert comparison.as_dict()["summary"].startswith("The runs agree within rtol=0.1:")


def test_a_new_nan_is_the_largest_error(tmp_path):
    comparison = compare_arrays(tmp_path, {"x": BASE}, {"x": np.where(BASE > 2, np.nan, BASE)})
    assert comparison.filter("error>1").column("verdict") == ["nonfinite"]
