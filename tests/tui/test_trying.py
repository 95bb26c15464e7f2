"""What people would do in pdb, telling a colleague, the mouse, and held keys."""

import re

import numpy as np
import pytest
from explorer import SAMPLE_PAIR, exploring, sample
from textual import events

import probe_tui
from probe_tui.core.engine.by_hand import HandPair, compare_by_hand

SMALL = (80, 24)
LLAMA = sample("llama")


@pytest.fixture
def swapped(tmp_path):
    """The test has k and v the other way round, and q doubled."""
    q, k, v = np.random.default_rng(0).normal(size=(3, 8, 16)).astype(np.float32)
    np.savez(tmp_path / "a.npz", q=q, k=k, v=v)
    np.savez(tmp_path / "b.npz", q=2 * q, k=v, v=k)
    return tmp_path / "a.npz", tmp_path / "b.npz"


async def test_a_bookmark_shows_filters_and_survives_a_reload(swapped):
    async with exploring(*swapped, size=SMALL, pair="names") as ui:
        assert "◆" in await ui.press("g", "j", "space")
        await ui.press("R")
        await ui.answer("slash", "bookmarked")
        assert (ui.app.table.count, ui.name) == (1, "k")
        assert "No row matches" in await ui.press("space")


async def test_P_compares_the_bookmarks_golden_with_this_rows_test(swapped):
    async with exploring(*swapped, size=SMALL, pair="names") as ui:
        assert "First bookmark a row" in await ui.press("P")
        screen = await ui.press("g", "j", "space", "j", "P")
        assert (
            "= identical" in ui.text(ui.app.detail.diff) and "paired by hand" in screen and "k → v" in screen
        )
        assert "3 differs" in screen  # the table is as it was
        assert "test = golden × 3" in await ui.answer("equals_sign", "test * 3")
        assert "paired by hand" not in await ui.press("escape")
        assert "paired by hand" not in await ui.press("P", "k")


async def test_an_expression_is_judged_and_a_bad_one_stays_open(swapped):
    async with exploring(*swapped, size=SMALL, pair="names") as ui:
        await ui.press("g")
        await ui.answer("equals_sign", "test / 2")
        assert "= identical" in ui.text(ui.app.detail.diff) and "paired by hand  test / 2" in ui.text()
        assert "not understood" in await ui.answer("equals_sign", "open('x')")
        assert ui.app.focused.value == "open('x')"


async def test_a_widened_slice_keeps_the_allowance_of_bf16():
    async with exploring(*LLAMA) as ui:
        for text, verdict in (
            ("test[:, :17] * 1 = golden[:, :17]", "≈ close"),
            ("test[:, :18]", "✗ differs"),
        ):
            await ui.answer("equals_sign", text)
            assert verdict in ui.text(ui.app.detail.diff)


@pytest.mark.parametrize("test", ["test", "test_head"])
def test_an_expression_that_changes_nothing_keeps_each_verdict(test):
    results = probe_tui.compare(LLAMA[0], LLAMA[0].with_name(test), jobs=0)._scan.results
    table = results.table
    for row in np.flatnonzero(~table.scalar).tolist():
        pair = HandPair(table.arrays(row).golden, table.arrays(row).test, ("", ""), rows=(row,))
        assert compare_by_hand(pair, results).table.verdict[0] == table.verdict[row]


async def test_the_call_pane_and_the_finding_keep_the_row_beside_an_expression():
    async with exploring(*LLAMA) as ui:
        await ui.answer("equals_sign", "test[:, :17]")
        assert "modeling_llama.py:270" in await ui.press("5")
        await ui.press("Y")
        assert re.search(r": differs;.*Compared by hand.*: close; test\[:, :17", ui.app.clipboard, re.DOTALL)


async def test_a_reload_from_a_pane_keeps_the_row_and_reads_the_map_again(tmp_path):
    def save(name, token):
        values = np.ones((1, 8, 16), np.float32)
        wrong = values + (np.arange(8) == token)[:, None]
        np.savez(tmp_path / name, **{f"layers.{n}": wrong if n else values for n in range(4)})
        return tmp_path / name

    async with exploring(save("a.npz", -1), save("b.npz", 2)) as ui:
        assert "layer 1, token 2" in await ui.press("G", "0")
        save("b.npz", 6)
        assert "layer 1, token 6" in await ui.press("escape", "enter", "R", "0") and ui.name == "layers.3"


async def test_Y_and_an_export_give_the_finding_of_the_row(tmp_path):
    async with exploring(*LLAMA) as ui:
        assert "--at" in await ui.press("(", "Y")
        await ui.press("escape")
        assert "Exported the finding" in await ui.answer("e", str(tmp_path / "x.md"))
    assert ui.app.clipboard == (tmp_path / "x.md").read_text("utf-8")
    assert "--at Module.model.layers.1.self_attn.o_proj" in ui.app.clipboard


async def test_typing_replaces_the_suggested_file_name(swapped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with exploring(*swapped) as ui:
        assert "to mine.csv" in await ui.press("e", *"mine.csv", "enter")


async def test_E_says_why_it_cannot_open_a_call_site(swapped):
    async with exploring(*SAMPLE_PAIR) as ui:
        assert "model.py is not on this machine" in await ui.press("E")
    async with exploring(*swapped) as ui:
        assert "does not say where" in await ui.press("E")


async def test_the_mouse_works_on_tabs_arrows_headers_and_cells():
    async with exploring(*LLAMA) as ui:
        assert "expected 1" in await ui.click("3 Ratio")
        await ui.click("1 Diff")
        assert "[0, 17, 53] 0.404" in await ui.click("0.4041")
        assert "[0, 0, 0] " in await ui.click(" 0 ░", 3)
        assert "[0, 2, :] of" in await ui.click("token (32)   ", 13 + 2 * 2)
        assert "k_proj" in await ui.click("▸ q_proj")
        assert "↓error" in await ui.click("error in") and "↑error" in await ui.click("↓error")


async def test_the_mouse_works_on_the_maps():
    async with exploring(*LLAMA, size=SMALL) as ui:
        await ui.press("0")
        assert "model.layers.0.mlp" in await ui.click("mlp ░", 4)
        assert "[0, 5, :] of" in await ui.click("3 ░░░░░░░░", 2 + 5, times=2)


async def test_a_click_elsewhere_closes_a_prompt():
    async with exploring(*LLAMA) as ui:
        await ui.press("/")
        assert "? help" in await ui.click("layers.3")


async def test_a_held_key_is_not_drawn_step_by_step(monkeypatch):
    async with exploring(*LLAMA) as ui:
        await ui.press("a", "g")
        shown, show = [], ui.app.detail.show
        monkeypatch.setattr(ui.app.detail, "show", lambda subject: (shown.append(subject), show(subject)))
        for _ in range(60):
            ui.app.post_message(events.Key("down", None))
        await ui.settle()
        assert "61/197" in ui.text() and len(shown) < 10
