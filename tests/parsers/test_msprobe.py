import gzip
import json
import shutil
from pathlib import Path

import pytest
from builders import by_name, calls, compare_traces, failing, forward, tensor, write_msprobe

from probe_tui import ProbeError, compare, open_run


def places(path):
    return [(source.step, source.rank) for source in open_run(path).sources]


def only_block(path):
    (source,) = open_run(path).sources
    (block,) = source.read()
    return block


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", [(2, 0), (2, 1), (10, 0), (10, 1)]),
        ("run", [(2, 0), (2, 1), (10, 0), (10, 1)]),
        ("run/step10", [(10, 0), (10, 1)]),
        ("run/step10/rank1", [(10, 1)]),
        ("run/step10/rank1/dump.json", [(10, 1)]),
    ],
)
def test_a_dump_opens_at_any_depth(tmp_path, path, expected):
    for worker in ("step10/rank1", "step10/rank0", "step2/rank1", "step2/rank0"):
        write_msprobe(tmp_path / "run", calls("abs"), worker)
    assert places(tmp_path / path) == expected
    assert compare(tmp_path / path, jobs=0).counts["finite"] == 2 * len(expected)


@pytest.mark.parametrize("worker", ["step3/rank", "step3/proc4711", "pynative/step3/rank0"])
def test_a_lone_process_is_rank_0(tmp_path, worker):
    assert places(write_msprobe(tmp_path, calls("abs"), worker)) == [(3, 0)]


def test_a_renamed_or_compressed_index_is_read(tmp_path):
    index = write_msprobe(tmp_path / "run", calls("abs")) / "step0/rank0/dump.json"
    index.with_name("dump.json.gz").write_bytes(gzip.compress(index.read_bytes()))
    assert compare(tmp_path / "run", index.rename(tmp_path / "mine.json"), jobs=0).counts["close"] == 2


@pytest.mark.parametrize("case", ["debug_save", "value_kinds", "mindspore_vs_pytorch"])
def test_real_pairs_give_the_recorded_figures(real_dumps, case):
    folder = real_dumps / case
    rows = by_name(compare(folder / "golden", folder / "test", maps=folder.glob("*.yaml"), jobs=0))
    for expected in json.loads((folder / "expected.json").read_text())["tensors"]:
        row = rows[Path(expected["golden"]).stem]
        assert row.test_name == Path(expected["test"]).stem
        assert row.n_diff == expected["differing"]
        if expected.get("rel_l2") is not None:
            assert row.rel_l2 == pytest.approx(expected["rel_l2"])


def test_a_port_pairs_without_its_mapping_file(real_dumps):
    folder = real_dumps / "mindspore_vs_pytorch"
    rows = by_name(compare(folder / "golden", folder / "test", jobs=0))
    assert rows["Module.norm.LayerNorm.forward.0.parameters.weight"].test_name.endswith(".gamma")
    assert not rows["Module.fc1.Linear.forward.0.output.0"].failing
    assert rows["Module.act.GELU.forward.0.output.0"].failing


def test_a_structure_dump_lists_calls_that_cannot_be_judged(real_dumps):
    assert any(call.parent >= 0 and call.site.place for call in only_block(real_dumps / "structure").calls)
    with pytest.raises(ProbeError, match="could be judged"):
        compare(real_dumps / "structure", real_dumps / "structure", jobs=0)


def test_xor_checksums_compare_but_cannot_tell_of_a_nan(real_dumps, tmp_path):
    index = next(shutil.copytree(real_dumps / "xor", tmp_path / "test").rglob("dump.json"))
    index.write_text(index.read_text().replace("0x82a2c40d811b8bb7", "0x82a2c40d811b8bb6", 1))
    result = compare(real_dumps / "xor", tmp_path / "test", jobs=0)
    assert failing(result) == {"Functional.conv2d.0.forward.input.0": "differs"}
    with pytest.raises(ProbeError, match="could be judged"):
        compare(real_dumps / "xor", jobs=0)


def test_an_old_overflow_check_shows_its_overflow(real_dumps):
    rows = compare(real_dumps / "overflow_check_1_1_1", jobs=0).filter("verdict:nonfinite")
    assert rows[0].role == "output"
    assert rows[0].call_site.startswith("/home/user/project/")


def test_nested_values_are_named_by_their_path(tmp_path):
    entry = forward([tensor(), tensor()], {"type": tensor(), "none": None}, {}, dim=1)
    records = only_block(write_msprobe(tmp_path, {"Torch.cat.0.forward": entry}, level="L1")).slots
    slots = [record.name.removeprefix("Torch.cat.0.forward.") for record in records]
    assert slots == ["input.0.0", "input.0.1", "input.1.type", "kwargs.dim", "output.0"]


@pytest.mark.parametrize("shared", [False, True])
def test_a_call_knows_its_module_and_the_users_line(tmp_path, shared):
    name, module = "Torch.abs.0.forward", "Module.layers.0.Block.forward.0"
    frames = [
        "File /v/site-packages/torch/nn.py, line 1, in f, \n g()",
        "File net.py, line 7, in h, \n x.abs()",
    ]
    stack = {"0": [[name], frames]} if shared else {name: frames}
    construct = {name: [module, 0] if shared else module, "megatron_micro_step_number": 1}
    write_msprobe(tmp_path, {name: forward(), module: forward()}, stack=stack, construct=construct)
    row = compare(tmp_path, jobs=0).rows[0]
    assert (row.op, row.module, row.role, row.call_site) == ("Torch.abs", "layers.0", "input", "net.py:7")


@pytest.mark.parametrize("content", [None, b"", b'{"data": {"Torch', b"[]", b'{"data": 1}', b"\xff\x00\xfe"])
def test_a_damaged_index_makes_its_rank_unreadable(tmp_path, content):
    for side in ("golden", "test"):
        write_msprobe(tmp_path / side, calls("abs"), "step0/rank1")
    index = tmp_path / "test/step0/rank1/dump.json"
    index.unlink() if content is None else index.write_bytes(content)
    rows = compare_traces(tmp_path, calls("abs"), calls("abs"), categories="forward").rows
    assert {(row.rank, row.verdict) for row in rows} == {(0, "close"), (1, "unreadable")}
    assert "test step0/rank1/dump.json" in rows.filter("failing")[0].note


def test_a_step_that_is_empty_in_both_runs_fails(tmp_path):
    for side in ("golden", "test"):
        (tmp_path / side / "step1").mkdir(parents=True)
    assert compare_traces(tmp_path, calls("abs"), calls("abs")).filter("failing").column("step") == [1]


@pytest.mark.parametrize(
    "damage",
    [
        {"shape": 3},
        {"shape": [-1]},
        {"Max": "high"},
        {"dtype": 5},
        {"data_name": "../x.pt"},
        {"data_name": "gone.pt"},
    ],
)
def test_a_damaged_tensor_is_one_unreadable_row(tmp_path, damage):
    trace = {"Torch.abs.0.forward": forward(output=tensor() | damage)}
    assert failing(compare_traces(tmp_path, trace, trace)) == {"Torch.abs.0.forward.output.0": "unreadable"}


def test_damaged_context_is_only_a_notice(tmp_path):
    write_msprobe(tmp_path / "test", {}, stack=[1])
    result = compare_traces(tmp_path, calls("abs"), calls("abs"))
    assert result.passed
    assert "stack.json" in result.as_dict()["notices"][0]
