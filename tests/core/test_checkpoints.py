"""Shards, wrappers, tied weights, conversions and quantised checkpoints."""

import json

import numpy as np
import pytest
from builders import write_safetensors
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy_ports import WIDE, converted, weights

from probe_tui import compare


def check(golden, test, **keywords):
    return compare(golden, test, jobs=0, **keywords)


def first_line(comparison):
    return comparison.as_dict()["summary"]


def save(folder, arrays, shards=1, stem="model"):
    folder.mkdir()
    files = {name: f"{stem}-{n % shards}-of-{shards}.safetensors" for n, name in enumerate(arrays)}
    for file in set(files.values()):
        with (folder / file).open("wb") as stream:
            write_safetensors(stream, {name: arrays[name] for name in arrays if files[name] == file})
    (folder / f"{stem}.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def test_shards_are_one_set_whatever_the_files_are_called(tmp_path):
    golden, test = save(tmp_path / "a", weights(), 2), save(tmp_path / "b", weights(), 5, "other")
    assert first_line(check(golden, test, pair="names")).startswith("The runs are identical: 22 rows")
    assert check(golden / "model.safetensors.index.json", test).counts["identical"] == 22
    assert check(weights(), test).counts["identical"] == 22


def test_a_shard_that_both_runs_lack_is_no_pass(tmp_path):
    for name in "ab":
        (save(tmp_path / name, weights(), 3) / "model-1-of-3.safetensors").unlink()
    comparison = check(tmp_path / "a", tmp_path / "b")
    assert comparison.counts["unreadable"] == 7
    assert "model-1-of-3.safetensors: model.safetensors.index.json lists this file" in first_line(comparison)


@pytest.mark.parametrize("text", ['{"weight_map": {"a": ', '{"weight_map": [1]}'])
def test_a_damaged_index_is_named(tmp_path, text):
    test = save(tmp_path / "b", weights(), 3)
    (test / "model.safetensors.index.json").write_text(text)
    comparison = check(weights(), test)
    assert comparison.counts["identical"] == 22
    assert first_line(comparison).startswith("Unreadable: test model.safetensors.index.json")


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module."])
def test_a_wrappers_prefix_falls_away(prefix):
    comparison = check(weights(), {prefix + name: values for name, values in weights().items()}, pair="names")
    assert comparison.counts["identical"] == 22 and comparison.passed


def test_a_tied_head_may_be_stored_once():
    tied = weights() | {"head.weight": weights()["embed.weight"]}
    once = {name: values for name, values in tied.items() if name != "head.weight"}
    for pair in ((tied, once), (once, tied)):
        comparison = check(*pair)
        assert comparison.passed
        assert [row.note for row in comparison.rows if row.name == "head.weight"] == [
            "tied: head.weight is embed.weight"
        ]
    assert not check(weights(), once).passed
    nearly = tied["head.weight"].copy()
    nearly[0, 7] += 1
    assert not check(tied | {"head.weight": nearly}, once).passed


@pytest.mark.parametrize("dtype", ["float32", bfloat16])
def test_a_conversion_passes_either_way_round(dtype):
    test = {name: values.astype(dtype) for name, values in converted(weights()).items()}
    assert check(weights(), test).passed and check(test, weights()).passed


def test_constant_weights_pair_by_their_layer():
    golden = {name: np.ones_like(it) if "norm" in name else it for name, it in weights().items()}
    comparison = check(golden, converted(golden))
    assert comparison.passed
    assert comparison.filter("layers.2.norm")[0].test_name == "block_2/ln/scale"


@pytest.mark.parametrize(
    ("change", "failing"),
    [
        (lambda w: {"block_2/a/kernel": w["block_2/a/kernel"].T}, ["2.mix"]),
        (lambda w: {it: w[it].T for it in w if "/a/" in it}, ["0.mix", "1.mix", "2.mix", "3.mix"]),
        (lambda w: {"block_2/c/kernel": w["block_2/c/kernel"].T}, ["2.down"]),
        (lambda w: {"block_1/c/kernel": w["block_1/c/kernel"].T.reshape(WIDE, -1)}, ["1.down"]),
        (lambda w: {"block_3/b/kernel": np.roll(w["block_3/b/kernel"], WIDE, 1)}, ["3.gate", "3.up"]),
        (lambda w: {"block_3/a/kernel": w["block_2/a/kernel"]}, ["3.mix"]),
        (lambda w: {f"block_{n}/a/kernel": w[f"block_{3 - n}/a/kernel"] for n in (1, 2)}, ["1.mix", "2.mix"]),
        (lambda w: {it: w[it] - 1 for it in w if "ln" in it}, ["0.norm", "1.norm", "2.norm", "3.norm"]),
    ],
)
def test_a_wrong_conversion_fails_where_it_is_wrong(change, failing):
    test = converted(weights())
    comparison = check(weights(), test | change(test))
    assert comparison.filter("failing").column("name") == [f"layers.{name}.weight" for name in failing]


def test_a_conversion_may_neither_lack_nor_add_a_weight():
    test = converted(weights())
    assert not check(weights(), test | {"block_1/a/bias": np.arange(24.0)}).passed
    del test["block_1/ln/scale"]
    assert check(weights(), test).filter("failing").column("name") == ["layers.1.norm.weight"]


def test_the_same_names_in_another_layout_are_one_finding():
    test = {name: values.T if "layers" in name else values for name, values in weights().items()}
    comparison = check(weights(), test)
    failing = comparison.filter("failing")
    assert len(failing) == 16 and set(failing.column("max_abs")) == {0} and len(comparison.suspects) == 1
    assert "another layout (test.T), like 15 more tensors" in first_line(comparison)
    assert check(weights(), test, pair="values").passed


def test_stacked_layers_pair_with_single_ones():
    golden = weights()
    test = {name: values for name, values in golden.items() if "layers" not in name}
    for part in ("mix", "gate", "up", "down", "norm"):
        test[f"scan.{part}.kernel"] = np.stack([golden[f"layers.{n}.{part}.weight"] for n in range(4)])
    assert check(golden, test).passed
    test["scan.mix.kernel"] = test["scan.mix.kernel"][[0, 2, 1, 3]]
    assert not check(golden, test).passed


def rounded(values, levels):
    step = np.abs(values).max(axis=1, keepdims=True) / levels
    return np.rint(values / step), step


def test_quantised_weights_are_ranked_by_their_error():
    test = weights()
    for name in (name for name in test if "layers" in name and "norm" not in name):
        test[name] = np.multiply(
            *rounded(test[name], {"layers.2.up.weight": 3, "layers.1.mix.weight": 5}.get(name, 15))
        )
    comparison = check(weights(), test)
    assert [row.name for row in comparison.suspects[:2]] == ["layers.2.up.weight", "layers.1.mix.weight"]
    assert first_line(comparison).startswith(
        "16 weights differ by noise, as after quantisation; most at layers.2"
    )


def noisy(golden, names, size):
    random = np.random.default_rng(5)
    noise = {name: random.standard_normal(golden[name].shape) * golden[name].std() * size for name in names}
    return golden | {name: golden[name] + values.astype("float32") for name, values in noise.items()}


@pytest.mark.parametrize(("count", "size", "listed"), [(5, 0.1, 0), (6, 0.1, 6), (16, 0.4, 10), (16, 0.7, 0)])
def test_only_many_weights_that_are_still_alike_are_ranked(count, size, listed):
    golden = weights()
    names = [name for name in golden if "layers" in name and "norm" not in name][:count]
    comparison = check(golden, noisy(golden, names, size))
    is_ranked = "as after quantisation" in first_line(comparison)
    assert not comparison.passed and len(comparison.suspects) * is_ranked == listed


@pytest.mark.parametrize(("equal", "passes"), [(2, True), (4, False)])
def test_equal_weights_show_that_the_others_were_not_computed(equal, passes):
    golden = weights()
    assert check(golden, noisy(golden, list(golden)[equal:], 2e-5)).passed == passes


def test_an_8_bit_weight_is_multiplied_by_its_scale():
    golden = weights(1)
    whole, step = rounded(golden["layers.0.up.weight"], 127)
    blocks = np.array([[0.01, 0.02], [0.04, 0.03], [0.05, 0.01]], "float32")  # of 16 by 16
    spread = blocks.repeat(16, 0).repeat(16, 1)[:40, :24]
    test = golden | {
        "layers.0.up.weight": whole.astype("int8"),
        "layers.0.up.weight_scale": step,
        "layers.0.gate.weight": (golden["layers.0.gate.weight"] / spread).astype(float8_e4m3fn),
        "layers.0.gate.weight_scale_inv": blocks,
    }
    found = {row.name: row for row in check(golden, test).rows}
    up, gate = found["layers.0.up.weight"], found["layers.0.gate.weight"]
    assert up.layout == "int8 × weight_scale" and 0.002 < up.rel_l2 < 0.01 and 0.01 < gate.rel_l2 < 0.04
    assert up.load()[1].dtype == np.int8
    assert not found["layers.0.up.weight_scale"].failing


@pytest.mark.parametrize(
    ("axes", "passes"), [((2, 3, 1, 0), True), ((0, 2, 3, 1), True), ((3, 2, 1, 0), False)]
)
def test_a_kernel_keeps_its_height_before_its_width(axes, passes):
    kernel = np.random.default_rng(0).standard_normal((8, 8, 3, 3)).astype("float32")
    test = converted(weights()) | {"stem/kernel": kernel.transpose(axes)}
    assert check(weights() | {"conv.weight": kernel}, test).passed == passes


def test_q_k_and_v_may_be_packed_head_by_head():
    random, golden, test = np.random.default_rng(0), {}, {}
    for n in range(3):
        parts = [random.standard_normal((rows, 16)).astype("float32") for rows in (32, 16, 16)]
        golden |= {f"h.{n}.{name}.weight": part for name, part in zip("qkv", parts, strict=True)}
        test[f"stack.{n}.qkv.weight"] = np.concatenate([it.reshape(2, -1, 16) for it in parts], 1).reshape(
            64, 16
        )
    comparison = check(golden, test)
    assert comparison.passed and comparison.filter("h.1.k")[0].layout == "test[16:24 of 2 groups]"
    assert check(test, golden).passed
    test["stack.2.qkv.weight"] = np.concatenate(parts)
    assert check(golden, test).filter("failing").column("name") == [f"h.2.{it}.weight" for it in "qkv"]


def test_a_changed_weight_comes_before_a_dropped_one():
    test = converted(weights())
    test["block_3/a/kernel"] = 2 * test["block_3/a/kernel"]
    comparison = check({"a_mask_token": np.arange(7.0)} | weights(), test)
    assert [row.name for row in comparison.suspects] == ["layers.3.mix.weight", "a_mask_token"]


def test_like_names_prevail_under_another_prefix():
    test = {name.replace("layers", "blocks"): values for name, values in weights().items()}
    assert check(weights(), test).passed
    swapped = {
        name.replace("gate", "x").replace("up", "gate").replace("x.w", "up.w"): it
        for name, it in test.items()
        if "gate" in name or "up" in name
    }
    assert len(check(weights(), test | swapped).filter("failing")) == 8


def test_zeros_are_not_tied():
    golden = weights() | {f"layers.{n}.output.bias": np.zeros(24) for n in range(4)}
    assert not check(
        golden, {name: it for name, it in golden.items() if name != "layers.2.output.bias"}
    ).passed


def test_a_dropped_buffer_does_not_make_another_layout_acceptable():
    test = {name: values.T if "layers" in name else values for name, values in weights().items()}
    assert not check(weights() | {"rotary.inv_freq": np.arange(8.0)}, test).passed


@pytest.mark.parametrize("filler", [0, 1])
def test_a_vocabulary_may_be_padded_with_zeros(filler):
    test = converted(weights())
    test["table/embedding"] = np.pad(test["table/embedding"], [(0, 14), (0, 0)], constant_values=filler)
    assert check(weights(), test).passed != filler


def test_one_layer_and_a_single_number_convert():
    test = converted(weights(1)) | {"temperature": np.float32(2.5)}
    assert check(weights(1) | {"logit_scale": np.float32(2.5)}, test).passed
