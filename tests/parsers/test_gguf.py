"""GGUF files, against each other and against the checkpoints that they came from."""

from importlib.util import find_spec

import numpy as np
import pytest
from damage import SAMPLE_FOLDER
from gguf_files import Q4_0, Q4_K, Q8_0, llama, random, write_checkpoint, write_gguf

import probe_tui
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.ggml import package
from probe_tui.parsers.registry import open_run

needs_gguf = pytest.mark.skipif(find_spec("gguf") is None, reason="needs the extra gguf")
CONFIG = {"rope_parameters": {"rope_theta": 1000000}, "rms_norm_eps": 1e-5, "use_cache": True}


def compare(golden, test):
    return probe_tui.compare(golden, test, jobs=0, cache=False)


def failing(result):
    return {row.test_name or row.name: row for row in result.filter("failing")}


def quantised(values, kind):
    import gguf

    return kind, values.shape, gguf.quantize(values, gguf.GGMLQuantizationType(kind)).tobytes()


@pytest.fixture
def source(tmp_path):
    return write_checkpoint(tmp_path / "hf", llama()[0], **CONFIG)


@pytest.mark.parametrize("side", [1, -1], ids=["as test", "as golden"])
def test_a_faithful_conversion_is_equal_to_its_source(source, tmp_path, side):
    result = compare(*(source, write_gguf(tmp_path / "m.gguf", *llama()[1:]))[::side])
    assert [row.verdict for row in result.rows] == ["identical"] * 6
    assert result.as_dict()["changed_settings"] == {}


def test_q_that_equals_its_source_is_the_broken_one(source, tmp_path):
    weights, tensors, metadata = llama()
    tensors["blk.0.attn_q.weight"] = weights["model.layers.0.self_attn.q_proj.weight"]
    found = failing(compare(source, write_gguf(tmp_path / "m.gguf", tensors, metadata)))
    assert {name: row.kind for name, row in found.items()} == {"blk.0.attn_q.weight": "permuted"}


@pytest.mark.parametrize("base", [10000.0, None], ids=["wrong", "forgotten"])
def test_a_rope_base_that_is_not_the_configs_is_in_the_first_line(source, tmp_path, base):
    _, tensors, metadata = llama()
    metadata = {key: value for key, value in (metadata | {"llama.rope.freq_base": base}).items() if value}
    report = compare(source, write_gguf(tmp_path / "m.gguf", tensors, metadata)).as_dict()
    assert report["changed_settings"] == {"rope_parameters.rope_theta": ["1000000", "10000.0"]}
    assert "rope_theta" in report["summary"]


def test_two_files_tell_of_another_vocabulary(tmp_path):
    _, tensors, metadata = llama()
    other = metadata | {"tokenizer.ggml.tokens": metadata["tokenizer.ggml.tokens"][::-1]}
    files = (
        write_gguf(tmp_path / "a.gguf", tensors, metadata),
        write_gguf(tmp_path / "b.gguf", tensors, other),
    )
    assert list(compare(*files).as_dict()["changed_settings"]) == ["tokenizer.ggml.tokens"]


def test_a_tensor_that_the_file_lacks_fails_but_derived_ones_need_no_partner(tmp_path):
    weights, tensors, metadata = llama()
    source = write_checkpoint(tmp_path / "hf", weights | {"model.rotary_emb.inv_freq": random(4)})
    del tensors["blk.0.ffn_up.weight"]
    file = write_gguf(tmp_path / "m.gguf", tensors | {"rope_freqs.weight": random(5)}, metadata)
    assert list(failing(compare(source, file))) == ["model/model.layers.0.mlp.up_proj.weight"]


def test_a_head_that_only_the_file_has_is_held_against_the_embedding(tmp_path):
    weights, tensors, metadata = llama()
    del weights["lm_head.weight"]
    source = write_checkpoint(tmp_path / "hf", weights)
    assert list(failing(compare(source, write_gguf(tmp_path / "a.gguf", tensors, metadata)))) == [
        "output.weight"
    ]
    tensors["output.weight"] = tensors["token_embd.weight"]
    assert not failing(compare(source, write_gguf(tmp_path / "b.gguf", tensors, metadata)))


