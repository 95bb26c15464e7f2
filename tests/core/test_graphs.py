"""An exported graph against its own kind, and against a recording of its model."""

import json
import shutil

import numpy as np
import pytest
from graph_dumps import SAMPLE, encoded, node, sample_tensors, write_model, write_outputs

import probe_tui
from probe_tui.core.judge.op_table import Rule, op_kind

SOFTMAX = "/attn/Softmax_output_0"
NOISE = np.random.default_rng(0).standard_normal((3, 16, 32)).astype(np.float32)


def compare(*runs, **choices):
    return probe_tui.compare(*runs, jobs=0, cache=False, **choices)


def copy_of(run, folder, keep=None, has_model=False, **changed):
    tensors = {name: it for name, it in sample_tensors(run).items() if keep is None or keep(name)}
    write_outputs(folder / "outputs.json", tensors | changed)
    if has_model:
        shutil.copy(SAMPLE / run / "model.onnx", folder)
    return folder


def partners(comparison):
    return {row.name: row.test_name for row in comparison.filter("role:output") if row.test_name}


@pytest.mark.parametrize("models", [(True, True), (True, False), (False, True), (False, False)])
def test_the_faulty_node_is_blamed_with_or_without_the_models(tmp_path, models):
    runs = [
        copy_of(run, tmp_path / run, has_model=it) for run, it in zip(("golden", "test"), models, strict=True)
    ]
    found = compare(*runs)
    assert [row.name for row in found.suspects] == [SOFTMAX]
    assert bool(found.filter("role:input")) == any(models)


def test_the_order_is_goldens_where_the_test_lists_its_tensors_otherwise(tmp_path):
    write_outputs(tmp_path / "t/out.json", dict(reversed(sample_tensors("test").items())))
    assert compare(copy_of("golden", tmp_path / "g"), tmp_path / "t").suspects[0].name == SOFTMAX


@pytest.mark.parametrize("has_model", [True, False])
def test_a_subset_passes_unless_it_lacks_the_models_result(tmp_path, has_model):
    golden = copy_of("golden", tmp_path / "g", has_model=has_model)
    few = copy_of("golden", tmp_path / "few", lambda name: name in ("y", SOFTMAX))
    assert compare(golden, few).passed
    assert compare(few, golden).passed
    cut = copy_of("golden", tmp_path / "cut", lambda name: name != "y")
    assert [(row.name, row.verdict) for row in compare(golden, cut).filter("failing")] == [
        ("y", "only_golden")
    ]


def test_a_fault_in_a_subset_is_blamed_on_a_tensor_that_both_hold(tmp_path):
    test = copy_of("test", tmp_path, lambda name: name == "y" or "proj/Add" in name)
    assert compare(SAMPLE / "golden", test).suspects[0].name == "/attn/proj/Add_output_0"


def test_sixteen_bit_weights_excuse_an_fp32_result(tmp_path):
    y = sample_tensors("golden")["y"] * (1 + 5e-4 * NOISE[0, :8, :16])
    write_outputs(tmp_path / "outputs.json", {"y": y})
    assert not compare(SAMPLE / "golden", tmp_path).passed
    shutil.copy(SAMPLE / "test/model.onnx", tmp_path)
    assert compare(SAMPLE / "golden", tmp_path).passed
    shutil.copy(SAMPLE / "golden/model.onnx", tmp_path / "other.onnx")  # which may have made it as well
    assert not compare(SAMPLE / "golden", tmp_path).passed


def test_a_file_of_two_runners_is_golden_and_test(tmp_path):
    runners = {"onnxrt-runner": [sample_tensors("golden")], "trt-runner": [sample_tensors("test")]}
    both = write_outputs(tmp_path / "both.json", runners)
    for runs in ([both], [both, both], [SAMPLE / "golden", both]):
        found = compare(*runs)
        assert found.suspects[0].name == SOFTMAX
        assert "test is the last of 2 runs in both.json: trt-runner" in found.report()
        assert "same path" not in found.report()
    assert "the first of 2 runs" in compare(both, SAMPLE / "golden").as_dict()["summary"]


def test_saved_inputs_show_that_the_runs_were_fed_differently(tmp_path):
    for side, x in zip("gt", NOISE, strict=False):
        write_outputs(tmp_path / side / "out.json", {"y": -x})
        write_model(tmp_path / side / "m.onnx", [node("Neg", "x", "y")])
        (tmp_path / side / "in.json").write_text(json.dumps([{"x": encoded(x)}]))
    assert [row.name for row in compare(tmp_path / "g", tmp_path / "t").suspects] == ["x"]


