"""Polygraphy's files and the graph beside them, as they are read."""

import base64
import gzip
import json
import os

import numpy as np
import pytest
from graph_dumps import SAMPLE, encoded, field, node, saved, varint, write_model, write_outputs

from probe_tui.parsers.errors import DumpError, ProbeError
from probe_tui.parsers.layouts.polygraphy.names import scopes_in
from probe_tui.parsers.layouts.polygraphy.onnx_file import read_graph
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.slots import Role
from probe_tui.parsers.registry import open_run

VALUES = np.arange(3 * 41 * 23, dtype=np.float32).reshape(3, 41, 23) / 7


def block_of(path):
    (source,) = open_run(path).sources
    (block,) = source.read()
    return block


def outputs_of(path):
    return {slot.name: slot for slot in block_of(path).slots if slot.role == Role.OUTPUT}


def torch_form(array):
    torch = pytest.importorskip("torch")
    content = saved(torch.from_numpy(array), lambda file, tensor: torch.save(tensor, file))
    return {"tensor": base64.b64encode(content).decode(), "polygraphy_class": "Tensor"}


FORMS = {
    "base64": encoded,
    "fortran": lambda array: encoded(np.asfortranarray(array)),
    "torch": torch_form,
    "npz": lambda array: {"array": base64.b64encode(saved(array, np.savez)).decode()},
    "deflated": lambda array: {"array": base64.b64encode(saved(array, np.savez_compressed)).decode()},
    "latin-1": lambda array: {"array": saved(array).decode("latin-1"), "__polygraphy_encoded_ndarray": ""},
    "latin-1 npz": lambda array: {"array": saved(array, np.savez).decode("latin-1")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_values_whole_and_by_window(tmp_path, form):
    arrays = {"a": VALUES, 'the "array": "': VALUES.astype(np.float16), "ids": np.arange(5)}
    slots = outputs_of(write_outputs(tmp_path / "out.json", arrays, FORMS[form]))
    for name, values in arrays.items():
        assert (slots[name].shape, slots[name].dtype) == (values.shape, values.dtype.name)
        array = slots[name].array.resolve()
        np.testing.assert_array_equal(np.concatenate(list(array.chunks(100))), values.ravel())
    window = slice(1, 3), slice(7, 9), slice(4, 20)
    np.testing.assert_array_equal(slots["a"].array.resolve().window(window), VALUES[window])


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: text.replace("/", "\\/"),
    ],
    ids=["windows", "minified", "escaped slashes"],
)
def test_json_that_another_program_saved_reads_alike(tmp_path, rewrite):
    path = write_outputs(tmp_path / "out.json", {"/a/Add_output_0": -VALUES})
    path.write_bytes(rewrite(path.read_text()).encode())
    np.testing.assert_array_equal(outputs_of(path)["/a/Add_output_0"].array.resolve().load(), -VALUES)


@pytest.mark.parametrize(
    ("pack", "advice"),
    [(lambda it: gzip.compress(it.encode()), "unpack it"), (lambda it: it.encode("utf-16"), "UTF-8")],
)
def test_what_cannot_be_read_in_place_is_refused_with_the_way_out(tmp_path, pack, advice):
    path = write_outputs(tmp_path / "out.json", {"y": VALUES})
    path.write_bytes(pack(path.read_text()))
    with pytest.raises(ProbeError, match=f"out.json: .*{advice}"):
        open_run(tmp_path)


def test_listing_steps_over_the_arrays(tmp_path, monkeypatch):
    path = write_outputs(tmp_path / "out.json", {name: np.ones(1 << 19, np.float32) for name in "abc"})
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, at: sizes.append(size) or pread(file, size, at))
    assert list(outputs_of(path)) == ["a", "b", "c"]
    assert sum(sizes) < path.stat().st_size / 100


def test_a_sequence_gives_a_row_an_element_and_other_values_are_unreadable(tmp_path):
    values = {"seq": (VALUES, VALUES), "map": None}
    path = write_outputs(tmp_path / "out.json", values, lambda it: it and list(map(encoded, it)))
    problems = {name: slot.problem for name, slot in outputs_of(path).items()}
    assert problems == {"seq[0]": "", "seq[1]": "", "map": "its value is no array"}