@needs_gguf
def test_each_tensor_is_held_to_its_own_type(source, tmp_path):
    _, tensors, metadata = llama()
    up, head = tensors["blk.0.ffn_up.weight"], tensors["output.weight"]
    tensors["blk.0.ffn_up.weight"] = quantised(up, Q4_0)
    tensors["output.weight"] = quantised(head + 0.04 * random(*head.shape), Q8_0)
    result = compare(source, write_gguf(tmp_path / "m.gguf", tensors, metadata))
    assert list(failing(result)) == ["output.weight"]
    (coarse,) = result.filter("up_proj")
    assert (coarse.verdict, coarse.note) == ("close", "Q4_0")
    assert coarse.rel_l2 > failing(result)["output.weight"].rel_l2


@needs_gguf
def test_a_window_of_a_quantised_tensor_is_what_the_package_decodes(tmp_path):
    import gguf

    packed = np.random.default_rng(0).integers(0, 64, (3, 11, 3 * 144), np.uint8)
    file = write_gguf(tmp_path / "m.gguf", {"w": (Q4_K, (3, 11, 768), packed.tobytes())}, {})
    ((slot,),) = (block.slots for block in open_run(file).sources[0].read())
    whole = gguf.dequantize(packed, gguf.GGMLQuantizationType.Q4_K)
    window = slice(1, 3), slice(2, 9), slice(250, 520)
    assert np.array_equal(slot.array.window(window), whole[window])
    assert np.array_equal(np.concatenate(list(slot.array.chunks(1000))), whole.ravel())


NORM, MATRIX, EXPERTS = (0.01 * random(32)).astype(np.float16), random(32, 32), random(12, 16, 32)
INTENDED = {
    "gemma2": (
        {"model.layers.0.post_attention_layernorm.weight": NORM},
        {"blk.0.post_attention_norm.weight": (NORM + 1).astype(np.float32)},
        {"blk.0.post_attention_norm.weight": NORM.astype(np.float32)},
    ),
    "gemma3": (
        {"language_model.model.embed_tokens.weight": random(44, 32)},
        {"token_embd.weight": random(44, 32)[:40]},
        {"token_embd.weight": random(44, 32)[4:]},
    ),
    "gpt2": (
        {"h.0.attn.c_proj.weight": MATRIX},
        {"blk.0.attn_output.weight": MATRIX.T},
        {"blk.0.attn_output.weight": MATRIX},
    ),
    "qwen3moe": (
        {f"model.layers.0.mlp.experts.{n}.up_proj.weight": expert for n, expert in enumerate(EXPERTS)},
        {"blk.0.ffn_up_exps.weight": EXPERTS},
        {"blk.0.ffn_up_exps.weight": EXPERTS[sorted(range(12), key=str)]},
    ),
    "llama": (
        {f"model.layers.0.block_sparse_moe.experts.{n}.w1.weight": EXPERTS[n] for n in range(2)},
        {"blk.0.ffn_gate_exps.weight": EXPERTS[:2]},
        {"blk.0.ffn_gate_exps.weight": EXPERTS[:1]},
    ),
}


@needs_gguf
@pytest.mark.parametrize("architecture", INTENDED)
def test_what_the_converter_changes_is_undone_and_must_have_been_done(tmp_path, architecture):
    weights, right, wrong = INTENDED[architecture]
    source = write_checkpoint(tmp_path / "hf", weights)
    metadata = {"general.architecture": architecture, "tokenizer.ggml.tokens": ["t"] * 40}
    result = compare(source, write_gguf(tmp_path / "right.gguf", right, metadata))
    assert [row.verdict in ("identical", "close") for row in result.rows] == [True] * len(weights)
    assert failing(compare(source, write_gguf(tmp_path / "wrong.gguf", wrong, metadata)))


