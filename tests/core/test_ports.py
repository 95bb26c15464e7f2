"""Hook dumps of two implementations pair by their values."""

import numpy as np
import pytest
from builders import write_arrays
from ml_dtypes import bfloat16
from numpy_ports import WIDE, port, reference

from probe_tui import ProbeError, compare, dump
from probe_tui.core.match.ports import search

ALL = range(99)


def check(golden, test, **keywords):
    return compare(golden, test, jobs=0, **keywords)


def rows(comparison):
    return {row.name: row for row in comparison.rows}


def first_line(comparison):
    return comparison.as_dict()["summary"]


@pytest.mark.parametrize("dtype", ["float32", "float16", bfloat16])
def test_a_healthy_port_passes_either_way_round(dtype):
    assert check(reference(), port(dtype=dtype)).passed
    assert check(port(dtype=dtype), reference()).passed


def test_each_row_tells_how_it_was_paired():
    comparison = check(reference(), port())
    found = rows(comparison)
    up, layer, act = found["layers.2.mlp.up"], found["layers.3"], found["layers.2.mlp.act"]
    assert (up.test_name, up.paired_by) == ("block_2/b", "value")
    assert up.layout == "test[:, 40:80], [12,40] → [2,6,40]"
    assert layer.layout.startswith("block_3/0 + block_3/1")
    assert (act.verdict, act.failing, act.paired_by) == ("only_golden", False, "")
    np.testing.assert_allclose(*up.load(), atol=1e-5)
    assert "30 of golden's 34 tensors paired by value" in first_line(comparison)


def test_a_fused_golden_tensor_has_a_row_for_each_part():
    found = rows(check(port(), reference()))
    assert found["block_1/b[:, 0:40]"].test_name == "layers.1.mlp.gate"
    assert found["block_1/b[:, 40:80]"].test_name == "layers.1.mlp.up"


def noise(values):
    return np.random.default_rng(5).standard_normal(values.shape) * values.std()


@pytest.mark.parametrize("dtype", ["float32", bfloat16])
@pytest.mark.parametrize(
    ("fault", "suspect"),
    [
        ({"a": {(2,): noise}}, "layers.2.mix"),
        ({"a": {(0,): noise}}, "layers.0.mix"),
        ({"a": {ALL: noise}}, "layers.0.mix"),
        ({"ln": {ALL: lambda x: 3 * x}}, "layers.0.norm"),
        ({"c": {(3,): lambda x: 1.2 * x}}, "layers.3.mlp.down"),
        ({"c": {(1,): np.zeros_like}}, "layers.1.mlp.down"),
        ({"c": {(1,): lambda x: x * np.nan}}, "layers.1.mlp.down"),
        ({"b": {(2,): lambda x: np.roll(x, WIDE, 1)}}, "layers.2.mlp.gate"),
        ({"table": {(None,): noise}}, "embed"),
        ({"final": {(None,): noise}}, "head"),
    ],
)
def test_the_fault_is_the_top_suspect(fault, suspect, dtype):
    comparison = check(reference(), port(dtype=dtype, **fault))
    assert not comparison.passed
    assert comparison.suspects[0].name == suspect


def test_a_fault_in_one_element_is_found_although_the_sample_misses_it():
    test = port()
    test["block_1/a"][7, 3] += 0.01
    assert check(reference(), test).suspects[0].name == "layers.1.mix"


def test_no_pair_at_the_output_is_no_pass():
    test = port()
    del test["final"]
    comparison = check(reference(), test)
    assert not comparison.passed
    assert "head: it is the model's output" in first_line(comparison)


def test_the_output_is_found_among_files_in_no_order(tmp_path):
    golden = write_arrays(tmp_path / "golden", reference() | {"norm": reference()["layers.3"]})
    assert check(golden, write_arrays(tmp_path / "good", port())).passed
    wrong = check(golden, write_arrays(tmp_path / "bad", port(final={(None,): noise})))
    assert wrong.suspects[0].name == "head"


def test_too_little_is_no_pass():
    test = {
        name: values if name in ("table", "final") else noise(values)[:5] + n
        for n, (name, values) in enumerate(port().items())
    }
    comparison = check(reference(), test)
    assert not comparison.passed
    assert "results have a partner" in first_line(comparison)


def test_logits_of_the_last_tokens_alone_will_do():
    test = port()
    test["final"] = test["final"][[5, 11]]
    comparison = check(reference(), test)
    assert comparison.passed
    assert rows(comparison)["head"].layout == "golden.last_token"


def test_a_test_with_half_the_batch_fails():
    golden = reference()
    assert not check(golden, {name: values[:1] for name, values in golden.items()}).passed


