"""`record` and `Recorder` of 0.1.0."""

from dataclasses import make_dataclass

import numpy as np
import pytest

from probe_tui import ProbeError, Recorder, compare, open_run, record

torch = pytest.importorskip("torch", reason="recording needs the extra `torch`")


@pytest.fixture
def model():
    return torch.nn.ModuleDict({"fc": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 1)})


@pytest.fixture
def recorded(model, tmp_path):
    """The rows of three steps."""

    def run(**keywords):
        with record(model, tmp_path, **keywords) as recorder:
            for _ in range(3):
                model.head(torch.nn.functional.gelu(model.fc(torch.ones(1, 2)))).sum().backward()
                recorder.step()
        return compare(tmp_path, jobs=0).rows

    return run


def test_defaults(recorded, tmp_path):
    rows = recorded()
    assert open_run(tmp_path).format == "recording" and (tmp_path / "step2" / "rank0.h5").is_file()
    assert {(row.step, row.rank) for row in rows} == {(0, 0), (1, 0), (2, 0)}
    assert set(rows.column("name")) >= {
        "Module.fc.Linear.forward.0.input.0",
        "Module.fc.Linear.forward.0.parameters.weight",
        "Module.fc.Linear.forward.0.output.0",
        "Module.head.Linear.backward.0.input.0",
        "Module.head.Linear.backward.0.output.0",
        "Module.fc.Linear.parameters_grad.0.weight",
    }
    assert rows.filter("fc.Linear.forward.0.input.0")[0].load()[0].tolist() == [[1, 1]]
    assert not rows.filter("gelu")


@pytest.mark.parametrize(("steps", "expected"), [(1, {1}), (range(1, 3), {1, 2}), ([0, 2], {0, 2})])
def test_steps(recorded, steps, expected):
    assert set(recorded(steps=steps).column("step")) == expected


@pytest.mark.parametrize("ranks", [1, [0, 1], range(2)])
def test_ranks(recorded, monkeypatch, ranks):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    recorded(ranks=ranks)
    monkeypatch.setenv("RANK", "2")
    assert set(recorded(ranks=ranks).column("rank")) == {1}


@pytest.mark.parametrize("modules", ["f*", ["fc"]])
def test_modules(recorded, modules):
    assert set(recorded(modules=modules).column("module")) == {"fc"}


def test_ops(recorded):
    assert "Functional.gelu.0.forward.output.0" in recorded(ops=True).column("name")


def test_statistics_only(recorded):
    row = recorded(statistics_only=True).filter("fc.Linear.forward.0.input.0")[0]
    assert (row.golden_max, row.load()) == (1, (None, None))


def test_overwrite(recorded):
    recorded()
    with pytest.raises(ProbeError):
        recorded()
    assert set(recorded(overwrite=True, steps=1).column("step")) == {1}


def test_save(model, tmp_path):
    values = {
        "tensor": torch.tensor([3.0]),
        "array": np.float32([3]),
        "number": 3,
        "list": [3.0],
        "dict": {"x": 3.0},
        "dataclass": make_dataclass("Point", ["x"])(3.0),
    }
    with record(model=model, folder=str(tmp_path)) as recorder:
        assert isinstance(recorder, Recorder)
        for name, value in values.items():
            recorder.save(name, value)
        recorder.save(name="text", value="three")
    rows = compare(tmp_path, tmp_path, jobs=0).rows
    assert [rows.filter(f"Saved.{name}.0").column("golden_max") for name in values] == [[3]] * len(values)
    assert rows.filter("name:Saved.text.0").column("verdict") == ["identical"]
