"""The table as a tree: nothing that fails is lost in it, and every row can be reached."""

import numpy as np
import pytest
from builders import write_arrays
from explorer import SAMPLES, sample

import probe_tui
from probe_tui.core.flow.copies import distinct_failing
from probe_tui.core.query.outline.lines import describe
from probe_tui.core.query.outline.tree import Folding, Outline
from probe_tui.core.query.selection import Scope
from probe_tui.core.query.sizes import sizes_of

PAIRS = {
    "msprobe": (SAMPLES / "run_a", SAMPLES / "run_b"),
    "alone": (SAMPLES / "paddle" / "test",),
    **{name: sample(name) for name in ("llama", "recording", "paddle", "recsdk", "rtp_llm", "grad_probe")},
    **{name: sample(name) for name in ("hf_debugger", "llama_cpp", "polygraphy", "sglang")},
}


def table_of(*runs):
    return probe_tui.compare(*runs, jobs=0)._scan.results.table


def outline_of(table, **scope):
    return Outline(table, Scope(**scope).mask(table), Folding())


def lines_of(outline):
    return [describe(outline, index) for index in range(len(outline.lines))]


def labels_of(outline):
    return [" " * line.depth + " … ".join(line.labels) for line in lines_of(outline)]


def unfold_all(outline):
    """A level at a time, since the lines are laid anew when they are read after a change."""
    seen = set()
    while keys := {outline.key(index) for index in range(len(outline.lines))} - seen:
        seen |= keys
        for key in keys:
            if outline.can_open(key) and not outline.folds.is_open(key):
                outline.toggle(key)
    return outline


@pytest.fixture(scope="module", params=PAIRS)
def table(request):
    return table_of(*PAIRS[request.param])


@pytest.fixture(scope="module")
def unfolded(table):
    outline = unfold_all(outline_of(table))
    return outline, lines_of(outline)


def test_a_jump_to_any_row_ends_on_a_line_that_shows_it(table):
    outline = outline_of(table)
    for row in range(len(table)):
        index = outline.reveal(row)
        assert outline.row(index) == row and not (line := describe(outline, index)).is_summary
        assert line.failing or not table.failing[row]


def test_every_failing_tensor_has_a_line_and_no_line_above_it_agrees(table, unfolded):
    outline, lines = unfolded
    shown = {line.row for line in lines if not line.is_summary}
    assert set(distinct_failing(table).tolist()) <= shown
    for index in (index for index, line in enumerate(lines) if table.failing[line.row]):
        while index is not None:
            assert lines[index].failing
            index = outline.parent_line(index)


def test_the_bound_of_a_folded_line_holds_for_all_inside_it(table, unfolded):
    outline, lines = unfolded
    for index, line in enumerate(lines):
        above = outline.parent_line(index)
        if above is not None and lines[above].is_summary:
            assert not sizes_of(table, np.array([line.row]))[0] > lines[above].after


def test_a_model_reads_in_its_own_order_with_what_agrees_folded():
    table = table_of(*sample("llama"))
    outline = outline_of(table)
    outline.reveal(int(np.flatnonzero(table.cause == 2)[0]))
    assert labels_of(outline)[:7] == [
        "LlamaForCausalLM",
        " model",
        "  embed_tokens … layers.1",
        "  layers.2",
        "   input_layernorm",
        "   self_attn",
        "   post_attention_layernorm",
    ]
    stretch, attention = lines_of(outline)[2], lines_of(outline)[5]
    assert (stretch.count, stretch.failing) == (28, 0)
    assert attention.before < 0.02 and attention.after > 0.5


def test_a_tensor_that_recurs_is_listed_once():
    table = table_of(*sample("llama"))
    names = [table.name[line.row] for line in lines_of(unfold_all(outline_of(table))) if line.is_open is None]
    assert sum("layers.0.self_attn.k_proj" in name for name in names) == 2  # its weight and its output
    assert sum("position_ids" in name for name in names) == 1


def test_a_gradient_without_a_parent_goes_into_its_module():
    labels = labels_of(unfold_all(outline_of(table_of(*PAIRS["msprobe"]), step=0, rank=1)))
    at = labels.index("blocks.0 backward")
    assert "  gradient of weight" in labels[at : at + 12]


def test_names_nest_by_their_dots_and_a_lone_child_joins_its_parent(tmp_path):
    names = [
        "emb.weight",
        "layers.0.attn.q.weight",
        "layers.0.attn.k.weight",
        "layers.0.mlp.weight",
        "layers.0",
    ]
    np.savez(tmp_path / "a.npz", **dict.fromkeys(names, np.ones(2)))
    labels = labels_of(unfold_all(outline_of(table_of(tmp_path / "a.npz", tmp_path / "a.npz"))))
    assert sorted(labels) == sorted(
        ["emb.weight", "layers.0", " attn", "  q.weight", "  k.weight", " mlp.weight"]
    )


def test_steps_that_agree_fold_into_one_line(tmp_path):
    for side in "ab":
        write_arrays(tmp_path / side, {f"step{n}/w": np.ones(2) + (side == "b" and n == 7) for n in range(9)})
    table = table_of(tmp_path / "a", tmp_path / "b")
    outline = outline_of(table)
    outline.reveal(int(table.failing.argmax()))
    assert labels_of(outline) == ["step 0 … step 6", "step 7", " w", "step 8"]


def test_a_module_without_a_result_is_not_shown_by_its_flags():
    table = table_of(*sample("hf_debugger"))
    (line,) = (line for line in lines_of(outline_of(table)) if line.labels == ("h.0",))
    assert line.is_summary and not table.scalar[line.row]
