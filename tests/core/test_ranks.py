"""Runs with different rank counts."""

import numpy as np
import pytest
from builders import by_name, compare_arrays, failing

RANDOM = np.random.default_rng(0)


def values(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def one_against_two(tmp_path, layers=3, spoil=lambda test: None):
    golden, test = {}, {}
    for layer in range(layers):
        wide, fused, first, second, same = values(4, 8), values(12, 4), values(4, 4), values(4, 4), values(5)
        wholes = {"wide": wide, "qkv": fused, "out": first + second, "norm": same}
        golden |= {f"rank0/layer{layer}.{name}": whole for name, whole in wholes.items()}
        for rank in range(2):
            parts = {
                "wide": wide[:, 4 * rank : 4 * rank + 4],
                "qkv": fused.reshape(3, 2, 2, 4)[:, rank].reshape(6, 4),
                "out": (first, second)[rank],
                "norm": same,
            }
            test |= {f"rank{rank}/layer{layer}.{name}": part.copy() for name, part in parts.items()}
    spoil(test)
    return compare_arrays(tmp_path, golden, test)


def test_shards_partial_sums_and_replicas_are_put_together_and_named(tmp_path):
    comparison = one_against_two(tmp_path)
    rows = by_name(comparison)
    assert comparison.passed and len(rows) == 12
    assert "2 shards along axis 1" in rows["layer0.wide"].note
    assert "3 fused parts" in rows["layer0.qkv"].note
    assert "sum of 2" in rows["layer0.out"].note
    assert "2 replicas agree" in rows["layer0.norm"].note
    np.testing.assert_array_equal(*rows["layer1.qkv"].load())


@pytest.mark.parametrize("name", ["wide", "qkv", "out", "norm"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_fault_on_either_rank_fails_only_its_row(tmp_path, name, rank):
    def spoil(test):
        test[f"rank{rank}/layer1.{name}"].flat[2] += 1

    comparison = one_against_two(tmp_path, spoil=spoil)
    assert failing(comparison) == {f"layer1.{name}": "differs"}
    row = comparison.filter("failing")[0]
    assert abs(np.subtract(*row.load())).max() == pytest.approx(1, rel=1e-4)
    assert (f"rank {rank} the most" in row.note) == (name == "norm")


def test_a_missed_reduction_in_one_layer_is_not_taken_for_a_partial_sum(tmp_path):
    def spoil(test):
        part = values(5)
        test["rank0/layer2.norm"] -= part
        test["rank1/layer2.norm"] = part

    assert failing(one_against_two(tmp_path, spoil=spoil)) == {"layer2.norm": "differs"}


def test_a_file_that_one_rank_lacks_fails(tmp_path):
    comparison = one_against_two(tmp_path, spoil=lambda test: test.pop("rank1/layer0.norm"))
    assert failing(comparison) == {"layer0.norm": "only_golden"}
    assert "rank 1 lacks it" in by_name(comparison)["layer0.norm"].note


def test_two_ranks_against_four_with_uneven_shards(tmp_path):
    whole = values(10, 3)
    sides = [{f"rank{r}/w": part for r, part in enumerate(np.array_split(whole, n))} for n in (2, 4)]
    assert compare_arrays(tmp_path, *sides).counts["identical"] == 1


def test_golden_needs_no_rank_folder(tmp_path):
    whole = values(6)
    assert compare_arrays(tmp_path, {"w": whole}, {"rank0/w": whole[:3], "rank1/w": whole[3:]}).passed


def test_a_lost_rank_is_not_mistaken_for_less_parallelism(tmp_path):
    same = values(6)
    comparison = compare_arrays(tmp_path, {"rank0/w": same, "rank1/w": same}, {"rank0/w": same})
    assert [(row.rank, row.verdict) for row in comparison.rows] == [(0, "identical"), (1, "only_golden")]


def test_pipeline_stages_hold_different_tensors(tmp_path):
    a, b = values(3), values(3)
    assert compare_arrays(tmp_path, {"rank0/a": a, "rank0/b": b}, {"rank0/a": a, "rank1/b": b}).passed


def test_a_rank_that_lost_most_of_its_files_is_no_pipeline_stage(tmp_path):
    whole = {f"rank0/{name}": values(3) for name in "abc"}
    comparison = compare_arrays(tmp_path, whole, whole | {"rank1/a": whole["rank0/a"]})
    assert failing(comparison) == {"b": "only_golden", "c": "only_golden"}


def test_the_replica_outside_the_tolerance_is_the_worst(tmp_path):
    test = {"rank0/w": np.array([1000.5, 0.001]), "rank1/w": np.array([1000, 0.002])}
    assert not compare_arrays(tmp_path, {"rank0/w": np.array([1000, 0.001])}, test, rtol=1e-3).passed
