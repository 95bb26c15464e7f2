"""SGLang's two formats: what is read, and what it meets."""

import shutil

import numpy as np
import pytest
from sglang_dumps import PASSES, TOKENS, Dumper, Model, noise, torch, write_hooks, write_passes

import probe_tui
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.registry import open_run

FAULT = "model.layers.1.up_proj"
X = noise(4, 8)


def compare(golden, test, **options):
    return probe_tui.compare(golden, test, jobs=0, **options)


def blocks(path):
    return [block for source in open_run(path).sources for block in source.read()]


def record(folder, passes, has_steps=True):
    model = Model()
    with torch.no_grad(), probe_tui.record(model, folder) as recorder:
        for span in passes:
            model(TOKENS[None, span])
            if has_steps:
                recorder.step()
    return folder


def test_values_are_ordered_by_number_and_named_by_their_tags(tmp_path):
    dumper = Dumper(tmp_path / "dumps" / "dump_1")
    dumper.dump("_x_", X, z=1, phase="a=b")
    for layer in range(1, 11):
        dumper.dump("a___b", X, tp_rank=0, layer_id=layer)
    dumper.dump("pair", {"k": X, "n": 3}).dump("again", X).dump("again", X)
    names = blocks(tmp_path / "dumps")[0].slots.name.tolist()
    assert names[0] == "_x_[phase=a=b,z=1]"
    assert names[1:11] == [f"a___b[layer_id={layer}]" for layer in range(1, 11)]
    assert names[11:] == ["pair/k", "pair/n", "again", "again#2"]


def test_what_differs_between_healthy_runs_does_not_fail(tmp_path):
    golden = Dumper(tmp_path / "golden").dump("rids", ["a1"]).dump("req_pool_indices", torch.tensor([0]))
    test = Dumper(tmp_path / "test").dump("rids", ["b2"]).dump("req_pool_indices", torch.tensor([7]))
    golden.dump("x", X)
    test.dump("positions", torch.arange(4)).dump("x", X, recompute_status="original")
    test.dump("x", X, recompute_status="recompute")
    assert compare(golden.folder, test.folder).passed


def test_a_file_by_itself_meets_any_array(tmp_path):
    (file,) = Dumper(tmp_path / "run").dump("x", X, "t h").folder.iterdir()
    np.save(tmp_path / "reference.npy", X.numpy())
    assert [row.verdict for row in compare(tmp_path / "reference.npy", file).rows] == ["identical"]


def test_an_older_release_saves_bare_values(tmp_path):
    torch.save(X, tmp_path / "forward_pass_id=3___rank=0___name=x___dump_index=1___layer_id=2.pt")
    (block,) = blocks(tmp_path)
    assert (block.step, block.slots.name.tolist()) == (3, ["x[layer_id=2]"])


def test_lost_and_leftover_files_are_noticed(tmp_path):
    dumper = Dumper(tmp_path / "run", tp=2)
    for name in "abc":
        dumper.dump(name, X)
    dumper.counts.clear()
    dumper.dump("d", X)
    for file in list(dumper.folder.glob("*rank=1*")):
        file.unlink()
    next(dumper.folder.glob("*name=b*")).unlink()
    report = " ".join(probe_tui.compare(dumper.folder, jobs=0).report().split())
    for words in ("several files with dump_index 1", "no file with dump_index 2", "only 1 of its 2 ranks"):
        assert words in report


def test_hooked_calls_nest_whatever_their_modules_are_called(tmp_path):
    dumper = Dumper(tmp_path / "run")
    for name in (
        "inputs.0",
        "a.inputs.output",
        "a.output.inputs.0",
        "a.output.output.0",
        "a.output.output.1",
    ):
        dumper.dump(f"non_intrusive__{name}", X)
    dumper.dump("non_intrusive__layers.0.rope.output", X, layer_id=5).dump("non_intrusive__output.logits", X)
    (block,) = blocks(dumper.folder.parent)
    assert [(call.module, call.parent) for call in block.calls] == [
        ("a.output", 1),
        ("a", 3),
        ("layers.5.rope", 3),
        ("", -1),
    ]
    keys = ["input.0", "output.0", "output.1", "kwargs.output", "output.0", "input.0", "output.0.logits"]
    assert block.slots.key.tolist() == keys


