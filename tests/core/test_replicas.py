"""`--replicas`: the weights on which the ranks of one run disagree."""

import csv
import json
import shutil

import numpy as np
import pytest
from archives import unpack
from builders import forward, tensor, write_msprobe
from click.testing import CliRunner
from explorer import exploring

from probe_tui import ProbeError, compare
from probe_tui.core.report.snippet import loading_snippet
from probe_tui.tui.cli import main


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = unpack("replicas/recordings.tar.xz", tmp_path_factory.mktemp("replicas"))
    return unpack("msprobe_monitor/runs.tar.xz", folder)


def noise(*seed, shape=(8, 8)):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def trained(step, shard=0, shape=(8, 8)):
    return noise(0, shard, shape=shape) + 0.01 * step * noise(1, step, shard, shape=shape)


def from_zero(step, shard=0):
    return 0.01 * step * noise(2, step, shard, shape=16)


def write_checkpoints(folder, weights, ranks, steps):
    for step in range(steps):
        (folder / f"step{step}").mkdir()
        for rank in range(ranks):
            np.savez(folder / f"step{step}/rank{rank}.npz", **weights(step, rank))


def write_statistics(folder, weights, ranks, steps):
    for step in range(steps):
        for rank in range(ranks):
            data = {}
            for name, values in weights(step, rank).items():
                module, _, own = name.rpartition(".")
                entry = data.setdefault(f"Module.{module}.Linear.forward.0", forward() | {"parameters": {}})
                entry["parameters"][own] = tensor(values)
            write_msprobe(folder, data, f"step{step}/rank{rank}")


@pytest.fixture(params=[write_checkpoints, write_statistics], ids=["values", "statistics"])
def check(request, tmp_path):
    def run(weights, ranks=2, steps=3, **options):
        request.param(tmp_path, weights, ranks, steps)
        return compare(tmp_path, replicas=True, jobs=0, **options)

    return run


@pytest.fixture
def check_values(tmp_path):
    def run(weights, ranks=2, steps=1):
        write_checkpoints(tmp_path, weights, ranks, steps)
        return compare(tmp_path, replicas=True, jobs=0)

    return run


def failing(comparison):
    return [(row.step, row.rank, row.name) for row in comparison.filter("failing")]


def said(comparison):
    return " ".join([comparison.as_dict()["summary"], *comparison.as_dict()["notices"]])


def command(*arguments):
    return CliRunner().invoke(
        main, [*map(str, arguments), "--replicas", "--jobs", "0"], catch_exceptions=False
    )


def test_a_missed_all_reduce_in_the_report_the_json_and_the_export(real, tmp_path):
    result = command(real / "missed_all_reduce", "--json", "--export", tmp_path / "rows.csv")
    report = json.loads(result.output)
    assert result.exit_code == 1
    assert report["summary"] == "The ranks part at step 1 in top.0.weight: rank 1 differs from rank 0"
    assert [(s["step"], s["name"]) for s in report["suspects"]] == [(1, "top.0.weight")]
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["failing"] == "true"]
    assert [(row["golden_source"], row["test_source"], row["cause"]) for row in rows] == [
        ("step1/rank0.h5", "step1/rank1.h5", "source"),
        ("step2/rank0.h5", "step2/rank1.h5", "inherited"),
    ]
    command(real / "missed_all_reduce", "--export", tmp_path / "finding.md")
    assert "--replicas --at" in (tmp_path / "finding.md").read_text()


def test_healthy_ddp_passes(real):
    result = command(real / "healthy_ddp")
    assert result.exit_code == 0
    assert result.output.startswith("Ranks 0-1 agree in 8 weights at 4 steps, judged by values\n")


def test_the_monitor_shows_it_too(real):
    assert compare(real / "reduced_3", replicas=True, jobs=0).passed
    for steps in (None, 3):
        top = compare(real / "unreduced_3", replicas=True, steps=steps, jobs=0).suspects[0]
        assert (top.step, top.name) == (3, "3.weight")


def test_a_dump_that_begins_after_the_ranks_parted(real, tmp_path):
    shutil.copytree(real / "missed_all_reduce/step2", tmp_path / "step2")
    comparison = compare(tmp_path, replicas=True, jobs=0)
    assert failing(comparison) == [(2, 1, "top.0.weight")] and "before this step" in comparison.report()


async def test_the_explorer_opens_on_it(real):
    async with exploring(real / "missed_all_reduce", replicas=True) as ui:
        assert (ui.name, ui.place) == ("top.0.weight", (1, 1))
        assert "step1/rank0.h5" in await ui.press("2", "3", "4", "5")
        snippet = loading_snippet(ui.app.results, ui.app.table.row)
    exec(snippet.replace("replicas=True", "replicas=True, jobs=0"), found := {})
    assert np.count_nonzero(found["golden"] != found["test"]) == 43


@pytest.mark.parametrize(
    ("odd", "words"), [(0, "rank 0 differs from ranks 1-3"), (2, "rank 2 differs from ranks 0-1,3")]
)
def test_the_odd_rank_is_the_one_against_the_majority(check, odd, words):
    comparison = check(lambda step, rank: {"a.weight": trained(step) + 1e-3 * (rank == odd and step > 0)}, 4)
    assert failing(comparison) == [(1, odd, "a.weight"), (2, odd, "a.weight")] and words in said(comparison)


def test_one_rank_against_a_majority_is_no_shard_even_at_the_first_step(check):
    assert failing(check(lambda step, rank: {"a.weight": trained(step, rank == 1)}, 3, 1)) == [
        (0, 1, "a.weight")
    ]


