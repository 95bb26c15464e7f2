"""Reading needs no torch. The files in `versionN` stand for users' recordings: never write them anew."""

import json
import math
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

import probe_tui
from probe_tui.parsers.model.recipes import DType

VERSION_1 = Path(__file__).parents[1] / "data" / "recording" / "version1"
VERSION_2 = VERSION_1.with_name("version2")
SAMPLES = Path(__file__).parents[2] / "sample_dumps" / "recording"


def read(path):
    [block] = probe_tui.open_run(path).sources[0].read()
    return block


@pytest.fixture
def file(tmp_path):
    return shutil.copytree(VERSION_1 / "values", tmp_path / "run") / "step0" / "rank0.h5"


def edit_trace(file, edit):
    with h5py.File(file, "r+") as content:
        trace = json.loads(zlib.decompress(content["trace"][:].tobytes()))
        edit(trace)
        del content["trace"]
        content["trace"] = np.frombuffer(zlib.compress(json.dumps(trace).encode()), np.uint8)


def unreadable_notes(file):
    comparison = probe_tui.compare(VERSION_1 / "values", file.parents[1], jobs=1)
    assert not comparison.passed
    return " ".join(row.note for row in comparison.rows if row.verdict == "unreadable")


@pytest.mark.parametrize("part", ["", "step0", "step0/rank0.h5"])
def test_version_1_values(part):
    block = read(VERSION_1 / "values" / part)
    rows, calls = {row.name: row for row in block.slots}, {call.name: call for call in block.calls}
    expected = {
        "Module.0.Linear.forward.0.parameters.weight": [[1, 2], [-3, 1]],
        "Functional.linear.0.forward.output.0": [[5, -1]],
        "Module.1.ReLU.backward.0.output.0": [[1, 0]],
        "Module.0.Linear.parameters_grad.0.weight": [[1, 2], [0, 0]],
        "Saved.extras.0.half": [[5, 0]],
    }
    assert {name: rows[name].array.load().tolist() for name in expected} == expected
    assert (rows["Saved.extras.0.half"].dtype, rows["Saved.extras.0.limit"].scalar) == ("bfloat16", math.inf)
    relu = calls["Module.1.ReLU.forward.0"]
    assert block.calls[relu.parent].name == "Module.Sequential.forward.0"
    assert block.calls[calls["Module.1.ReLU.backward.0"].forward] == relu
    assert (relu.site.place, relu.site.code) == ("train.py:11", "output = model(torch.tensor([[1.0, 2.0]]))")
    assert (block.step, block.rank, block.settings["seed"]) == (0, 0, "7")


def test_version_1_statistics_and_recipes():
    rows = {row.name: row for row in read(VERSION_1 / "statistics").slots}
    assert rows["Module.0.Linear.forward.0.output.0"].stats[:4] == pytest.approx((-1, 5, 2, 26**0.5))
    recipes = {recipe.op: recipe for recipe in probe_tui.open_run(VERSION_1 / "values").sources[0].recipes()}
    assert recipes["Functional.linear"].args[2] is None
    assert recipes["Tensor.__getitem__"].args[1] == [..., slice(2)]
    assert recipes["Tensor.sum"].kwargs == {"dtype": DType("float64")}


def test_version_2_holds_the_update():
    run = probe_tui.open_run(VERSION_2)
    assert (run.start_step, [source.step for source in run.sources]) == (7, [7, 8])
    slots = {slot.name: slot for block in run.sources[1].read() for slot in block.slots}
    found = {name: it.array.load().tolist() if it.array else it.scalar for name, it in slots.items()}
    update = "Optimizer.weight.update.0"
    expected = {
        "Loss.scale.0.scale": 4.0,
        "Module.Linear.parameters_grad.0.weight": [[12, 16]],
        "Gradients.clip.0.max_norm": 10.0,
        "Gradients.clip.0.total_norm": 5.0,
        f"{update}.settings.lr": 0.5,
        f"{update}.state.momentum_buffer": [[3, 4]],
        f"{update}.before": [[-0.5, 0]],
        f"{update}.gradient": [[3, 4]],
        f"{update}.after": [[-2.75, -3]],
        "Optimizer.step.0.zeroed": True,
        "Buffers.count": 2,
    }
    assert {name: found.get(name) for name in expected} == expected
    shard = slots["Saved.shard.0"]
    assert (shard.placement, shard.mesh, found[shard.name]) == ("Shard(0)", (1,), [1, 2])


def test_without_torch_recordings_compare_and_record_says_what_to_install(tmp_path):
    script = """if True:
        import sys
        sys.modules["torch"] = None
        from probe_tui import *
        print(compare(*sys.argv[1:], jobs=1).suspects[0].name)
        record(None, "run")
    """
    command = [sys.executable, "-c", script, SAMPLES / "golden", SAMPLES / "test"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.stdout.strip() == "Module.encoder.layers.1.linear1.Linear.forward.0.output.0"
    assert "ProbeError: recording needs PyTorch: pip install 'probe-tui[torch]'" in result.stderr


def test_a_newer_version_asks_for_an_upgrade(file):
    with h5py.File(file, "r+") as content:
        content.attrs["version"] = 99
    assert "upgrade probe-tui" in unreadable_notes(file)


def test_a_file_that_is_cut_short(file):
    file.write_bytes(file.read_bytes()[:-100])
    assert "cut short" in unreadable_notes(file)


def test_a_damaged_trace(file):
    with h5py.File(file, "r+") as content:
        content["trace"][40:50] = 0
    assert "trace is damaged" in unreadable_notes(file)


def test_a_link_to_another_file_is_not_followed(file):
    other = shutil.copy(file, file.with_name("other.h5"))
    with h5py.File(file, "r+") as content:
        del content["segments/0"]
        content["segments/0"] = h5py.ExternalLink(str(other), "segments/0")
    assert "segment 0 is missing" in unreadable_notes(file)


@pytest.mark.parametrize(
    "change",
    [{"shape": [1 << 40]}, {"shape": [-1]}, {"at": [0, -8]}, {"at": None}, {"dtype": "object"}],
    ids=str,
)
def test_a_damaged_tensor_costs_only_its_rows(file, change):
    edit_trace(file, lambda trace: trace["tensors"][0].update(change))
    rows = read(file).slots
    assert 0 < sum(bool(row.problem) for row in rows) < len(rows) / 2


@pytest.mark.parametrize("junk", [None, -1, "x", [[]], {"tensor": []}, {"a": 1, "b": 2}], ids=str)
def test_junk_in_any_field_of_a_call_raises_nothing(file, junk):
    def spoil(trace):
        model = next(call for call in trace["calls"] if call["name"] == "Functional.linear.0.forward")
        trace["calls"] += [junk, *(model | {field: junk} for field in (*model, "forward", "kwargs"))]

    edit_trace(file, spoil)
    assert any(row.problem for row in read(file).slots)
    assert list(probe_tui.open_run(file).sources[0].recipes())
