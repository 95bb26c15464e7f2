"""Sets of tensors, which show no calls: hook dumps and checkpoints."""

import ml_dtypes
import numpy as np
import pytest
from builders import compare_arrays, failing
from traces import FP16_EPS, Both, compare_sets, off, sources

NAMES = ["stem", "zeta", "mid", "alpha", "omega", "beta", "neck", "head"]  # in no sorted order


def outputs(*errors, names=NAMES, dtype=np.float16):
    return {
        name: off(error, seed=at, dtype=dtype)
        for at, (name, error) in enumerate(zip(names, errors, strict=False))
    }


def as_files(folder, tensors):
    return compare_arrays(
        folder, *({name: getattr(it, side) for name, it in tensors.items()} for side in ("golden", "test"))
    )


@pytest.mark.parametrize(("error", "passes"), [(1.8, True), (2.2, False)])
def test_a_tensor_of_a_checkpoint_may_only_have_been_rounded(tmp_path, error, passes):
    assert compare_sets(tmp_path, outputs(0, 0, error * FP16_EPS, 0, 0)).passed == passes


@pytest.mark.parametrize(("error", "passes"), [(7.5, True), (8.5, False)])
def test_where_most_carry_noise_they_were_computed(tmp_path, error, passes):
    errors = np.array([0.4, 0.4, 0.4, 0.4, error]) * FP16_EPS
    assert compare_sets(tmp_path, outputs(*errors)).passed == passes


def test_the_tensors_before_stand_in_for_the_inputs(tmp_path):
    assert compare_sets(tmp_path, outputs(2e-3, 6e-3, 0.015, 0.03)).passed
    assert sources(compare_sets(tmp_path, outputs(2e-3, 3e-3, 0.03, 0.04, 0.05))) == ["mid"]


def test_a_first_tensor_that_is_far_off_fails(tmp_path):
    assert sources(compare_sets(tmp_path, outputs(0.05, 0.05, 0.06, 0.06))) == ["stem"]


def test_bf16_that_was_saved_as_fp32_is_judged_as_bf16(tmp_path):
    def widened(dtype):
        tensors = outputs(4e-3, 6e-3, 8e-3, 0.01, dtype=dtype)
        return {name: Both(it.golden, it.test.astype(np.float32)) for name, it in tensors.items()}

    assert compare_sets(tmp_path, widened(ml_dtypes.bfloat16)).passed
    assert not compare_sets(tmp_path, widened(np.float32)).passed


@pytest.mark.parametrize(("distinct", "passes"), [(15, False), (16, True)])
def test_a_few_short_numbers_prove_no_narrow_type(tmp_path, distinct, passes):
    values = np.resize(1 + np.arange(1, distinct + 1, dtype=np.float32) / 128, 256)
    assert compare_sets(tmp_path, {"x": Both(values * np.float32(1.001), values)}).passed == passes


@pytest.mark.parametrize(("after", "found"), [(1, ["mid", "alpha"]), (2, ["mid"])])
def test_noise_that_spreads_from_one_tensor_has_one_source(tmp_path, after, found):
    tensors = outputs(
        *[0] * 4, *[0.05] * (after + 1), names=["z", "y", "x", "w", *NAMES[2:]], dtype=np.float32
    )
    assert sorted(sources(compare_sets(tmp_path, tensors))) == sorted(found)


def test_numbers_in_the_names_give_the_order_and_the_alphabet_does_not(tmp_path):
    names = ["embed", *(f"layers.{at}" for at in range(12)), "a_head"]
    comparison = as_files(tmp_path, outputs(*[1e-3] * 3, *[0.05] * 11, names=names))
    assert sources(comparison) == ["layers.2"]
    assert set(failing(comparison)) == set(names[3:])


@pytest.mark.parametrize("worst", ["alpha", "zeta"])
def test_an_unknown_order_is_said_and_the_plainest_fault_comes_first(tmp_path, worst):
    tensors = outputs(*[0.2] * 7, names=NAMES[1:]) | {worst: off(0.03, 0.1, seed=9, dtype=np.float16)}
    comparison = as_files(tmp_path, tensors)
    assert sources(comparison) == [worst]
    assert "the likeliest of 7 failing tensors whose order is unknown" in comparison.as_dict()["summary"]


@pytest.mark.parametrize(("count", "found"), [(5, 5), (6, 1)])
def test_many_wrong_tensors_of_a_checkpoint_are_one_fault(tmp_path, count, found):
    tensors = {name: off(0, 0.5 * (at < count), seed=at) for at, name in enumerate("abcdefghijklmn")}
    assert len(sources(as_files(tmp_path, tensors))) == found


@pytest.mark.parametrize(("gap", "first"), [(6, "n98"), (10, "n87")])
def test_an_output_that_a_later_call_overwrote_is_judged_last(tmp_path, gap, first):
    errors = [1e-3, 1e-3, 0.05, *[1e-3] * gap, 0.05, 0.05, 0.05]
    names = [f"n{100 - at}" for at in range(len(errors))]
    assert sources(compare_sets(tmp_path, outputs(*errors, names=names)))[0] == first


def test_a_dropout_that_is_called_twice_is_not_blamed_for_its_second_input(tmp_path):
    wrong = off(0.05, seed=9, dtype=np.float16)
    tensors = outputs(1e-3, 1e-3, names=["l.norm", "l.attn"]) | {
        "l.dropout": wrong,
        "l.fc2": wrong,
        "l": off(0.04),
    }
    assert sources(compare_sets(tmp_path, tensors)) == ["l.fc2"]


def test_a_number_in_a_few_names_gives_no_order(tmp_path):
    tensors = outputs(0.02, 0.02, 0.02, 0.02, names=["norm1", "norm2", "up", "down"]) | {
        "o": off(0.002, 0.05, dtype=np.float16)
    }
    assert sources(as_files(tmp_path, tensors))[0] == "o"
