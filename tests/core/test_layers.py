"""The same tensor across layers, and filters that find what the screen shows."""

import json

import numpy as np
import pytest
from builders import forward, tensor, write_msprobe
from explorer import SAMPLE_PAIR, sample

import probe_tui
from probe_tui.core.query.layers import across_layers, layer_map, layer_results


def table_of(*runs):
    return probe_tui.compare(*runs, jobs=0)._scan.results.table


def names_across(table, name):
    numbers, rows = across_layers(table, table.name.tolist().index(name))
    return dict(zip(numbers.tolist(), table.name.take(rows).tolist(), strict=True))


def test_layers_count_by_number_and_a_digit_in_a_word_is_none():
    names = ["h.10.ln1", "h.2.ln1", "h.2.ln2", "h.9.ln1", "dec.2.ln1", "dec.3.ln1", "fc1", "fc2"]
    table = table_of(dict.fromkeys(names, np.ones(2)))
    assert names_across(table, "h.2.ln1") == {2: "h.2.ln1", 9: "h.9.ln1", 10: "h.10.ln1"}
    assert names_across(table, "fc1") == {}


def test_the_second_call_of_an_op_goes_with_the_second_in_the_next_layer(tmp_path):
    calls, parents = {}, {}
    for layer in range(2):
        module = f"Module.layers.{layer}.Block.forward.0"
        for number in (2 * layer, 2 * layer + 1):
            calls[f"Torch.add.{number}.forward"] = forward(
                tensor([1.0, number]), output=tensor([2.0, number])
            )
            parents[f"Torch.add.{number}.forward"] = module
        calls[module], parents[module] = forward(tensor([1.0]), output=tensor([2.0])), None
    write_msprobe(tmp_path, calls)
    (next(tmp_path.rglob("dump.json")).parent / "construct.json").write_text(json.dumps(parents))
    found = names_across(table_of(tmp_path), "Torch.add.1.forward.output.0")
    assert found == {0: "Torch.add.1.forward.output.0", 1: "Torch.add.3.forward.output.0"}


def test_a_map_that_is_pooled_keeps_the_failure():
    table = table_of(*sample("llama"))
    pooled = layer_map(table, layer_results(table, 0), most_parts=6, most_spans=2)
    assert pooled.parts == ["input_layernorm", "self_attn", "post_attention_layernorm", "mlp", ""]
    assert pooled.spans == [(0, 1), (2, 3)] and table.failing[pooled.rows].tolist() == [[False, True]] * 5


@pytest.mark.parametrize(
    ("shown", "in_full"),
    [
        ("bwd", "backward"),
        ("!bwd", "!backward"),
        ("fwd.out", r"/forward\.(\d+\.)?output/"),
        ("ln2.LayerNorm.fwd.0.in", "ln2.LayerNorm.forward.0.input"),
        ("*attn*bwd*", "*attn*backward*"),
        ("blocks.*.attn", "module:blocks.0.attn,blocks.0.attn.*"),
    ],
)
def test_a_filter_finds_short_forms_and_modules(shown, in_full):
    comparison = probe_tui.compare(*SAMPLE_PAIR, steps=0, ranks=0, jobs=0)
    assert comparison.filter(shown).column("name") == comparison.filter(in_full).column("name") != []


def test_a_term_that_matches_as_it_stands_keeps_its_meaning():
    comparison = probe_tui.compare(
        dict.fromkeys(("a.weight", "a.weight.exp_avg", "bwd", "backward"), np.ones(1))
    )
    assert comparison.filter("*.weight").column("name") == ["a.weight"]
    assert comparison.filter("bwd").column("name") == ["bwd"]