@needs_gguf
def test_an_expert_that_the_source_lacks_fails(tmp_path):
    weights, right, _ = INTENDED["qwen3moe"]
    source = write_checkpoint(tmp_path / "hf", dict([*weights.items()][:-1]))
    file = write_gguf(tmp_path / "m.gguf", right, {"general.architecture": "qwen3moe"})
    assert list(failing(compare(source, file))) == ["blk.0.ffn_up_exps.weight[11]"]


def test_an_unknown_architecture_pairs_and_says_that_a_difference_may_be_intended(source, tmp_path):
    result = compare(source, write_gguf(tmp_path / "m.gguf", llama()[1], {"general.architecture": "new"}))
    assert set(failing(result)) == {"blk.0.attn_q.weight", "blk.0.attn_k.weight"}
    assert any("may be intended" in notice for notice in result.as_dict()["notices"])


def test_without_the_package_only_quantised_tensors_are_unreadable(monkeypatch):
    monkeypatch.setattr(package, "find_spec", lambda name: None)
    result = compare(SAMPLE_FOLDER / "gguf/golden", SAMPLE_FOLDER / "gguf/test")
    for row in result.rows:
        assert row.verdict == ("identical" if "norm" in row.name else "unreadable")
        assert "norm" in row.name or "probe-tui[gguf]" in row.note


def test_any_part_of_a_split_file_stands_for_all_and_a_lost_one_costs_its_rows(source, tmp_path):
    _, tensors, metadata = llama()
    items, folder = list(tensors.items()), tmp_path / "split"
    write_gguf(folder / "m-00001-of-00002.gguf", dict(items[:4]), metadata | {"split.count": 2})
    second = write_gguf(folder / "m-00002-of-00002.gguf", dict(items[4:]), {"split.count": 2})
    for path in (folder, second):
        assert [row.verdict for row in compare(source, path).rows] == ["identical"] * 6
    second.unlink()
    lost = list(compare(source, folder).filter("failing"))
    assert [(row.verdict, second.name in row.note) for row in lost] == [("unreadable", True)] * 2


def test_a_folder_stands_for_its_checkpoint_first_and_for_one_model_at_most(source, tmp_path):
    write_gguf(source / "m.gguf", *llama()[1:])
    assert open_run(source).format == "plain"
    assert open_run(write_gguf(tmp_path / "blobs/sha256-0a", *llama()[1:])).format == "gguf"
    for name in ("a.gguf", "mmproj-a.gguf"):
        write_gguf(tmp_path / "two" / name, *llama()[1:])
    assert [source.label for source in open_run(tmp_path / "two").sources] == ["a.gguf"]
    write_gguf(tmp_path / "two/b.gguf", *llama()[1:])
    with pytest.raises(ProbeError, match=r"give one: a\.gguf, b\.gguf"):
        open_run(tmp_path / "two")


@pytest.mark.parametrize(
    ("change", "words", "count"),
    [
        (lambda data: data[:-100], "cut short", 1),
        (lambda data: data + bytes(100), "100 bytes outside its tensors", 1),
        (lambda data: data[:60], "in the header", 6),
        (lambda data: b"", "empty", 6),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian", 6),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull", 6),
    ],
)
def test_damage_is_named_and_costs_only_its_rows(source, tmp_path, change, words, count):
    file = write_gguf(tmp_path / "m.gguf", *llama()[1:])
    file.write_bytes(change(file.read_bytes()))
    rows = list(compare(source, file).filter("failing"))
    assert [(row.verdict, words in row.note) for row in rows] == [("unreadable", True)] * count


def test_against_a_recording_the_weights_are_its_parameters(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential()
    model.embed_tokens, model.norm = torch.nn.Embedding(8, 4), torch.nn.LayerNorm(4, bias=False)
    with probe_tui.record(model, tmp_path / "recording"):
        model(torch.arange(3))
    embedding = model.embed_tokens.weight.detach().numpy()
    tensors = {"token_embd.weight": embedding, "output_norm.weight": np.full(4, 2, np.float32)}
    result = compare(tmp_path / "recording", write_gguf(tmp_path / "m.gguf", tensors, llama()[2]))
    assert [(row.name, row.verdict) for row in result.rows] == [
        ("embed_tokens.weight", "identical"),
        ("norm.weight", "differs"),
    ]
