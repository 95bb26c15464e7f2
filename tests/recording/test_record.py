"""What a recording holds, and what comparing two of them finds."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import probe_tui
from probe_tui.parsers.model.recipes import DType
from probe_tui.parsers.model.slots import HAS_NAN

torch = pytest.importorskip("torch", reason="recording needs the extra `torch`")

import recorded_models  # noqa: E402
from recorded_models import FAULTY, recorded, tagger  # noqa: E402
from torch import nn  # noqa: E402


def first_block(folder):
    return next(iter(probe_tui.open_run(folder).sources[0].read()))


def arrays(folder):
    return {row.name: row.array.load() for row in first_block(folder).slots if row.array}


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("statistics_only", [False, True])
@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_the_faulty_module_is_the_top_suspect(fault, statistics_only, tmp_path):
    golden = recorded(tagger(), tmp_path / "golden", statistics_only=statistics_only)
    test = recorded(tagger(fault), tmp_path / "test", statistics_only=statistics_only)
    comparison = probe_tui.compare(golden, test, jobs=1)
    assert not comparison.passed
    assert comparison.suspects[0].name == f"Module.{FAULTY}.Linear.{fault}.0.output.0"


def test_equal_runs_pass_with_ops(tmp_path):
    golden, test = (recorded(tagger(), tmp_path / name, ops=True) for name in "ab")
    assert probe_tui.compare(golden, test, jobs=1).passed


def test_two_gloo_ranks(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, recorded_models.__file__, str(tmp_path)]
    ranks = [subprocess.Popen([*command, rank], env=os.environ | loopback) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    suspect = probe_tui.compare(tmp_path / "golden", tmp_path / "test", jobs=0).suspects[0]
    assert (suspect.name, suspect.step, suspect.rank) == (f"Module.{FAULTY}.Linear.forward.0.output.0", 0, 1)


def test_a_killed_run_leaves_its_finished_steps(tmp_path):
    assert subprocess.run([sys.executable, recorded_models.__file__, str(tmp_path)]).returncode == -9
    assert files(tmp_path) == ["step0/rank0.h5", "step1/rank0.h5", "step2/.rank0.h5.partial"]
    comparison = probe_tui.compare(tmp_path, jobs=1)
    assert comparison.passed
    assert {row.step for row in comparison.rows} == {0, 1}
    assert comparison.as_dict()["notices"][0].startswith("step2/rank0.h5: never finished")
    recorded(tagger(), tmp_path, steps=0, overwrite=True)
    assert files(tmp_path) == ["step0/rank0.h5"]


def test_a_backward_call_holds_its_own_share_of_the_gradient(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))
    values = torch.randn(2, 3, 4, requires_grad=True)
    before = model[0](values).detach()
    with probe_tui.record(model, tmp_path):
        (model(values) + 7 * values).sum().backward()
    found, passed = arrays(tmp_path), (before > 0).float()
    assert np.array_equal(found["Module.1.ReLU.forward.0.input.0"], before)
    assert np.array_equal(found["Module.1.ReLU.backward.0.output.0"], passed)
    assert np.array_equal(found["Module.0.Linear.backward.0.input.0"], passed)
    assert np.allclose(found["Module.0.Linear.backward.0.output.0"], passed @ model[0].weight.detach())
    assert np.array_equal(found["Module.0.Linear.parameters_grad.0.weight"], model[0].weight.grad)


def test_hierarchy_sites_and_settings(tmp_path):
    block = first_block(recorded(tagger(), tmp_path, ops=True))
    calls = {call.name: call for call in block.calls}
    gelu, backward = calls["Functional.gelu.1.forward"], calls["Functional.gelu.1.backward"]
    assert block.calls[gelu.parent].name == "Module.encoder.layers.1.TransformerEncoderLayer.forward.0"
    assert block.calls[backward.parent].name == "Module.encoder.layers.1.TransformerEncoderLayer.backward.0"
    assert block.calls[backward.forward] == gelu
    assert gelu.module == "encoder.layers.1"
    assert gelu.site.place.startswith("recorded_models.py:")
    assert gelu.site.code.startswith("return self.head(")
    assert "Tensor.add.0.forward" in calls
    assert {"seed": "1", "dtype": "float32", "torch": torch.__version__}.items() <= block.settings.items()


def test_steps_ranks_and_modules_are_picked(tmp_path):
    recorded(tagger(), tmp_path / "some", steps=[1], modules="*.linear?", ops=True)
    assert files(tmp_path / "some") == ["step1/rank0.h5"]
    modules = {call.module for call in first_block(tmp_path / "some").calls}
    assert modules == {"", *(f"encoder.layers.{layer}.linear{n}" for layer in "01" for n in "12")}
    assert files(recorded(tagger(), tmp_path / "none", ranks=1)) == []


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64", "bool", "int64"])
def test_saved_tensors_keep_their_bits(dtype, tmp_path):
    tensor = (torch.randn(3, 5) * 9).to(getattr(torch, dtype)).T
    with probe_tui.record(nn.Identity(), tmp_path) as recorder:
        recorder.save("x", tensor)
    array = arrays(tmp_path)["Saved.x.0"]
    assert (array.dtype.name, array.shape) == (dtype, (5, 3))
    assert array.tobytes() == tensor.contiguous().view(torch.uint8).numpy().tobytes()


def test_any_value_can_be_saved(tmp_path):
    value = {"rate": float("inf"), "array": np.arange(3), "empty": torch.ones(0, 2), "thing": object()}
    value |= {"sparse": torch.eye(2).to_sparse(), "meta": torch.ones(2, device="meta"), "loop": value}
    with probe_tui.record(nn.Identity(), tmp_path) as recorder:
        recorder.save("x", value)
    rows = {row.key: row for row in first_block(tmp_path).slots}
    assert rows["rate"].scalar == float("inf")
    assert rows["thing"].excuse == "only its type was recorded: object"
    assert rows["array"].array.load().tolist() == [0, 1, 2]
    assert rows["sparse"].array.load().tolist() == [[1, 0], [0, 1]]
    assert (rows["empty"].shape, rows["meta"].shape, rows["meta"].array) == ((0, 2), (2,), None)


@pytest.mark.parametrize("size", [100_000, 1_000_000])
def test_a_recurring_tensor_is_stored_once(size, tmp_path, monkeypatch):
    monkeypatch.setattr("google_crc32c.value", lambda content: 0)  # equal checksums prove nothing
    tensor = torch.randn(size)
    with probe_tui.record(nn.Identity(), tmp_path) as recorder:
        for _ in range(3):
            recorder.save("x", tensor.clone())
        tensor.data[-1] = 5
        recorder.save("x", tensor)
    assert 2 <= (tmp_path / "step0/rank0.h5").stat().st_size / tensor.nbytes < 2.1
    assert [array[-1] == 5 for array in arrays(tmp_path).values()] == [False, False, False, True]


def test_only_a_recording_is_overwritten_and_only_when_asked(tmp_path):
    recorded(tagger(), tmp_path)
    (tmp_path / "step1/notes.txt").write_text("mine")
    with pytest.raises(probe_tui.ProbeError, match="overwrite=True"):
        recorded(tagger(), tmp_path)
    recorded(tagger(), tmp_path, steps=0, overwrite=True)
    assert files(tmp_path) == ["step0/rank0.h5", "step1/notes.txt"]
    (tmp_path / "step1/rank0.h5").write_text("mine too")
    with pytest.raises(probe_tui.ProbeError, match="is no recording"):
        recorded(tagger(), tmp_path, overwrite=True)
    assert len(files(tmp_path)) == 3


def test_misuse_is_explained(tmp_path):
    for options, words in (({"modules": "decoder"}, "no module matches"), ({"steps": "1-3"}, "whole number")):
        with pytest.raises(probe_tui.ProbeError, match=words):
            probe_tui.record(tagger(), tmp_path, **options)
    with pytest.raises(probe_tui.ProbeError, match="not str"):
        probe_tui.record("model", tmp_path)
    with pytest.raises(probe_tui.ProbeError, match="inside `with"):
        probe_tui.record(tagger(), tmp_path).step()


def test_ops_keep_the_structure_of_their_arguments(tmp_path):
    values = torch.ones(2, 3)
    with probe_tui.record(nn.Identity(), tmp_path, ops=True):
        torch.cat([values, values], dim=1)[..., None, 1:3].sum(0, dtype=torch.float64)
    cat, index, total = probe_tui.open_run(tmp_path).sources[0].recipes()
    assert (cat.op, cat.kwargs, cat.args[0][1].name) == ("Torch.cat", {"dim": 1}, f"{cat.call}.input.0.1")
    assert index.args[1] == [..., None, slice(1, 3)]
    assert (total.op, total.kwargs) == ("Tensor.sum", {"dtype": DType("float64")})


def test_a_healthy_recording_passes_its_replay(tmp_path):
    recorded(tagger(), tmp_path, ops=True, steps=0)
    command = [sys.executable, "-m", "probe_tui", str(tmp_path), "--replay", "--json", "--jobs", "1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = json.loads(result.stdout)["counts"]
    assert counts.get("identical", 0) + counts.get("close", 0) > 20, counts


def test_statistics_of_a_large_tensor_are_accurate_and_show_a_late_nan(tmp_path):
    values = torch.rand(3_000_000)
    with probe_tui.record(nn.Identity(), tmp_path, statistics_only=True) as recorder:
        recorder.save("x", [values, torch.cat([values, torch.tensor([torch.nan])])])
    healthy, spoilt = (row.stats for row in first_block(tmp_path).slots)
    exact = [float(figure(values.double())) for figure in (torch.min, torch.max, torch.mean, torch.norm)]
    assert healthy[:4] == pytest.approx(exact, rel=2e-5)
    assert (healthy.nonfinite, spoilt.nonfinite) == (0, HAS_NAN)
