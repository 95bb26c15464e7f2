"""Healthy runs whose calls get other tensors: other masks, batched experts, or shards of the weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import failing

import probe_tui
from probe_tui.formats import Block, MemoryArray, Slot, Slots
from probe_tui.parsers.layouts.memory import HeldRun, HeldSource

torch = pytest.importorskip("torch")
nn = torch.nn

from training_runs import Run  # noqa: E402


class Pool(nn.Module):
    def forward(self, x, mask):
        if mask is not None:
            x = x.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else x + mask
        return x.softmax(-1)


class Masked(nn.Module):
    """Like a Hugging Face model, it makes no mask for a batch without padding."""

    def __init__(self, filler=None):
        super().__init__()
        self.fc, self.pool, self.filler = nn.Linear(16, 16), Pool(), filler

    def forward(self, x):
        kept = x != 0
        mask = kept if self.filler is None else torch.where(kept, 0, self.filler)
        return self.pool(self.fc(x), None if kept.all() else mask)


class Experts(nn.Module):
    def __init__(self, groups, factor):
        super().__init__()
        self.act, self.groups, self.factor = nn.SiLU(), groups, factor

    def forward(self, x):
        return torch.cat([self.act(part) for part in x.chunk(self.groups)]) * self.factor


def record(build, folder, passes=1, **options):
    torch.manual_seed(0)
    model, batch = build(), torch.randn(8, 16)
    batch[0, 9:] = 0
    with probe_tui.record(model, folder, **options):
        for part in batch.chunk(passes):
            (model(part).square().mean() / passes).backward()
    return folder


@pytest.mark.parametrize("statistics_only", [False, True])
@pytest.mark.parametrize(("filler", "passes"), [(-1e4, True), (-torch.inf, True), (-2.0, False)])
def test_a_mask_is_known_without_its_keyword(tmp_path, filler, passes, statistics_only):
    golden = record(Masked, tmp_path / "bool", statistics_only=statistics_only)
    test = record(lambda: Masked(filler), tmp_path / "added", statistics_only=statistics_only)
    assert probe_tui.compare(golden, test, jobs=0).passed == passes


def test_a_mask_that_only_one_micro_batch_needs_does_not_fail(tmp_path):
    result = probe_tui.compare(record(Masked, tmp_path / "a"), record(Masked, tmp_path / "b", 2), jobs=0)
    assert failing(result) == {}
    assert "only some parts" in result.filter("Pool.forward.0.input.1")[0].note


@pytest.mark.parametrize("factor", [1.0, 1.01])
def test_batched_experts_are_judged_by_what_they_give_together(tmp_path, factor):
    def build(groups, factor):
        model = nn.Sequential(nn.Linear(16, 16))
        model.add_module("experts", Experts(groups, factor))
        return model

    golden, test = (
        record(lambda: build(2, 1.0), tmp_path / "a"),
        record(lambda: build(1, factor), tmp_path / "b"),
    )
    suspects = probe_tui.compare(golden, test, jobs=0).suspects
    assert [suspect.module for suspect in suspects[:1]] == ["experts"] * (factor != 1)


def test_a_shard_meets_its_slice_of_a_replica():
    weight = np.random.default_rng(0).normal(size=(5, 16)).astype(np.float32)

    def run(name, parts, **spread):
        slots = [Slot("w", "weights", "", None, it.shape, "float32", array=MemoryArray(it)) for it in parts]
        blocks = [Block(0, rank, Slots.of([replace(slot, **spread)])) for rank, slot in enumerate(slots)]
        return HeldRun(Path(name), "memory", [HeldSource(0, it.rank, it, Path(__file__)) for it in blocks])

    def verdicts(shards):
        sharded = run("fsdp", shards, placement="Shard(0)", mesh=(2,))
        return [
            row.verdict for row in probe_tui.compare(run("ddp", [weight] * 2), sharded, jobs=0).filter("")
        ]

    assert verdicts([weight[:3], weight[3:]]) == ["identical", "identical"]
    assert verdicts([weight[:3], weight[:2]]) == ["identical", "differs"]


def test_a_weight_left_out_under_a_loss_scale_is_named(tmp_path):
    test = Run(autocast=torch.float16, loss_scale=256, fault="left out").record(tmp_path / "b")
    result = probe_tui.compare(Run().record(tmp_path / "a"), test, jobs=0)
    assert "fc.weight not updated in the test run" in result.as_dict()["summary"]
