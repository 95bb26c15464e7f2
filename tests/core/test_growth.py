"""What one call may add to the error of its inputs. Each limit is tried from both sides."""

import ml_dtypes
import numpy as np
import pytest
from builders import backward, by_name, compare_traces, forward, tensor
from traces import FP16_EPS, Both, call, chain, compare_values, gradient, off, sources

from probe_tui.core.judge.precision import PRECISIONS

GIVEN = 1e-3  # the inputs' error, which in fp16 is about one eps


def last_output(folder, data, **options):
    comparison = compare_values(folder, data, **{"precision": "fp16"} | options)
    return by_name(comparison)[f"{list(data)[-1]}.output.0"]


def result(folder, output, op="Functional.linear", given=None, **options):
    return last_output(folder, chain(given or off(GIVEN), output, op=op), **options)


@pytest.mark.parametrize(
    ("op", "limit"),
    [
        ("Functional.linear", 4),
        ("Torch.matmul", 4),
        ("Functional.dropout", 4),
        ("Torch.add", 4),
        ("Torch.tanh", 8),
        ("Torch.pow", 12),
    ],
)
@pytest.mark.parametrize(("share", "verdict"), [(0.9, "close"), (1.1, "differs")])
def test_each_op_has_its_limit(tmp_path, op, limit, share, verdict):
    row = result(tmp_path, off(GIVEN * limit * share, seed=1), op)
    assert row.verdict == verdict
    assert (row.error, row.budget) == pytest.approx((GIVEN * limit * share, GIVEN * limit), rel=0.01)
    assert (row.input_error, row.growth) == pytest.approx((GIVEN, limit * share), rel=0.01)


@pytest.mark.parametrize(
    ("precision", "allowed"), [("fp32", 2e-5), ("fp16", FP16_EPS), ("tf32", FP16_EPS), ("bf16", 2.0**-7)]
)
@pytest.mark.parametrize(("share", "verdict"), [(0.9, "close"), (1.1, "differs")])
def test_equal_inputs_count_as_rounded_once(tmp_path, precision, allowed, share, verdict):
    assert result(tmp_path, off(allowed * share, seed=1), given=off(), precision=precision).verdict == verdict


@pytest.mark.parametrize(("slope", "verdict"), [(0.007, "close"), (0.009, "differs")])
def test_a_factor_shows_below_the_noise_that_came_in(tmp_path, slope, verdict):
    assert result(tmp_path, off(0.01, slope, seed=1), given=off(0.01), precision="bf16").verdict == verdict


@pytest.mark.parametrize(("length", "verdict"), [(4, "close"), (8, "differs")])
def test_a_few_elements_can_all_be_off_one_way(tmp_path, length, verdict):
    given, made = off(0.01, shape=(8, 16)), off(0.01, 0.025, seed=1, shape=(8, length))
    assert result(tmp_path, made, given=given, precision="bf16").verdict == verdict


@pytest.mark.parametrize(("tokens", "verdict"), [(7, "close"), (8, "differs")])
def test_the_median_of_a_few_tokens_is_a_matter_of_chance(tmp_path, tokens, verdict):
    shape = (1, tokens, 256)
    assert (
        result(tmp_path, off(6 * GIVEN, seed=1, shape=shape), given=off(GIVEN, shape=shape)).verdict
        == verdict
    )


@pytest.mark.parametrize(("factor", "verdict"), [(1.006, "close"), (1.012, "differs")])
@pytest.mark.parametrize("where", [np.s_[0, 5], np.s_[..., 64:72]])
def test_one_token_or_a_block_of_channels(tmp_path, where, factor, verdict):
    given = off(GIVEN).changed(np.s_[0, 0], 1.0002)
    assert result(tmp_path, off(GIVEN, seed=1).changed(where, factor), given=given).verdict == verdict


@pytest.mark.parametrize(("token", "verdict"), [(5, "close"), (6, "differs")])
def test_the_token_that_came_in_worst_may_grow_more(tmp_path, token, verdict):
    given, made = off(GIVEN).changed(np.s_[0, 5], 1.01), off(GIVEN, seed=1).changed(np.s_[0, token], 1.06)
    assert result(tmp_path, made, given=given).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1.02, "close"), (1.04, "differs")])
def test_a_small_token_counts_halfway_between_its_own_size_and_that_of_the_others(tmp_path, factor, verdict):
    sizes = np.where(np.arange(32) == 5, 0.1, 1).astype(np.float32)[:, None]
    assert result(tmp_path, off(seed=1).times(sizes).changed(np.s_[0, 5], factor)).verdict == verdict