def test_half_of_each_tensor_is_a_shard_and_no_port():
    golden = reference()
    half = {name: values[..., : values.shape[-1] // 2] for name, values in golden.items()}
    assert not check(golden, half).passed
    assert not check(half, golden).passed


def test_a_layout_must_be_systematic():
    golden = reference()
    time_major = {name: values.transpose(1, 0, 2) for name, values in golden.items()}
    assert rows(passing := check(golden, time_major))["head"].layout == "test.permute(1, 0, 2)"
    assert passing.passed and rows(passing)["head"].paired_by == "name"
    lone = check(golden, golden | {"layers.2.mix": time_major["layers.2.mix"]})
    assert [(row.name, row.verdict) for row in lone.filter("failing")] == [("layers.2.mix", "shape")]
    odd_one = check(golden, time_major | {"layers.2.mix": golden["layers.2.mix"]})
    assert [row.name for row in odd_one.filter("failing")] == ["layers.2.mix"]
    assert "in the other layers" in first_line(odd_one)


def test_channels_last_is_named():
    random = np.random.default_rng(0)
    golden = {f"conv{n}": random.standard_normal((2, 4, 4, 4 + n % 2), "float32") for n in range(4)}
    comparison = check(golden, {name: values.transpose(0, 2, 3, 1) for name, values in golden.items()})
    assert comparison.passed and set(comparison.rows.column("layout")) == {"NHWC → NCHW"}


def test_a_lone_rename_fails_with_a_hint():
    golden, test = reference(), reference()
    test["first"] = test.pop("embed")
    comparison = check(golden, test)
    assert {row.name for row in comparison.filter("failing")} == {"embed", "first"}
    assert "first has the same statistics, so it may have been renamed" in first_line(comparison)
    assert check(golden, test, pair="values").passed


def test_what_one_run_shows_in_every_layer_does_not_fail():
    golden = reference()
    without = {name: values for name, values in golden.items() if not name.endswith("act")}
    assert check(golden, without).passed
    assert not check(golden, without, pair="names").passed
    assert not check(golden, without | {"layers.1.mlp.act": golden["layers.1.mlp.act"]}).passed


def test_unrelated_tensors_cannot_vouch_for_each_other():
    q, k, v = np.random.default_rng(0).standard_normal((3, 4, 32))
    assert check({"q": q, "k": k, "v": v}, {"query": q, "key": k, "value": v}).passed
    assert check({"q": q, "k": k, "v": v}, {"query": q, "key": noise(k), "value": v}).suspects[0].name == "k"
    assert not check({"q": q, "k": k, "v": v}, {"query": q, "value": v}).passed


def test_names_guess_nothing():
    comparison = check(reference(), port(), pair="names")
    assert not comparison.passed and not any(comparison.rows.column("paired_by"))
    with pytest.raises(ProbeError, match="choose from auto, names, values"):
        check(reference(), port(), pair="luck")


def test_lists_of_decode_calls_are_joined():
    golden = reference()
    test = {name: [values[:, :4], values[:, 4:5], values[:, 5:]] for name, values in golden.items()}
    comparison = check(golden, test)
    assert comparison.passed and rows(comparison)["head"].layout == "the test's 3 calls joined"
    test["layers.3"][2] = 2 * test["layers.3"][2]
    assert check(golden, test).suspects[0].name == "layers.3"


def test_runs_that_pair_by_name_are_not_sampled(monkeypatch):
    monkeypatch.setattr("probe_tui.core.match.ports.porting.pair_port", None)
    assert check(reference(), reference()).passed


def test_each_tensor_is_held_against_a_short_list(monkeypatch):
    tried, distances = [], search.distances
    monkeypatch.setattr(search, "distances", lambda a, b, eps: tried.append(len(b)) or distances(a, b, eps))
    values = np.random.default_rng(0).standard_normal((600, 16, 16)).astype("float32")
    golden = {f"layers.{n}.weight": matrix for n, matrix in enumerate(values)}
    comparison = check(golden, {f"b{n}/kernel": matrix.astype(bfloat16) for n, matrix in enumerate(values)})
    assert comparison.passed and len(comparison.rows) == 600
    assert len(tried) == 600 and max(tried) <= 2 * search.SHORT_LIST


@pytest.mark.parametrize(
    ("dtype", "tokens", "factor", "verdict"),
    [
        (bfloat16, 1, 0, "unchecked"),
        ("float32", 1, 0, "differs"),
        (bfloat16, 4, 0, "differs"),
        (bfloat16, 1, -2, "differs"),
    ],
)
def test_in_16_bits_a_few_tokens_may_go_to_another_expert(dtype, tokens, factor, verdict):
    golden = {name.replace("down", "experts"): values for name, values in reference().items()}
    golden["layers.2.mlp.experts"] = np.tile(golden["layers.2.mlp.experts"][:1, :1], (2, 6, 1))
    if factor:  # among many tokens, so that the tensor as a whole stays close
        golden = {name: np.tile(values, (1, 8, 1)) for name, values in golden.items()}
    test = {name: values.astype(dtype) for name, values in golden.items()}
    test["layers.2.mlp.experts"][1, :tokens] *= factor
    test["layers.2.mlp"] = test["layers.2.mlp.experts"]
    golden["layers.2.mlp"] = golden["layers.2.mlp.experts"]
    comparison = check(golden, test, precision="bf16" if dtype is bfloat16 else None)
    assert rows(comparison)["layers.2.mlp.experts"].verdict == verdict


@pytest.mark.parametrize(("error", "passes"), [(0.17, True), (0.4, False)])
def test_a_fused_step_may_magnify_one_token_twice_as_much(error, passes):
    test = port(dtype=bfloat16)
    test["final"][7] *= 1 + error
    assert check(reference(), test).passed == passes


def flat(run):
    return {name: values.reshape(12, -1) for name, values in run.items()}


def test_a_namesake_that_means_something_else_is_unchecked():
    golden, test = reference(), flat(reference())
    gates = [name for name in test if name.endswith("act")]
    products = {name: test[name] * test[name.replace("act", "up")] for name in gates}
    comparison = check(golden, test | products)
    assert comparison.passed and comparison.filter("verdict:unchecked").column("name") == gates
    assert "paired by name, 34 rearranged" in first_line(comparison)
    for wiped in (0, np.nan):
        assert not check(golden, test | {name: test[name] * wiped for name in gates}).passed


def test_an_extra_tensor_in_every_layer_excuses_no_other():
    golden = reference()
    test = {
        name: noise(it) if name.endswith("up") else it for name, it in golden.items() if "act" not in name
    }
    assert len(check(golden, test).filter("failing")) == 4


@pytest.mark.parametrize("lacking", ["layers.2.", "layers.1.mix"])
def test_what_the_other_layers_show_may_not_be_missing(lacking):
    test = {name: values for name, values in flat(reference()).items() if lacking not in f"{name}."}
    assert check(reference(), test).suspects[0].name.startswith(lacking)


def test_a_layout_in_half_of_the_layers_fails():
    golden = reference()
    assert not check(
        golden, golden | {name: golden[name].swapaxes(0, 1) for name in ("layers.1.mix", "layers.2.mix")}
    ).passed


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"loss": np.float32(2.5)}, {"nll": np.float32(3.5)}),
        ({"ids": np.arange(12)}, {"tokens": np.arange(12) % 5}),
        ({"generated": np.arange(9)}, {"generated": np.arange(5)}),
    ],
)
def test_what_follows_the_output_is_compared(ours, theirs):
    assert check(reference() | ours, port() | theirs).suspects[0].name == next(iter(ours))
    assert check(reference() | ours, port() | dict(zip(theirs, ours.values(), strict=True))).passed