def test_a_dumped_weight_joins_its_module(tmp_path):
    dumper = Dumper(tmp_path / "run").dump("non_intrusive__fc.output", X).dump("param__fc.weight", X)
    (block,) = blocks(dumper.dump("grad__param__fc.weight", X).folder)
    assert [(slot.key, slot.call, slot.gradient) for slot in block.slots] == [
        ("parameters.weight", 0, False),
        ("output.0", 0, False),
        ("grad__param__fc.weight", -1, True),
    ]


def test_the_end_of_a_pass_is_taken_from_the_next_file(tmp_path):
    first, second, last = blocks(write_passes(tmp_path / "run", Model()))
    assert first.calls.module.tolist()[-2:] == ["model", "lm_head"]
    assert (first.slots[-1].shape, second.slots[-1].shape) == ((5, 40), (1, 40))
    assert second.calls.module[0] == last.calls.module[0] == "model.embed_tokens"
    assert "lm_head" not in last.calls.module.tolist()


def test_a_shared_module_counts_in_the_last_layer_only(tmp_path):
    (process := tmp_path / "TP0_PP0_Rank0_pid1").mkdir()
    paths = ["0.qkv", "0.rope", "1.rope", "0.attn", "1.qkv", "1.attn"]
    torch.save({f"model.layers.{path}": X for path in paths}, process / "Pass00000.pt")
    called = [path.removeprefix("model.layers.") for path in blocks(tmp_path)[0].calls.module.tolist()]
    assert called == ["0.qkv", "0.attn", "1.qkv", "1.rope", "1.attn"]


def test_two_launches_in_one_folder_are_named(tmp_path):
    (process,) = write_passes(tmp_path / "run", Model()).iterdir()
    shutil.copytree(process, process.with_name("TP0_PP0_Rank0_pid99"))
    with pytest.raises(ProbeError, match="pid3 and TP0_PP0_Rank0_pid99 are both rank 0"):
        open_run(tmp_path / "run")
    assert len(blocks(process)) == len(PASSES)


def test_a_pipelines_passes_meet_those_of_one_stage(tmp_path):
    def write(run, stage, layers, head):
        (process := tmp_path / run / f"TP0_PP{stage}_Rank{stage}_pid1").mkdir(parents=True)
        outputs = {f"model.layers.{layer}.mlp": X + layer for layer in layers}
        torch.save(outputs, process / "Pass00000.pt")
        torch.save(head | outputs, process / "Pass00001.pt")

    write("golden", 0, range(4), {"model": X, "logits_processor": X})
    write("test", 0, range(2), {"model.pp_proxy_tensors.hidden_states": X + 1})
    write("test", 1, range(2, 4), {"model": X, "logits_processor": X})
    assert compare(tmp_path / "golden", tmp_path / "test").counts["identical"] == 10


def test_fused_projections_of_grouped_queries_are_put_together(tmp_path):
    golden = write_passes(tmp_path / "golden", Model(True), passes=PASSES[:1])
    result = compare(golden, write_passes(tmp_path / "test", Model(True), 2, PASSES[:1]))
    assert result.passed
    assert any("q, k and v as 2:1:1" in row.note for row in result.rows)


@pytest.mark.parametrize(
    ("write", "is_fused", "ranks"),
    [(write_hooks, False, 2), (write_passes, False, 1), (write_passes, True, 2)],
)
def test_a_dump_meets_a_recording_of_the_reference(tmp_path, write, is_fused, ranks):
    golden = record(tmp_path / "golden", PASSES[:2])
    assert compare(golden, write(tmp_path / "healthy", Model(is_fused), ranks, PASSES[:2])).passed
    result = compare(golden, write(tmp_path / "test", Model(is_fused, FAULT), ranks, PASSES[:2]))
    assert result.report().startswith(f"Starts at {FAULT}: test = golden × 1.05")


@pytest.mark.parametrize(
    ("write", "passes"),
    [(write_passes, PASSES), (write_hooks, [slice(None)]), (write_passes, PASSES[:1])],
    ids=["generate", "whole", "prefill"],
)
def test_decoding_meets_a_recording_of_one_step(tmp_path, write, passes):
    golden = record(tmp_path / "golden", passes, has_steps=False)
    healthy = compare(golden, write(tmp_path / "healthy", Model(True), 2))
    assert healthy.passed
    assert ("step 1-2 is not compared" in healthy.report()) == (passes == PASSES[:1])
    assert compare(golden, write(tmp_path / "test", Model(True, FAULT), 2)).suspects[0].module == FAULT