def test_iterations_are_steps_in_one_file_or_in_a_folder(tmp_path):
    write_outputs(tmp_path / "one.json", {"trt-runner": [{"y": VALUES}] * 3})
    for step in (0, 2):
        write_outputs(tmp_path / "run/out" / f"{step:010}.json", {"y": VALUES})
    write_model(tmp_path / "run/model.onnx", [node("Relu", "x", "y")])
    assert [source.step for source in open_run(tmp_path / "one.json").sources] == [0, 1, 2]
    blocks = [block for source in open_run(tmp_path / "run").sources for block in source.read()]
    assert [(block.step, block.calls[0].op) for block in blocks] == [(0, "ONNX.Relu"), (2, "ONNX.Relu")]


def test_a_folder_of_two_runs_asks_for_one(tmp_path):
    for name in ("a.json", "b.json"):
        write_outputs(tmp_path / name, {"y": VALUES})
    with pytest.raises(ProbeError, match=r"a\.json, b\.json are each .* give one"):
        open_run(tmp_path)


@pytest.mark.parametrize("text", ['{"lst": [1, 2]}', '{"lst": [["a", [1]]]}', '[{"x": {"array": "text"}}]'])
def test_other_json_is_not_claimed(tmp_path, text):
    (tmp_path / "out.json").write_text(text)
    with pytest.raises(ProbeError, match="not a polygraphy dump"):
        open_run(tmp_path / "out.json", "polygraphy")


@pytest.mark.parametrize(
    ("name", "scopes"),
    [
        ("/blocks.1/mlp/mlp.0/Add_output_0", ("blocks.1", "blocks.1.mlp", "blocks.1.mlp.0")),
        ("/q/q.0/q.0.1/LSTM_2_output_1", ("q", "q.0", "q.0.1")),
        ("/0/0.1/Relu", ("0", "0.1")),
        ("/Mul_output_0", ()),
        ("val_20", None),
    ],
)
def test_modules_come_from_a_name(name, scopes):
    assert scopes_in(name) == scopes


def test_the_edges_give_the_order_and_the_inputs():
    block = block_of(SAMPLE / "test")
    names = block.calls.name.tolist()
    assert names.index("graph_input_cast_0") + 1 == names.index("/stem/stem.0/Conv_output_0")
    used = [slot.tensor for slot in block.slots if slot.name.startswith("/Add_output_0.input")]
    assert [names[it] for it in used] == ["/Transpose_output_0", "/attn/proj/Add_output_0"]


def test_a_branch_uses_what_its_body_does(tmp_path):
    branch = field(5, field(6, node("Neg", "a", "inner")))
    graph = read_graph(
        write_model(tmp_path / "m.onnx", [node("If", "x", "y", more=branch), node("Abs", "x", "a")])
    )
    assert [(it.op, it.inputs) for it in graph.nodes[1:]] == [("ONNX.Abs", ("x",)), ("ONNX.If", ("x", "a"))]


def test_gigabytes_of_weights_are_stepped_over(tmp_path):
    size, rest = 1 << 33, node("MatMul", "x w", "y")
    weight = field(8, "w") + varint(9 << 3 | 2) + varint(size)
    weight = varint(5 << 3 | 2) + varint(len(weight) + size) + weight
    with (tmp_path / "m.onnx").open("wb") as file:
        file.write(varint(7 << 3 | 2) + varint(len(weight) + size + len(rest)) + weight)
        file.seek(size, os.SEEK_CUR)
        file.write(rest)
    assert [it.op for it in read_graph(tmp_path / "m.onnx").nodes] == ["ONNX.MatMul"]


def test_a_loop_of_nodes_is_damage(tmp_path):
    with pytest.raises(DumpError, match="loop"):
        read_graph(write_model(tmp_path / "m.onnx", [node("Abs", "y", "a"), node("Abs", "a", "y")]))


def test_of_several_models_the_one_that_fits_is_taken(tmp_path):
    path = write_outputs(tmp_path / "out.json", dict.fromkeys("aby", VALUES))
    write_model(tmp_path / "m1.onnx", [node("Abs", "x", "y")])
    assert "m1.onnx: not the graph of these outputs" in block_of(path).notices[0]
    write_model(tmp_path / "m2.onnx", [node("Neg", "x", "b"), node("Exp", "b", "a"), node("Sin", "a", "y")])
    (tmp_path / "m3.onnx").write_bytes(b"\x3a\x7f")
    block = block_of(path)
    assert block.calls.name.tolist() == ["b", "a", "y"]
    assert [(type(it), it[:16]) for it in block.notices] == [(LossNotice, "m3.onnx: damaged")]