def test_a_nan_that_only_the_port_shows_fails():
    test = port()
    test["block_1/glu"][3, 3] = np.nan
    assert check(reference(), test).suspects[0].name == "block_1/glu"


def test_a_fault_at_the_end_of_an_encoder_is_not_lost_in_the_decoder():
    memory = noise(reference()["embed"])
    test = {"encoded": memory.reshape(12, -1) + 0.01} | port(final={(None,): lambda x: x + 0.01})
    assert check({"memory": memory} | reference(), test).suspects[0].name == "memory"


@pytest.mark.parametrize(("padding", "view"), [((0, 3), "test.trim(6)"), ((3, 0), "test.trim(-6)")])
def test_a_test_may_pad_further_than_golden(padding, view):
    golden = reference()
    test = {f"{name}_out": np.pad(it, [(0, 0), padding, (0, 0)], "edge") for name, it in golden.items()}
    comparison = check(golden, test)
    assert comparison.passed and set(comparison.rows.column("layout")) == {view}
    assert not check(test, golden).passed


def test_repeated_names_of_dump_are_layers(tmp_path):
    for name, values in reference().items():
        dump(name, values, tmp_path / "golden")
    for folder, run in (("good", port()), ("bad", port(a={(0,): noise}))):
        for name, values in run.items():
            if name.endswith("/1"):
                dump("out", {"hidden": run[name[:-1] + "0"], "residual": values}, tmp_path / folder)
            elif not name.endswith("/0"):
                dump(name.rpartition("/")[2], values, tmp_path / folder)
    comparison = check(tmp_path / "golden", tmp_path / "good")
    assert comparison.passed and rows(comparison)["layers.3"].layout.startswith(
        "out#4/hidden + out#4/residual"
    )
    suspect = check(tmp_path / "golden", tmp_path / "bad").suspects[0]
    assert (suspect.name, suspect.test_name) == ("layers.0.mix", "a")


def test_a_scaled_tensor_pairs_with_its_partner_and_not_with_its_norm():
    # The norm's eps lets a little of the factor through.
    golden, test = reference(), port(table={(None,): lambda x: x * 24}, ln={(0,): lambda x: x * 1.001})
    test = {"near": noise(golden["embed"]) * 0.3 + golden["embed"]} | test
    suspect = check(golden, test).suspects[0]
    assert (suspect.name, suspect.test_name) == ("embed", "table")
