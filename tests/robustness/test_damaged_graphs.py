"""Polygraphy's outputs and their .onnx, damaged at seeded places."""

import random
import shutil

import pytest
from damage import damaged
from graph_dumps import SAMPLE

from probe_tui import compare
from probe_tui.parsers.errors import DumpError, ProbeError
from probe_tui.parsers.layouts.polygraphy.onnx_file import read_graph
from probe_tui.parsers.registry import open_run


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAMPLE / "dynamo", tmp_path / "copy")


def mangled(content, chance):
    at = chance.randrange(len(content))
    return (
        content[:at]
        + chance.choice([b"", b'"', b"\\", chance.randbytes(3)])
        + content[at + chance.randrange(4) :]
    )


@pytest.mark.parametrize("golden", ["dynamo", "torch"])
def test_a_cut_file_fails_and_keeps_the_tensors_before_the_cut(copy, golden):
    whole = (copy / "outputs.json").read_bytes()
    for end in [len(whole) - 1, *random.Random(golden).sample(range(len(whole) // 2, len(whole)), 5)]:
        (copy / "outputs.json").write_bytes(whole[:end])
        counts = compare(SAMPLE / golden, copy, jobs=0).as_dict()["counts"]
        assert counts["unreadable"], end
        assert counts["identical"] + counts["close"] > 2, end
        assert not counts["differs"], end


def test_a_string_that_lost_characters_costs_its_own_tensor(copy):
    whole = (copy / "outputs.json").read_bytes()
    at = whole.index(b"k05V", whole.index(b'"softmax"')) + 200
    (copy / "outputs.json").write_bytes(whole[:at] + whole[at + 4 :])
    for golden in ("dynamo", "torch"):
        failing = compare(SAMPLE / golden, copy, jobs=0).filter("failing")
        results = [(row.test_name, row.verdict) for row in failing if row.role != "input"]
        assert results == [("softmax", "unreadable")]


@pytest.mark.parametrize("damage", ["cut", "emptied", "pipe", "loop"])
def test_a_damaged_model_costs_only_the_edges(copy, damage):
    with damaged(copy / "model.onnx", damage, random.Random(1)):
        found = compare(SAMPLE / "dynamo", copy, jobs=0)
    assert found.passed
    assert "of damaged or left-out data" in found.as_dict()["summary"]


def test_mangled_outputs_raise_only_our_own_errors(copy):
    whole, chance, loaded = (copy / "outputs.json").read_bytes(), random.Random(0), 0
    for _ in range(150):
        (copy / "outputs.json").write_bytes(mangled(whole, chance))
        try:
            for source in open_run(copy, "polygraphy").sources:
                loaded += sum(
                    ref.resolve().load().size > 0 for ref in source.read()[0].slots.array.values if ref
                )
        except ProbeError:
            continue
    assert loaded > 1000


def test_a_mangled_model_raises_only_our_own_errors(copy):
    whole, chance, read = (copy / "model.onnx").read_bytes(), random.Random(0), 0
    for _ in range(300):
        (copy / "model.onnx").write_bytes(mangled(whole, chance))
        try:
            read += bool(read_graph(copy / "model.onnx").nodes)
        except DumpError:
            continue
    assert 0 < read < 300