def test_a_sink_token_hides_no_other(tmp_path):
    sizes = np.where(np.arange(32) == 0, 3000, 1).astype(np.float32)[:, None]
    row = result(tmp_path, off(GIVEN, seed=1).times(sizes).changed(np.s_[0, 17:], 0.9))
    assert row.rel_l2 < 1.1 * GIVEN and row.verdict == "differs"
    assert row.worst_row >= 17 and row.worst_row_error == pytest.approx(0.1, rel=0.01)
    assert row.note.endswith("from token 17 on")


@pytest.mark.parametrize(
    ("op", "given", "made", "gain"),
    [
        ("Torch.add", 10, 1, 10),  # its terms cancel
        ("Tensor.__getitem__", 10, 1, 10),  # it takes a small part
        ("Functional.gelu", 25, 1, 5),  # it drops most of its input
        ("Functional.relu", 25, 1, 5),
        ("Torch.exp", 5, 1, 5 * off().golden.max()),  # the largest argument
    ],
)
def test_the_values_of_a_call_can_raise_its_gain(tmp_path, op, given, made, gain):
    row = result(tmp_path, off(0.9 * 4 * gain * GIVEN, seed=1, size=made), op, off(GIVEN, size=given))
    assert row.verdict == "close" and row.budget == pytest.approx(4 * gain * GIVEN, rel=0.05)


@pytest.mark.parametrize(("factor", "verdict"), [(1.08, "close"), (1.11, "differs")])
def test_a_fused_attention_may_be_far_off_in_one_token(tmp_path, factor, verdict):
    made = off(GIVEN, seed=1).changed(np.s_[0, 5], factor)
    assert result(tmp_path, made, "Functional.scaled_dot_product_attention", off()).verdict == verdict


def backward_of(op, leaving, arriving=None, error=GIVEN):
    return {
        f"{op}.0.forward": call(off(error), output=off(error, seed=1)),
        f"{op}.0.backward": gradient(arriving or off(GIVEN, seed=2), leaving),
    }


@pytest.mark.parametrize(
    ("op", "error", "verdict"),
    [
        ("Functional.relu", 0.055, "close"),
        ("Functional.relu", 0.08, "differs"),
        ("Torch.tanh", 0.055, "differs"),
    ],
)
def test_a_kink_adds_twice_the_root_of_its_forward_error(tmp_path, op, error, verdict):
    assert last_output(tmp_path, backward_of(op, off(error, seed=3))).verdict == verdict


def test_the_forward_error_counts_as_an_input_of_the_backward_call(tmp_path):
    data = backward_of("Functional.linear", off(0.02, seed=3), error=0.006)
    assert last_output(tmp_path, data).verdict == "close"


@pytest.mark.parametrize(("slope", "verdict"), [(0.018, "close"), (0.023, "differs")])
@pytest.mark.parametrize(("op", "shape"), [("Functional.linear", (256, 256)), ("Torch.matmul", (1, 32, 256))])
def test_a_sum_over_tokens_may_lean_one_way(tmp_path, op, shape, slope, verdict):
    leaving = off(0.01, slope, seed=3, shape=shape, size=32**0.5)
    data = backward_of(op, leaving, off(0.01, seed=2))
    assert last_output(tmp_path, data, precision="bf16").verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1.02, "close"), (1.035, "differs")])
def test_one_row_of_a_weights_gradient(tmp_path, factor, verdict):
    leaving = off(GIVEN, seed=3, shape=(256, 256), size=32**0.5).changed(5, factor)
    assert last_output(tmp_path, backward_of("Functional.linear", leaving)).verdict == verdict


@pytest.mark.parametrize(("size", "verdict"), [(1e-8, "unchecked"), (6e-5, "unchecked"), (1e-2, "differs")])
def test_a_gradient_that_is_zero_on_paper_holds_only_rounding(tmp_path, size, verdict):
    many = {f"Torch.tanh.{at}.backward": gradient(off(seed=at), off(seed=at + 1)) for at in range(4, 40)}
    noise = Both(off(seed=3, size=size).golden, off(seed=4, size=max(1e-4, size)).golden)
    assert last_output(tmp_path, many | backward_of("Torch.tanh", noise)).verdict == verdict


@pytest.mark.parametrize(("error", "passes"), [(0.11, True), (0.14, False)])
def test_the_extremes_of_a_gradient_have_twice_the_room(tmp_path, error, passes):
    def trace(dtype, high):
        return {
            "Torch.op.0.forward": forward(output=tensor(dtype=dtype)),
            "Torch.op.0.backward": backward(tensor(dtype=dtype), tensor([1, 3 * high], dtype)),
        }

    assert compare_traces(tmp_path, trace("float32", 1), trace("bfloat16", 1 + error)).passed == passes