def test_an_op_that_shifts_the_counters_pairs_by_module(tmp_path):
    a, b, y = NOISE
    write_outputs(tmp_path / "g/out.json", {"add": a, "add_1": b, "y": y})
    write_outputs(tmp_path / "t/out.json", {"add": a / 2, "add_1": a, "add_2": b, "y": y})
    write_model(
        tmp_path / "g/m.onnx",
        [node("Add", "x", "add", "a"), node("Add", "add", "add_1", "b"), node("Neg", "add_1", "y", "")],
    )
    nodes = [
        node("Add", "x", "add", "a"),
        node("Add", "add add", "add_1", "a"),
        node("Add", "add_1", "add_2", "b"),
    ]
    write_model(tmp_path / "t/m.onnx", [*nodes, node("Neg", "add_2", "y", "")])
    found = compare(tmp_path / "g", tmp_path / "t")
    assert found.passed
    assert partners(found) == {"add": "add_1", "add_1": "add_2", "y": "y"}


def test_a_masks_infinity_is_no_overflow(tmp_path):
    masked = np.where(NOISE[0] > 1, -np.inf, NOISE[1])
    write_outputs(tmp_path / "g/out.json", {"masked": masked, "y": np.exp(masked)})
    write_outputs(tmp_path / "t/out.json", {"y": np.exp(masked)})
    write_model(tmp_path / "g/m.onnx", [node("Where", "mask fill x", "masked"), node("Exp", "masked", "y")])
    assert compare(tmp_path / "g").passed
    write_model(tmp_path / "g/m.onnx", [node("Mul", "x x", "masked"), node("Exp", "masked", "y")])
    assert not compare(tmp_path / "g").passed
    assert compare(tmp_path / "g", tmp_path / "t").passed


@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize("run", ["golden", "dynamo"])
def test_a_healthy_export_agrees_with_its_recording(tmp_path, run, has_model):
    export = copy_of(run, tmp_path, has_model=has_model)
    found = compare(SAMPLE / "torch", export)
    assert found.passed
    paired = partners(found)
    # The norm was folded into the convolution, and `mix` is called twice in a row.
    assert "Module.stem.0.Conv1d.forward.0.output.0" not in paired
    assert paired["Module.stem.1.BatchNorm1d.forward.0.output.0"] in ("/stem/stem.0/Conv_output_0", "getitem")
    assert paired["Module.mix.Linear.forward.0.output.0"] in ("/mix/Add_output_0", "linear_2")
    assert paired["Module.mix.Linear.forward.1.output.0"] in ("/mix_1/Add_output_0", "linear_3")
    assert paired["Module.head.Linear.forward.0.output.0"] == "y"
    assert compare(export, SAMPLE / "torch").passed


@pytest.mark.parametrize("golden", ["torch", "dynamo"])
def test_a_fault_is_placed_in_its_module(golden):
    assert compare(SAMPLE / golden, SAMPLE / "test").suspects[0].module.startswith("attn")


def test_two_exporters_agree():
    found = compare(SAMPLE / "dynamo", SAMPLE / "golden")
    assert found.passed
    assert partners(found)["linear_1"] == "/attn/proj/Add_output_0"


def test_a_subset_without_edges_raises_no_alarm_over_a_product_that_lacks_its_bias(tmp_path):
    found = compare(
        SAMPLE / "torch", copy_of("golden", tmp_path, lambda name: name != "/attn/qkv/Add_output_0")
    )
    assert found.passed
    assert [row.test_name for row in found.filter("verdict:unchecked")] == ["/attn/qkv/MatMul_output_0"]


def test_a_result_of_another_shape_fails(tmp_path):
    test = copy_of("golden", tmp_path, y=np.ones((1, 7, 16), np.float32))
    assert "shape" in {row.verdict for row in compare(SAMPLE / "torch", test).filter("failing")}


@pytest.mark.parametrize(
    ("op", "rule"),
    [
        ("ONNX.Gemm", Rule.PRODUCT),
        ("ONNX.ReduceMean", Rule.CANCELS),
        ("ONNX.Softmax", Rule.EXPONENTIAL),
        ("ONNX.Greater", Rule.SELECTS),
        ("Conv", Rule.NONE),  # a user's module of that name
    ],
)
def test_the_op_table_knows_a_graphs_ops(op, rule):
    assert op_kind(op).rule == rule
