"""The first screen, the table of calls and the maps: where the fault is, by what becomes visible."""

import re

import numpy as np
import pytest
from explorer import SAMPLE_PAIR, SAMPLES, exploring, sample

SMALL = (80, 24)
LLAMA, ONE_HEAD = sample("llama"), (SAMPLES / "llama" / "golden", SAMPLES / "llama" / "test_head")
FAULT = "Module.model.layers.2.self_attn.o_proj.Linear.forward.0.input.0"


@pytest.mark.parametrize(
    ("runs", "words"), [(LLAMA, r"token \(32\) .* from 17 on"), (ONE_HEAD, r"channel \(64\) .* only head 5")]
)
async def test_the_first_small_screen_tells_the_layer_and_the_token_or_head(runs, words):
    async with exploring(*runs, size=SMALL) as ui:
        table = ui.text(ui.app.table)
        assert "layers.2" in table and "self_attn ◀ starts here" in table and "3 calls agree" in table
        assert re.search(words, ui.text(ui.app.detail.diff))


async def test_a_cursor_that_has_moved_is_left_alone():
    async with exploring(*SAMPLE_PAIR, start=False) as ui:
        ui.app.table.moved()
        await ui.pilot.pause()
        ui.app.scan.start()
        await ui.settle()
        assert ui.app.table.cursor <= 1 and "◀" not in ui.text(ui.app.table)


async def test_at_opens_on_a_row_or_says_that_there_is_none():
    async with exploring(*SAMPLE_PAIR, at="step:1 rank:0 Module.head.Linear.forward.0.input.0") as ui:
        assert (ui.name, ui.place) == ("Module.head.Linear.forward.0.input.0", (1, 0))
    async with exploring(*LLAMA, at="nowhere") as ui:
        assert "no row is named nowhere" in ui.text() and ui.name == FAULT


async def test_lines_fold_and_unfold():
    async with exploring(*LLAMA) as ui:
        assert "q_proj … v_proj" not in await ui.press(*"hhhh")
        assert "q_proj … v_proj" in await ui.press("l")
        assert "▸ k_proj" in await ui.press("l", "enter") and ui.app.table.has_focus
        assert "▸ k_proj" not in await ui.press("h")


async def test_the_flat_list_is_a_key_away_and_an_export_has_every_tensor(tmp_path):
    async with exploring(*LLAMA) as ui:
        assert "197 rows" in await ui.answer("e", str(tmp_path / "all.csv"))
        assert "rel_l2" in await ui.press("a") and (ui.app.table.count, ui.name) == (197, FAULT)
        assert "calls agree" in await ui.press("a") and ui.name == FAULT


async def test_n_from_a_folded_line_goes_into_it():
    async with exploring(*SAMPLE_PAIR) as ui:
        assert "step 0, rank 0" in await ui.press("g")
        await ui.press("n")
        assert (ui.name, ui.place) == ("Functional.layer_norm.1.forward.input.4", (0, 1))


async def test_the_tree_is_slim_with_one_branch_and_T_hides_it():
    async with exploring(*LLAMA, size=SMALL) as ui:
        assert ui.app.scopes.region.width < 12
        assert "step 0 › rank 0 › parameters" in await ui.press("escape", "j", "j")
        assert "Runs" not in await ui.press("T") and ui.app.table.has_focus
        assert "Runs" in await ui.press("T")


async def test_brackets_go_through_the_layers_and_ctrl_o_comes_back():
    async with exploring(*LLAMA) as ui:
        assert "≈ close" in await ui.press("(") and ui.name == FAULT.replace("layers.2", "layers.1")
        assert "No earlier layer" in await ui.press("(", "(")
        assert "No later layer" in await ui.press(*"))))")
        await ui.press(*["ctrl+o"] * 5)
        assert ui.name == FAULT and "no jump to go back from" in await ui.press("ctrl+o")


async def test_with_one_step_the_trend_is_over_the_layers():
    async with exploring(*LLAMA) as ui:
        await ui.press("4")
        pane = ui.text(ui.app.detail.pane)
        assert re.search(r"layer +0 +1 +2 +3", pane) and list(map(pane.count, "●✗?")) == [2, 1, 1]


async def test_the_maps_show_the_layer_and_the_token_and_lead_there():
    async with exploring(*LLAMA, size=SMALL) as ui:
        screen = await ui.press("0")
        assert re.search(r"self_attn ░+ ░+ █+◀ █+", screen)
        assert re.search(r" 1 ░{32} ", screen) and re.search(r" 2 ░{17}█{15} ", screen)
        await ui.press("tab", "j", "j", "h", "enter")
        assert ui.app.results.table.module[ui.app.table.row].startswith("model.layers.1.mlp")
        assert "layer 3, token 18" in await ui.press("0", "tab", "tab", "j", "l")
        assert "[0, 18, :] of" in await ui.press("enter") and "layers.3.LlamaDecoderLayer" in ui.name
        assert "Error in cause order" in await ui.press("0", "shift+tab")