def test_error_that_builds_up_within_each_limit_is_rounding(tmp_path):
    data = chain(*(off(5e-4 * 3**at, seed=at) for at in range(6)))
    comparison = compare_values(tmp_path, data, precision="fp16")
    assert comparison.passed and comparison.rows[-1].error > 0.1


def test_a_forward_pass_that_ends_too_far_apart_does_not_pass(tmp_path):
    data = chain(*(off(5e-4 * 3**at, seed=at) for at in range(8)))
    comparison = compare_values(tmp_path, data, precision="fp16")
    assert comparison.filter("failing").column("verdict") == ["unchecked"] * 2
    assert "rounding has built up too far" in comparison.as_dict()["summary"]


@pytest.mark.parametrize(("peak", "passes"), [(0.2, True), (0.3, False)])
def test_a_forward_pass_that_was_far_apart_does_not_pass_for_a_close_end(tmp_path, peak, passes):
    errors = [*peak * 5.0 ** np.arange(-4, 1), peak, 5e-4]
    data = chain(*(off(error, seed=at) for at, error in enumerate(errors)), op="Torch.tanh")
    comparison = compare_values(tmp_path, data, precision="fp16")
    assert comparison.counts["unchecked"] and comparison.passed == passes


def test_a_mean_near_zero_may_be_far_off(tmp_path):
    hidden, mean = off(GIVEN), off(0.5, seed=1, shape=(1, 32), size=1e-3)
    data = chain(off(seed=2), hidden) | chain(hidden, mean, op="Tensor.mean")
    data |= chain(mean, mean.times(2), op="Torch.mul") | chain(hidden, off(GIVEN, seed=3), op="Torch.tanh")
    data |= chain(*(off(GIVEN, seed=at) for at in (3, 4, 5)), op="Torch.sigmoid")
    comparison = compare_values(tmp_path, data, precision="bf16")
    assert comparison.passed and comparison.counts["unchecked"] == 3


def test_a_lost_forward_pass_comes_before_a_source_behind_it(tmp_path):
    data = chain(*(off(5e-4 * 3**at, seed=at) for at in range(8)))
    data["Functional.linear.6.backward"] = gradient(off(1, seed=8), off(50, seed=9))
    comparison = compare_values(tmp_path, data, precision="fp16")
    assert [row.verdict for row in comparison.suspects if row.cause == "source"] == ["unchecked", "differs"]


@pytest.mark.parametrize(("error", "verdict"), [(0.08, "close"), (0.1, "differs")])
def test_a_layer_norm_sums_its_weights_gradient_in_the_type_of_its_input(tmp_path, error, verdict):
    def in_bf16(seed):
        both = off(seed=seed)
        return Both(both.golden, both.test.astype(ml_dtypes.bfloat16).astype(np.float32))

    name = "Module.norm.LayerNorm"
    data = {
        f"{name}.forward.0": call(in_bf16(0), output=in_bf16(1)),
        f"{name}.backward.0": gradient(off(0.003, seed=2, dtype=np.float16), off(0.003, seed=3)),
        f"{name}.parameters_grad.0": {"bias": [off(error, seed=4, shape=(256,), size=6)]},
    }
    assert compare_values(tmp_path, data).rows[-1].verdict == verdict


def test_gradients_that_are_too_far_apart_are_unchecked_and_said(tmp_path):
    errors = [off(5e-4 * 3**at, seed=at) for at in range(8)]
    data = chain(*(off(seed=20 + at) for at in range(8)))
    data |= {f"Functional.linear.{6 - at}.backward": gradient(*errors[at : at + 2]) for at in range(7)}
    comparison = compare_values(tmp_path, data, precision="fp16")
    assert comparison.passed and comparison.counts["unchecked"] == 2
    summary = comparison.as_dict()["summary"]
    assert "too far apart to judge, first at Functional.linear.0.backward" in summary


def test_what_a_source_feeds_is_inherited(tmp_path):
    data = chain(off(), off(5e-4, seed=1), off(0.02, seed=2), off(0.05, seed=3))
    comparison = compare_values(tmp_path, data, precision="fp16")
    assert comparison.filter("role:output").column("cause") == ["", "source", "inherited"]
    assert comparison.suspects[0].error > comparison.suspects[0].budget


@pytest.mark.parametrize(("growth", "count"), [(12, 1), (20, 2)])
def test_a_second_fault_behind_the_first_must_stand_out(tmp_path, growth, count):
    data = chain(off(), off(0.004, seed=1), off(0.004 * growth, seed=2))
    assert len(sources(compare_values(tmp_path, data, precision="fp16"))) == count


