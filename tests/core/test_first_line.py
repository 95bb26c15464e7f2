"""What the first line says of a pass and of a failure."""

import numpy as np
import pytest
from builders import compare_arrays, compare_traces, forward, tensor
from traces import Both, chain, compare_sets, compare_values, off


def first_line(comparison):
    return comparison.as_dict()["summary"]


def test_a_pass_says_how_far_apart_the_results_are_and_what_would_have_shown(tmp_path):
    data = chain(off(0.002), off(0.003, seed=1), off(0.004, seed=2), off(0.005, seed=3))
    assert first_line(compare_values(tmp_path, data, precision="bf16")).endswith(
        "the results are 0.5% apart, and in bf16 a fault would show from about 1.2%"
    )


@pytest.mark.parametrize(
    ("op", "made", "is_named"),
    [
        ("Functional.conv2d", off(4e-4, seed=1), True),
        ("Torch.matmul", off(4e-4, seed=1), True),
        ("Torch.matmul", off(0, 4e-4, seed=1), False),
        ("Torch.matmul", off(0.02, seed=1), False),
        ("Torch.tanh", off(4e-4, seed=1), False),
    ],
)
def test_tf32_is_named_with_its_flag(tmp_path, op, made, is_named):
    data = chain(off(), made, op=op)
    assert ("pass --precision tf32" in first_line(compare_values(tmp_path / "a", data))) == is_named
    if is_named:
        assert "in tf32" in first_line(compare_values(tmp_path / "b", data, precision="tf32"))


@pytest.mark.parametrize(
    ("name", "shape", "where", "words"),
    [
        ("hidden", (1, 32, 64), np.s_[:, 17:], "from token 17 on"),
        ("hidden", (2, 32, 64), np.s_[1, 3], "only token 3 of sample 1"),
        ("hidden", (1, 32, 64), np.s_[..., 8:24], "only channels 8-23"),
        ("c_proj.Conv1D", (1, 32, 64), np.s_[:, 3], "only token 3"),
        ("attn", (1, 8, 32, 16), np.s_[:, 5], "only head 5"),
        ("q_proj", (1, 32, 128), np.s_[..., 80:96], "only head 5 (channels 80-95)"),
        ("conv1", (2, 16, 12, 12), np.s_[:, 7], "only channel 7"),
    ],
)
def test_a_failure_says_where_in_the_tensor_it_is(tmp_path, name, shape, where, words):
    healthy, noisy = (off(error, shape=shape, dtype=np.float16) for error in (0, 0.3))
    healthy.test[where] = noisy.test[where]
    assert first_line(compare_sets(tmp_path, {name: healthy})).endswith(words)


def test_no_kind_is_claimed_that_only_fits_a_huge_token(tmp_path):
    sizes = np.where(np.arange(32) == 0, 3000, 1).astype(np.float32)[:, None]
    hidden = off(0.2).times(sizes)
    hidden.test[:, 0] = hidden.golden[:, 0] * 1.0001
    (row,) = compare_sets(tmp_path, {"hidden": hidden}, precision="bf16").rows
    assert (row.kind, row.note) == ("", "from token 1 on")


def test_an_overflow_has_its_value_and_its_limit(tmp_path):
    comparison = compare_arrays(tmp_path, {"x": np.float32([1, 9e4])}, {"x": np.float16([1, np.inf])})
    assert (
        first_line(comparison)
        == "Starts at x: 1 value up to 9.00e+04 overflowed float16, which ends at 65,504"
    )


def test_logits_have_their_top_token_and_divergence(tmp_path):
    golden = off(shape=(2, 5, 50)).golden
    test = golden.copy()
    test[1, 2:4, 7] = 9
    comparison = compare_sets(tmp_path, {"logits": Both(golden, test)})
    ours, theirs = (
        np.exp(it.astype(float)) / np.exp(it.astype(float)).sum(-1, keepdims=True) for it in (golden, test)
    )
    divergence = (ours * np.log(ours / theirs)).sum(-1)
    assert comparison.as_dict()["logits"] == {
        "name": "logits",
        "positions": 10,
        "top_changes": 2,
        "first_change": [1, 2],
        "kl_mean": pytest.approx(divergence.mean()),
        "kl_max": pytest.approx(divergence.max()),
    }
    assert "the top token changes at 2 of 10" in first_line(comparison)
    assert "first at [1,2]" in comparison.report()


def test_other_scores_are_no_logits(tmp_path):
    assert compare_sets(tmp_path, {"router_logits": off(0.1)}).as_dict()["logits"] is None


@pytest.mark.parametrize(("noise", "kind"), [(0.008, "scale"), (0.017, "")])
def test_a_kind_may_leave_what_the_inputs_brought_up_to_12_eps(tmp_path, noise, kind):
    data = chain(off(0.002), off(0.007, seed=1), off(noise / 2, slope=-0.5, seed=2))
    assert compare_values(tmp_path, data, precision="fp16").rows[-1].kind == kind


def test_statistics_that_a_nan_hides_on_both_sides_are_unchecked(tmp_path):
    data = {"Torch.op.0.forward": forward(output=tensor([1, np.nan]))}
    assert compare_traces(tmp_path, data, data).rows.column("verdict") == ["close", "unchecked"]