def test_one_bit_fails_unless_a_tolerance_allows_it(check_values, tmp_path):
    def weights(step, rank):
        (values := trained(step, shape=(40, 40))).view(np.uint32)[7, 7] ^= rank
        return {"w": values}

    assert [row.n_diff for row in check_values(weights).filter("failing")] == [1]
    assert "agree within rtol=1e-06" in said(compare(tmp_path, replicas=True, rtol=1e-6, jobs=0))


def test_a_nan_on_one_rank_fails(check):
    comparison = check(lambda step, rank: {"a.weight": trained(step) * (np.nan if step == 2 and rank else 1)})
    assert [row.verdict for row in comparison.filter("failing")] == ["nonfinite"]


def tensor_parallel(step, shard):
    return {
        "up.weight": trained(step, shard),
        "up.bias": from_zero(step, shard),
        "norm.weight": 1 + from_zero(step),
        "head.weight": trained(step),
    }


def test_shards_raise_no_alarm_and_are_named(check):
    comparison = check(tensor_parallel, steps=5)
    assert comparison.passed and "agree in 2 weights" in said(comparison)
    assert "2 not judged" in said(comparison)
    assert "(up.weight): taken for a shard" in said(comparison) and "(up.bias): may be a shard" in said(
        comparison
    )


def test_a_weight_that_started_constant_is_a_replica_once_it_has_changed_alike(check):
    def weights(step, rank):
        return tensor_parallel(step, rank) | {"norm.weight": 1 + from_zero(step, rank * (step > 2))}

    assert failing(check(weights, steps=4)) == [(3, 1, "norm.weight")]


def test_without_shards_a_bias_of_zeros_is_a_replica_from_the_start(check):
    comparison = check(
        lambda step, rank: {"a.weight": trained(step), "a.bias": from_zero(step, rank)}, steps=2
    )
    assert failing(comparison) == [(1, 1, "a.bias")]


@pytest.mark.parametrize("name", ["up.weight", "up.bias"])
def test_the_copies_of_a_shard_must_agree(check, name):
    def weights(step, rank):
        found = tensor_parallel(step, rank % 2)
        return found | {name: found[name] + 1e-3 * (rank == 3 and step == 2)}

    comparison = check(weights, ranks=4)
    assert failing(comparison) == [(2, 3, name)] and "rank 3 differs from rank 1" in said(comparison)


def test_experts_may_start_from_one_seed(check):
    def weights(step, rank):
        return {"gate.weight": trained(step), "experts.0.weight": trained(0) + step * 0.01 * noise(rank)}

    comparison = check(weights)
    assert comparison.passed and "1 not judged, such as experts.0.weight" in said(comparison)


def test_sparse_and_uneven_shards_raise_no_alarm(check_values):
    def weights(step, rank):
        sparse = trained(step, rank, (40, 40)) * (noise(3, rank, shape=(40, 40)) > 1.5)
        return {"a.weight": trained(step), "b.weight": sparse, "c.weight": trained(step, rank, (1 - rank, 8))}

    assert "2 not judged" in said(comparison := check_values(weights)) and comparison.passed


def test_a_run_of_nothing_but_shards_does_not_pass(check):
    with pytest.raises(
        ProbeError, match="Either they are sharded, or the ranks did not start from one model"
    ):
        check(lambda step, rank: {"a.weight": trained(step, rank), "a.bias": from_zero(step, rank)})


def test_what_each_rank_has_of_its_own(check_values):
    def weights(step, rank):
        own = {
            "rng": np.arange(40) + rank * step,
            "loss": np.float32(rank * step),
            f"stage{rank}.weight": trained(0),
        }
        return own | {"bn.weight": trained(step), "bn.running_mean": from_zero(step, rank)}

    comparison = check_values(weights, steps=2)
    assert comparison.passed
    for words in (
        "(bn.running_mean): a running statistic",
        "no other rank holds it",
        "not compared: rng, loss",
    ):
        assert words in said(comparison)


def test_a_damaged_rank_fails_and_a_missing_one_is_said(tmp_path):
    write_checkpoints(tmp_path, lambda step, rank: {"w": trained(step)}, 3, 3)
    (tmp_path / "step1/rank2.npz").unlink()
    comparison = compare(tmp_path, replicas=True, jobs=0)
    assert "left-out data" in said(comparison) and "step 1 has no weights of rank 2" in said(comparison)
    (tmp_path / "step0/rank1.npz").write_bytes(b"PK")
    comparison = compare(tmp_path, replicas=True, jobs=0)
    assert [(row.step, row.rank, row.verdict) for row in comparison.filter("failing")] == [
        (0, 1, "unreadable")
    ]
    assert comparison.counts["identical"] == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["golden"], "has only rank 0"),
        (["healthy_ddp", "healthy_ddp"], "give only that run"),
        (["healthy_ddp", "--rank=1"], "give --rank more of 0-1"),
        (["healthy_ddp", "--step=9"], "the dumps have steps 0-3"),
        (["healthy_ddp", "--replay"], "leave out --replay"),
    ],
)
def test_what_cannot_be_checked_is_refused(real, monkeypatch, arguments, message):
    monkeypatch.chdir(real)
    result = command(*arguments)
    assert result.exit_code == 2 and message in result.output


def test_a_dump_without_weights_is_refused(tmp_path):
    for rank in range(2):
        write_msprobe(tmp_path, {"Torch.add.0.forward": forward()}, f"step0/rank{rank}")
    with pytest.raises(ProbeError, match="holds no weights"):
        compare(tmp_path, replicas=True, jobs=0)