async def test_enter_on_a_bar_slices_there():
    async with exploring(*LLAMA, size=SMALL) as ui:
        assert "[:, 17, :] error 1.09" in await ui.press("b")
        assert "[:, 16, :] error 7.54e-03" in await ui.press("h")
        assert "[0, 16, :] of 1×32×64" in await ui.press("enter")
        assert "[0, :, 60] of" in await ui.press("b", "j", "enter")


async def test_logits_show_where_the_top_token_changes():
    async with exploring(*LLAMA, size=SMALL, at="lm_head.Linear.forward.0.output") as ui:
        assert re.search(r"top token \(32\) +·{17}▇.* changes at 11, first at 17", ui.text())
        assert re.search(r"\[0, 17, :\] top token (\d+) → (?!\1 )\d+", await ui.press("b", "j", "j"))


async def test_the_filter_narrows_as_it_is_typed_and_escape_undoes_it():
    async with exploring(*LLAMA, size=SMALL) as ui:
        assert "of 197" in await ui.press("/", *"layers.*.mlp")
        assert "52 of 197" in ui.text() and ui.app.table.count == 52
        assert "0 of 197" in await ui.press("x")
        assert "starts here" in await ui.press("escape") and ui.name == FAULT


async def test_a_jump_says_that_it_cleared_the_filter_and_ctrl_o_restores_it():
    async with exploring(*LLAMA, size=SMALL) as ui:
        await ui.answer("slash", "embed_tokens")
        assert "was cleared" in await ui.press("s")
        assert "filter: embed_tokens" in await ui.press("ctrl+o") and "embed_tokens" in ui.name


async def test_the_whole_reason_fits_a_small_screen():
    async with exploring(*ONE_HEAD, size=SMALL) as ui:
        await ui.press("s")
        shown = " ".join(ui.text(ui.app.bottom.query_one("#message")).split())
        assert ui.app.results.suspects[0].reason in shown


@pytest.mark.parametrize(
    "runs", [SAMPLE_PAIR, *map(sample, ("llama", "recsdk", "rtp_llm", "paddle"))], ids=str
)
async def test_stats_need_no_scrolling_on_a_small_screen(runs):
    async with exploring(*runs, size=SMALL) as ui:
        await ui.press("2")
        assert 3 < len(ui.app.detail.pane.lines) <= ui.app.detail.pane.size.height


async def test_the_ratio_view_marks_an_overflow_and_the_counts_agree():
    async with exploring(*sample("paddle"), size=SMALL) as ui:
        assert (
            "v view" in ui.text() and "∞ 34 " in ui.text(ui.app.banner) and "∞ 34+" in ui.text(ui.app.scopes)
        )
        screen = await ui.press("v", "z", "z")
        assert re.search(r"cast\.4 +only test: ±Inf", screen) and "inf!" in screen and "8.7e-06!" in screen


async def test_row_sums_are_shown_where_they_decide():
    async with exploring(*sample("rtp_llm"), size=SMALL) as ui:
        assert "row sum (5)" in ui.text() and "row sum -2.7423 → -7.596" in await ui.press("b")


async def test_equal_signs_that_fail_say_why():
    async with exploring(*sample("grad_probe"), at="step:3 rank:1 norm.weight") as ui:
        screen = await ui.press("v", "v")
        assert "1.0000*" not in screen and "the signs agree, but the statistics are off" in screen


async def test_one_run_opens_on_its_first_nan(tmp_path):
    values = np.ones((4, 6, 32), np.float32)
    values[2:, 3] = np.nan
    np.save(tmp_path / "a.npy", values)
    async with exploring(tmp_path / "a.npy", size=SMALL) as ui:
        assert "[2, 3, 0] NaN" in ui.text() and "NaN or Inf only 3" in ui.text()


async def test_a_transposed_pair_keeps_its_shapes(tmp_path):
    golden = np.arange(128.0).reshape(8, 16)
    np.save(tmp_path / "a.npy", golden)
    np.save(tmp_path / "b.npy", golden.T)
    async with exploring(tmp_path / "a.npy", tmp_path / "b.npy", size=SMALL) as ui:
        assert "of 8×16; test is 16×8, shown transposed" in ui.text() and "16×16" not in ui.text()
