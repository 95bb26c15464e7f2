"""Runs with different rank counts."""

import numpy as np
import pytest
from builders import by_name, compare_arrays, failing, forward, tensor, write_arrays, write_msprobe

from probe_tui import compare
from probe_tui.core.judge.replication import disagreeing_ranks
from probe_tui.core.table.table import Measurements, TableData
from probe_tui.parsers.model.coded import Coded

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


@pytest.mark.parametrize(("golden_ranks", "test_ranks"), [(1, 2), (1, 8), (2, 4)])
def test_gradients_that_were_averaged_twice_are_replicas_that_differ(tmp_path, golden_ranks, test_ranks):
    whole, factor = values(6, 4), test_ranks // golden_ranks
    golden = {f"rank{rank}/w": whole for rank in range(golden_ranks)}
    (row,) = compare_arrays(tmp_path, golden, {f"rank{r}/w": whole / factor for r in range(test_ranks)}).rows
    assert (row.verdict, row.kind, row.ratio_norm) == ("differs", "scale", pytest.approx(1 / factor))
    assert f"all {test_ranks} replicas agree" in row.note


def test_a_layer_of_replicas_among_partial_sums_is_not_added(tmp_path):
    def spoil(test):
        test["rank0/layer1.out"] = test["rank1/layer1.out"] = (
            test["rank0/layer1.out"] + test["rank1/layer1.out"]
        ) / 2

    assert failing(one_against_two(tmp_path, spoil=spoil)) == {"layer1.out": "differs"}


def test_partial_sums_count_once_however_many_ranks_repeat_them(tmp_path):
    parts = values(2, 9)
    test = {f"rank{rank}/w": parts[rank % 2] for rank in range(4)}
    assert "sum of 2" in compare_arrays(tmp_path, {"w": parts.sum(0)}, test).rows[0].note
    assert not compare_arrays(tmp_path, {"w": 2 * parts.sum(0)}, test).passed


def test_partial_sums_that_begin_alike_are_still_added(tmp_path):
    parts = np.zeros((2, 3, 40_000), np.float32)  # as the gradients of embeddings that no token used
    parts[:, 0], parts[:, 1:, -5:] = values(2, 40_000), values(2, 2, 5)
    golden = {f"layer{n}": parts[:, n].sum(0) for n in range(3)}
    test = {f"rank{rank}/layer{n}": parts[rank, n] for n in range(3) for rank in range(2)}
    assert compare_arrays(tmp_path, golden, test).counts["identical"] == 3


def test_replicas_need_agree_only_to_rounding(tmp_path):
    whole = values(50)
    test = {f"rank{rank}/w": whole / 4 for rank in range(4)}
    test["rank3/w"][7] = np.nextafter(test["rank3/w"][7], np.float32(9))
    assert failing(compare_arrays(tmp_path, {"w": whole}, test)) == {"w": "differs"}


def test_counts_that_are_equal_by_chance_and_ranks_with_nothing_are_added(tmp_path):
    parts = {
        "tokens": np.float32([7, 7, 9, 12]),
        "rows": np.float32([1, 0, 0, 0])[:, None] + 0 * values(4, 20),
    }
    parts["rows"][1] = values(20)
    test = {f"rank{rank}/{name}": held[rank] for name, held in parts.items() for rank in range(4)}
    comparison = compare_arrays(tmp_path, {name: held.sum(0) for name, held in parts.items()}, test)
    assert comparison.passed and all("sum of 4" in note for note in comparison.rows.column("note"))


def test_a_rule_may_give_the_shards_one_name(tmp_path):
    whole = values(4, 8)
    (tmp_path / "map.txt").write_text("_tp[0-9] ->\n")
    shards = {"rank0/w_tp0": whole[:2], "rank1/w_tp1": whole[2:]}
    comparison = compare_arrays(tmp_path, {"rank0/w": whole}, shards, maps=tmp_path / "map.txt")
    assert comparison.passed and "2 shards along axis 0" in by_name(comparison)["w"].note


@pytest.mark.parametrize(
    ("outputs", "verdict"),
    [(([0.0, 5], [-0.0, 5]), "differs"), (([np.nan, 5], [np.nan, 5]), "nonfinite"), (([0, 5], [0, 6]), None)],
)
def test_statistics_without_values_are_judged_if_all_ranks_have_the_same(tmp_path, outputs, verdict):
    whole = values(8, 4)

    def write(side, rank, shard, output):
        entry = forward(tensor(shard, data_name="x.npy"), output=tensor(output))
        write_msprobe(tmp_path / side, {"Torch.add.0.forward": entry}, f"step0/rank{rank}")
        write_arrays(tmp_path / side / f"step0/rank{rank}/dump_tensor_data", {"x": shard})

    write("golden", 0, whole, [0, 1])
    for rank, shard in enumerate(np.split(whole, 2)):
        write("test", rank, shard, outputs[rank])
    comparison = compare(tmp_path / "golden", tmp_path / "test", jobs=0)
    assert failing(comparison).get("Torch.add.0.forward.output.0") == verdict


@pytest.mark.parametrize(("gap", "disagree"), [(5e-7, False), (1.5e-6, True)])
def test_ranks_that_should_hold_one_tensor_may_differ_in_the_last_digit(gap, disagree):
    both = np.ones(2, bool)
    columns = {"replicated": both, "golden_present": both, "golden_norm": np.array([1, 1 + gap])}
    table = Measurements(TableData(2, columns | {"golden_shape": Coded.of(["[4]"] * 2, "")}))
    assert disagreeing_ranks(table, table.golden).tolist() == [disagree] * 2