def test_a_call_is_not_outranked_by_its_own_backward_call(tmp_path):
    data = chain(off(5e-4), off(0.006, seed=1))
    data["Functional.linear.0.backward"] = gradient(off(0.05, seed=2), off(0.1, seed=3))
    assert (
        sources(compare_values(tmp_path, data, precision="fp16"))[0] == "Functional.linear.0.forward.output.0"
    )


def test_a_cast_that_feeds_nothing_widens_nothing(tmp_path):
    data = {"Tensor.half.0.forward": call(off(seed=5), output=off(seed=5, dtype=np.float16))}
    data |= chain(off(), off(5e-4, seed=1))
    assert sources(compare_values(tmp_path, data)) == ["Functional.linear.0.forward.output.0"]


def test_a_result_that_was_widened_keeps_the_allowance_of_16_bits(tmp_path):
    made = off(5e-4, seed=1, dtype=np.float16)
    assert compare_values(tmp_path, chain(off(), Both(made.golden, made.test.astype(np.float32)))).passed


@pytest.mark.parametrize(("share", "suspects"), [(0.7, 1), (0.8, 2)])
def test_a_near_miss_before_a_source_is_a_suspect_too(tmp_path, share, suspects):
    data = chain(off(GIVEN), off(4 * GIVEN * share, seed=1), off(0.5, seed=2))
    assert len(compare_values(tmp_path, data, precision="fp16").suspects) == suspects


def test_a_pass_lists_the_three_calls_that_add_most(tmp_path):
    errors = 5e-4 * np.cumprod([1, 1.2, 3, 1.5, 2, 2.5, 1.1])
    comparison = compare_values(
        tmp_path, chain(*(off(e, seed=at) for at, e in enumerate(errors))), precision="fp16"
    )
    assert [row.name.split(".")[2] for row in comparison.suspects] == ["1", "4", "3"]


@pytest.mark.parametrize(("factor", "verdict"), [(1.5, "close"), (2.5, "differs")])
def test_a_noise_run_allows_twice_its_own_error(tmp_path, factor, verdict):
    compare_values(tmp_path / "noise", chain(off(), off(0.01, seed=1)))
    row = result(tmp_path, off(0.01 * factor, seed=1), given=off(), noise=tmp_path / "noise" / "test")
    assert (row.verdict, row.budget) == (verdict, pytest.approx(0.02))


def test_the_targets_of_a_loss_are_none_of_its_scores(tmp_path):
    ids, loss = np.arange(0, 3200, 100), np.float32([6.0])
    data = {
        "Functional.cross_entropy.0.forward": call(off(GIVEN), Both(ids, ids), output=Both(loss, loss * 1.05))
    }
    assert last_output(tmp_path, data).verdict == "differs"


@pytest.mark.parametrize(("op", "verdict"), [("Functional.linear", "differs"), ("Torch.tanh", "close")])
def test_a_product_averages_the_error_of_a_single_element_away(tmp_path, op, verdict):
    arriving = off(GIVEN, seed=2)
    arriving.test[0, 9, 0] += 0.2
    data = backward_of(op, off(GIVEN, seed=3).changed(np.s_[0, 5], 1.15), arriving)
    assert last_output(tmp_path, data, precision="bf16").verdict == verdict


@pytest.mark.parametrize(
    ("peak", "factor", "verdict"), [(50, 1.012, "differs"), (100, 1.012, "close"), (100, 1.02, "differs")]
)
def test_a_product_that_makes_massive_values_may_magnify_one_token(tmp_path, peak, factor, verdict):
    made = off(GIVEN, seed=1).changed(np.s_[0, 5], factor)
    made.golden[0, 0, 0] = made.test[0, 0, 0] = peak
    given = off(GIVEN).changed(np.s_[0, 0], 1.0002)
    assert result(tmp_path, made, given=given).verdict == verdict


@pytest.mark.parametrize(
    ("dtype", "one_call", "stored"),
    [("float64", 1e-12, 1e-12), ("float8_e4m3fn", 1 / 16, 1 / 8), ("float8_e5m2", 1 / 8, 1 / 4)],
)
def test_the_allowances_of_the_other_types(tmp_path, dtype, one_call, stored):
    level = PRECISIONS[{"float64": "fp64", "float8_e4m3fn": "fp8", "float8_e5m2": "fp8_e5m2"}[dtype]]
    data = {"Torch.op.0.forward": forward(tensor(dtype=dtype), output=tensor(dtype=dtype))}
    assert compare_traces(tmp_path, data, data).rows[-1].budget == pytest.approx(stored, abs=0)
    assert 4 * level.one_call == pytest.approx(one_call, abs=0)
    assert level.eps == ml_dtypes.finfo(dtype).eps
