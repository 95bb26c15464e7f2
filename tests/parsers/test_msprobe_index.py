"""Parsing once what stands in a dump.json many times must give what parsing all of it gives."""

import json
import math
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
from builders import backward, forward, tensor
from hypothesis import given, settings
from hypothesis import strategies as st

from probe_tui import open_run
from probe_tui.parsers.layouts.msprobe import ahead, index, trace

ROOT = Path(__file__).parents[2]
REAL = sorted(ROOT.glob("tests/data/msprobe/**/d*.json")) + sorted(ROOT.glob("sample_dumps/run_b/**/d*.json"))
A, B, C = tensor(Max=2.5), tensor(Max=3.5), tensor(Max=4.5, shape=[7])
CHAIN = {
    "Torch.abs.0.forward": forward(A, 1, output=B),
    "Torch.abs.1.forward": forward(B, 1, output=C),
    "Torch.abs.2.forward": forward(C, True, output=A),
    "Torch.abs.2.backward": backward(A, C),
}


def text_of(data, **header):
    return json.dumps({"task": "statistics", "level": "mix", **header, "data": data}, indent=1)


def contents(path):
    block = trace.read_block(path.parent, path.name, "")
    return repr((list(block.slots), list(block.calls), block.notices, block.settings))


def assert_as_if_parsed_whole(path):
    with patch.object(trace, "FoldedIndex", side_effect=index.Irregular):
        whole = contents(path)
    assert contents(path) == whole


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dump.json"


@pytest.mark.parametrize("piece_bytes", [100, 1 << 18])
def test_each_tensor_and_each_form_is_parsed_once(path, monkeypatch, piece_bytes):
    monkeypatch.setattr(index, "_PIECE_BYTES", piece_bytes)
    path.write_text(text_of(CHAIN))
    folded = index.FoldedIndex(path)
    assert folded.names == tuple(CHAIN)
    assert folded.form.tolist() == [0, 0, 1, 2]
    assert folded.tensors.slots(trace.TensorFolder("", "", "")).statistic("max").tolist() == [2.5, 3.5, 4.5]
    assert_as_if_parsed_whole(path)


@pytest.mark.parametrize("real", REAL, ids=lambda real: "/".join(real.parts[-5:-1]))
def test_real_dumps(real):
    assert_as_if_parsed_whole(real)


@pytest.mark.parametrize(
    "entries",
    [
        {"Module.fc.Linear.parameters_grad.0": {"output": [A]}, "Torch.x.0.forward": {"output": [B]}},
        {"Torch.x.0.forward": {"output": [A], "input_args": [B]}},
        {"Torch.x.0.forward": {"unknown": [A], "output": [B]}},
        {"Torch.x.0.forward": forward({"type": "box", "value": A})},
        {"Torch.x.0.forward": forward(dict(reversed(A.items())), B)},
        {"Torch.x.0.forward": forward(tensor(placements=[{"Shard": {"dim": 0}}]))},
        {"Torch.x.0.forward": forward(tensor(data_name="a}.pt"))},
        {"Torch.x.0.forward": forward(tensor(Max=math.nan), tensor(Min=None), tensor(shape=[-1]))},
        {"Torch.x.0.forward": forward(json.dumps(A, indent=1), '},\n  "name": {')},
        {'Torch.x": "\\.0.forward': forward(), "Torch.层\udcd5.0.forward": forward()},
        {"Torch.x.0.forward": {}, "Torch.x.1.forward": None, "Torch.x.2.forward": [A]},
        {"Torch.x.0.forward": A},
    ],
)
@pytest.mark.parametrize("header", [{}, {"level": "debug"}, {"task": "nan_check"}])
def test_odd_entries(path, entries, header):
    path.write_text(text_of(entries | CHAIN, **header))
    assert_as_if_parsed_whole(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("abs.1.forward", "abs.0.forward"),
        ("\n", "\r\n"),
        ('{\n "task"', '\ufeff{\n "task"'),
        ("\n }\n}", '\n },\n "data": {\n  "x": {}\n }\n}'),
        ('"value": 1', '"value": \0'),
        ('"value": 1', f'"value": {"[" * 196}{"]" * 196}'),
        ('"value": 1', f'"value": {"[" * 197}{"]" * 197}'),
    ],
    ids=["twice", "crlf", "bom", "second data", "zero", "deep", "deeper"],
)
def test_odd_texts(path, old, new):
    assert old in text_of(CHAIN)
    path.write_bytes(text_of(CHAIN).replace(old, new).encode())
    assert_as_if_parsed_whole(path)


@settings(max_examples=150, deadline=None)
@given(
    st.integers(0, len(text_of(CHAIN))),
    st.sampled_from([0, 1, 2, 30, 400, 10_000]),
    st.text('{}[]",:\\ \n1\0', max_size=3),
)
def test_damage_anywhere(tmp_path_factory, start, lost, added):
    path, text = tmp_path_factory.getbasetemp() / "damaged.json", text_of(CHAIN)
    path.write_text(text[:start] + added + text[start + lost :])
    assert_as_if_parsed_whole(path)


def read_ahead(path, monkeypatch, seconds_gone):
    """Its slots, and whether this process had to parse them."""
    monkeypatch.setattr(ahead, "_LEAST_BYTES", 0)
    monkeypatch.setattr(ahead, "time", Mock(monotonic=Mock(side_effect=[0, seconds_gone])))
    (source,) = open_run(path).sources
    with patch.object(trace, "FoldedIndex", wraps=index.FoldedIndex) as here, source.reading_ahead() as begun:
        (block,) = begun.read()
    assert repr(list(block.slots)) == repr(list(next(iter(source.read())).slots))
    return block.slots, here.called


def test_another_process_can_parse_it(path, monkeypatch):
    path.write_text(text_of(CHAIN | {"Torch.x.0.forward": forward(tensor(data_name="x.pt", md5="0f"))}))
    slots, was_parsed_here = read_ahead(path, monkeypatch, seconds_gone=600)
    assert len(slots) == 13 and not was_parsed_here


def test_a_process_that_lags_is_not_waited_for(path, monkeypatch):
    path.write_text(text_of(CHAIN))
    slots, was_parsed_here = read_ahead(path, monkeypatch, seconds_gone=0)
    assert len(slots) == 11 and was_parsed_here


def test_damage_that_another_process_meets_is_told_as_ever(path, monkeypatch):
    path.write_text(text_of(CHAIN)[:-50])
    slots, _ = read_ahead(path, monkeypatch, seconds_gone=600)
    assert slots.problem[0].startswith("damaged or cut JSON")
