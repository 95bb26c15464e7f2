"""llama.cpp's tensor logs and saved logits."""

import gzip
import re
import shutil

import numpy as np
import pytest
from damage import SAMPLE_FOLDER

import probe_tui
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.llama_cpp.log import read_log
from probe_tui.parsers.registry import open_run

SAMPLE = SAMPLE_FOLDER / "llama_cpp"
HOOKS, HEALTHY, WRONG_BASE = SAMPLE / "golden", SAMPLE / "test_healthy/run.log", SAMPLE / "test"
TEXT = HEALTHY.read_text()
PREFIX = "common_debug_cb_eval:"
NODES = [PREFIX + node for node in TEXT.split(PREFIX)[1:]]


def compare(golden, test=None, **options):
    return probe_tui.compare(golden, test, jobs=0, cache=False, **options)


def summary(golden, test=None):
    return compare(golden, test).as_dict()["summary"]


@pytest.fixture
def log(tmp_path):
    def write(text, name="run.log"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def with_sum(name, change):
    """The healthy log, with another sum for the first node of that name."""
    found = re.search(rf" {name} = .*?sum = (\S+)", TEXT, re.DOTALL)
    return TEXT[: found.start(1)] + f"{float(found[1]) + change:f}" + TEXT[found.end(1) :]


def printed(name, op, sources, values):
    """A node as llama.cpp prints one whose axes are short."""
    rows = "".join(f"[{', '.join(f'{value:12.4f}' for value in row)}  ],\n" for row in values)
    named = ", ".join(f"{source}{{1, 1, 1, 1}}" for source in sources)
    sizes = f"{values.shape[1]}, {values.shape[0]}, 1, 1"
    return (
        f"{PREFIX} {name} = (f32) {op}({named}}}) = {{{sizes}}}\n[\n[\n{rows}],\n]\nsum = {values.sum():f}\n"
    )


def test_corners_lie_where_they_are_in_torchs_order():
    rope = next(
        node for node in read_log(HEALTHY).passes[0] if node.heading[::2] == ("Kcur-0", "ROPE", (1, 11, 2, 8))
    )
    values = rope.array.load()
    assert values.shape == (11, 2, 8)
    assert (values[0, 0, 1], values[8, 1, 0], values[10, 1, 7]) == (1.5173, -0.4521, 0.0923)
    assert np.isnan(values[3, 0, 0])


@pytest.mark.parametrize("side", [1, -1], ids=["as test", "as golden"])
def test_a_healthy_log_agrees_with_the_hooks_once_q_and_k_are_put_back(side):
    result = compare(*(HOOKS, HEALTHY)[::side])
    assert result.as_dict()["status"] == "pass"
    assert result.as_dict()["changed_settings"] == {}
    verdicts = {name: row.verdict for row in result.rows for name in (row.name, row.test_name)}
    assert [verdicts[name] for name in ("Qcur-0", "Kcur-1", "ffn_out-1", "result_output")] == ["close"] * 4


def test_a_wrong_rope_base_starts_at_the_rotation_or_just_after_it():
    assert summary(HEALTHY, WRONG_BASE).startswith("Starts at blk.0.Qcur (ROPE)")
    assert summary(HOOKS, WRONG_BASE).startswith("Starts at model.layers.0.self_attn.o_proj: input")


def test_a_named_architecture_decides_whether_q_is_interleaved(log):
    verbose = "llama_model_loader: - kv   0:   general.architecture str   = qwen2\n"
    assert "q_proj" in summary(HOOKS, log(verbose + TEXT))


def test_against_a_recording_a_node_stands_for_the_module_of_its_weight(log, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential()
    model.embed_tokens, model.lm_head = torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5)
    # Weights that were stored in bf16 must not give the run bf16's allowance.
    model.embed_tokens.weight.data = model.embed_tokens.weight.data.bfloat16().float()
    with torch.no_grad():
        with probe_tui.record(model, tmp_path / "recording"):
            logits = model(torch.arange(5)[None])[0, -1:].numpy()
        embedded, bias = model.embed_tokens.weight.numpy(), model.lm_head.bias.numpy()
    start = printed("embd", "GET_ROWS", ["token_embd.weight", "inp_tokens"], embedded)
    start += printed("node_1", "GET_ROWS", ["embd", "leaf_2"], embedded[-1:])
    start += printed("node_2", "MUL_MAT", ["output.weight", "node_1"], logits - bias)
    for factor, verdict in ((1, "close"), (1.03, "differs")):
        end = printed("result_output", "ADD", ["node_2", "output.bias"], factor * logits)
        rows = compare(tmp_path / "recording", log(start + end)).rows
        assert [row.verdict for row in rows if row.test_name == "result_output"] == [verdict]


@pytest.mark.parametrize("golden", [HOOKS, HEALTHY], ids=["hooks", "log"])
def test_the_sum_shows_a_fault_in_cells_that_were_not_printed(log, golden):
    (row,) = compare(golden, log(with_sum("ffn_gate-0", 20))).filter("failing")
    assert row.test_name.startswith("ffn_gate-0")
    assert "the sums differ" in row.note
    assert compare(golden, log(with_sum("ffn_gate-0", 0.05))).as_dict()["status"] == "pass"


def test_a_nan_that_only_the_sum_shows_fails_and_a_mask_does_not(log):
    assert summary(HEALTHY).startswith("No NaN or Inf")
    broken = log(with_sum("ffn_up-0", np.nan))
    for result in (compare(broken), compare(HEALTHY, broken)):
        assert [(row.name, row.verdict) for row in result.filter("failing")] == [
            ("ffn_up-0 MUL_MAT", "nonfinite")
        ]


def test_other_tokens_fail(log):
    (row,) = compare(HEALTHY, log(TEXT.replace("I   262\n", "I   263\n"))).filter("failing")
    assert row.name == "inp_tokens"


def test_quantised_weights_are_allowed_more_and_the_first_line_says_so(log):
    line = summary(
        HEALTHY, log("llama_model_loader: - type q8_0:   16 tensors\n" + with_sum("ffn_gate-0", 20))
    )
    assert line.startswith("The runs agree")
    assert "Q8_0" in line


@pytest.mark.parametrize("has_stderr", [True, False])
def test_the_warm_up_is_left_out(log, has_stderr):
    warm_up = printed("embd", "GET_ROWS", ["token_embd.weight", "inp_tokens"], np.ones((2, 4)))
    marked = f"W warming up the model with an empty run\n{warm_up}I system_info: n_threads = 1\n"
    result = compare(HEALTHY, log((marked if has_stderr else warm_up) + TEXT))
    assert {row.verdict for row in result.rows} == {"identical"}


def test_a_prompt_in_several_batches_meets_only_its_like(log):
    twice = log(TEXT + "".join(NODES))
    assert compare(twice, log(twice.read_text(), "copy.log")).as_dict()["status"] == "pass"
    assert "larger -b and -ub" in summary(HOOKS, twice)


def test_node_numbers_and_devices_do_not_matter(log):
    moved = (
        TEXT.replace("node_5", "node_7").replace("(embd{", "(CUDA0#embd#0{").replace(PREFIX, "ggml_debug:")
    )
    assert {row.verdict for row in compare(HEALTHY, log(moved)).rows} == {"identical"}
    assert summary(HOOKS, log(moved)) == summary(HOOKS, HEALTHY)


def test_a_log_as_people_save_it_reads_alike(tmp_path):
    (tmp_path / "run.txt.gz").write_bytes(gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16")))
    assert {row.verdict for row in compare(HEALTHY, tmp_path).rows} == {"identical"}


def test_two_logs_that_break_off_alike_do_not_pass_quietly(log):
    assert "breaks off" in summary(log("".join(NODES[:30]), "a.log"), log("".join(NODES[:30]), "b.log"))


def test_garbled_values_cost_their_node_only(log):
    (row,) = compare(HEALTHY, log(TEXT.replace("-0.9265, ", "-0.9265,   -0.9265, ", 1))).filter("failing")
    assert (row.name, row.verdict) == ("attn_norm-0 MUL", "unreadable")
    assert "garbled" in row.note


def test_logits_allow_for_fp16_but_not_for_a_fault(tmp_path):
    golden = SAMPLE / "logits/pytorch-tiny.bin"
    assert summary(golden, SAMPLE / "logits/llamacpp-tiny.bin").startswith("Starts at logits")
    np.fromfile(golden, np.float32).astype(np.float16).astype(np.float32).tofile(tmp_path / "llamacpp-a.bin")
    tokens = shutil.copy(SAMPLE / "logits/pytorch-tiny-tokens.bin", tmp_path / "llamacpp-a-tokens.bin")
    assert [(row.name, row.verdict) for row in compare(golden, tmp_path).rows] == [
        ("tokens", "identical"),
        ("logits", "close"),
    ]
    assert [row.verdict for row in compare(HOOKS, tmp_path).rows if row.test_name == "logits"] == ["close"]
    np.fromfile(tokens, np.int32)[1:].tofile(tokens)
    assert summary(golden, tmp_path).startswith("Starts at tokens")


def test_a_folder_with_both_sides_logits_names_the_files_to_give():
    with pytest.raises(ProbeError, match=r"pytorch-tiny\.bin, llamacpp-tiny\.bin"):
        open_run(SAMPLE / "logits")
