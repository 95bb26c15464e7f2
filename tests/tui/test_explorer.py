import csv

import numpy as np
import pytest
from explorer import SAMPLE_PAIR, exploring, sample

FAULT = "Functional.layer_norm.1.forward"


@pytest.fixture
def arrays(tmp_path):
    """A 3×40×50 pair in which one element differs."""
    golden = np.arange(6000, dtype=np.float32).reshape(3, 40, 50)
    test = golden.copy()
    test[1, 30, 45] = -7
    np.savez(tmp_path / "a.npz", **{"w[rank0]": golden, "[/x]\x1b[31m": np.ones(2)})
    np.savez(tmp_path / "b.npz", **{"w[rank0]": test, "[/x]\x1b[31m": np.ones(2)})
    return tmp_path / "a.npz", tmp_path / "b.npz"


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
async def test_from_launch_to_the_exported_failures(size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with exploring(*SAMPLE_PAIR, size=size) as ui:
        assert "1e-05 → 0.01" in await ui.press("n")
        assert ui.place == (0, 1)
        screen = await ui.press("n")
        assert ui.name == f"{FAULT}.output.0"
        assert "[0, 4, 10] -2.6699574 → -2.6438098" in screen

        await ui.answer("slash", "failing step:0 layer_norm")
        shown = ui.app.table.count
        assert f"Export {shown} rows" in await ui.press("e")
        assert f"Exported {shown} rows to probe-tensors.csv" in await ui.press("enter")
    with (tmp_path / "probe-tensors.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == shown > 1
    assert all(row["failing"] == "true" and "layer_norm" in row["name"] for row in rows)


async def test_the_tree_is_there_and_keys_answer_before_anything_is_read():
    async with exploring(*SAMPLE_PAIR, start=False) as ui:
        assert "step 1" in ui.text() and "rank 1" in ui.text() and "Reading…" in ui.text()
        await ui.pilot.press("n")
        await ui.pilot.pause()
        assert "No failing row so far" in ui.text()
        ui.app.scan.start()
        await ui.settle()
        assert " differs" in ui.text()


async def test_n_passes_over_copies_and_N_goes_back():
    async with exploring(*SAMPLE_PAIR) as ui:
        await ui.press("n", "n", "n")
        assert ui.name == "Functional.linear.2.forward.output.0"
        await ui.press("N")
        assert ui.name == f"{FAULT}.output.0"
        assert "Wrapped around" in await ui.press("N", "N")
        assert ui.place[0] == 1


async def test_the_tree_narrows_the_table_and_n_leaves_the_node():
    async with exploring(*SAMPLE_PAIR) as ui:
        screen = await ui.press("escape", "j", "j", "l", "l")
        assert "step 0 › rank 0 › forward" in screen and "/72 " in screen
        assert "step 0 › rank 1 › forward" in await ui.press("n")
        assert "step 0 › rank 1 " in await ui.press("h")
        await ui.press("enter")
        assert ui.app.table.has_focus


async def test_a_bad_filter_stays_open_with_its_cause():
    async with exploring(*SAMPLE_PAIR) as ui:
        assert "did you mean rel_l2" in await ui.answer("slash", "attn rel_12>1")
        assert "attn rel_12>1" in ui.text() and "/548 " in ui.text()
        await ui.press("escape")
        assert "No row matches" in await ui.answer("slash", "no_such_name")
        assert "/548" in await ui.press("escape")


async def test_failing_only_sort_and_ratio_view_are_what_is_exported(tmp_path):
    async with exploring(*SAMPLE_PAIR) as ui:
        failing = ui.app.results.tally.failing
        assert f"/{failing}" in await ui.press("f")
        assert "↓max_abs" in await ui.press("o", *"max_a", "enter")
        assert "norm ×" in await ui.press("v")
        await ui.answer("e", str(tmp_path / "out.csv"))
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    gaps = [float(row["max_abs"]) for row in rows]
    assert len(rows) == failing and gaps == sorted(gaps, reverse=True) and rows[0]["ratio_max"]


async def test_export_asks_before_overwriting_and_survives_a_bad_path(arrays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a long path would wrap the messages
    target = tmp_path / "kept.csv"
    target.write_text("mine")
    async with exploring(*arrays) as ui:
        assert "does not exist" in await ui.answer("e", "no/x.csv")
        await ui.press("escape")
        assert "overwrite?" in await ui.answer("e", target.name)
        await ui.press("enter")
        assert target.read_text() == "mine"
        await ui.press("enter", "y", "enter")
    assert target.read_text(encoding="utf-8").startswith("step,")


async def test_diff_opens_at_the_worst_element_and_reaches_any_slice(arrays):
    async with exploring(*arrays) as ui:
        assert "[1, 30, 45] 3545.0 → -7.0" in ui.text()
        assert "[1, 31, 44] 3594.0" in await ui.press("enter", "j", "h")
        assert "[2, :, :] of 3×40×50" in await ui.press("right_square_bracket")
        assert "[:, 5, :] of" in await ui.answer("colon", ":,5,:")
        assert "[0, 39, 49] 1999.0" in await ui.answer("colon", "0,-1,-1")
        assert "axis 0 has 3 elements" in await ui.answer("colon", "3,0,0")
        await ui.press("escape", "d", "d")
        assert "│rel " in ui.text(ui.app.detail.diff)


async def test_stats_and_ratio_show_both_sides(arrays):
    async with exploring(*arrays) as ui:
        stats = await ui.press("2")
        assert "1 of 6,000" in stats and "2999.5" in stats and "-7" in stats
        assert "min ratio off" in await ui.press("3")


async def test_names_stay_text(arrays):
    async with exploring(*arrays) as ui:
        screen = await ui.press("j")
        assert "w[rank0]" in screen and "[/x]\ufffd[31m" in screen and "\x1b" not in screen


async def test_a_file_that_vanishes_costs_only_its_pane(arrays):
    async with exploring(*arrays) as ui:
        arrays[1].unlink()
        await ui.press("j")
        assert "no such file" in ui.text(ui.app.detail.diff)


async def test_help_lists_the_keys_and_q_quits():
    async with exploring(SAMPLE_PAIR[0]) as ui:
        assert "No NaN or Inf" in ui.text()
        assert "failing rows only" in await ui.press("question_mark")
        await ui.press("q")
        assert ui.app.return_code is None
        await ui.pilot.press("q")
        assert ui.app.return_code == 0


async def test_sparse_rows_are_labelled_and_reached_by_key():
    async with exploring(*sample("recsdk")) as ui:
        assert "[key 2105, 6]" in await ui.press("n")
        assert "[key 22210, 0]" in await ui.answer("colon", "22210,0")
        assert "key 1 is not among" in await ui.answer("colon", "1")


async def test_the_trend_pane_plots_both_losses_and_settings_show_the_change():
    async with exploring(*sample("recsdk")) as ui:
        await ui.answer("slash", "loss")
        assert "o golden  x test" in await ui.press("4")
        await ui.press("v", "v", "v")
        assert "≠ task_config.modify_graph_flag" in ui.text(ui.app.table).splitlines()[2]


async def test_the_trend_view_ends_with_the_summary_of_signs():
    async with exploring(*sample("grad_probe")) as ui:
        screen = await ui.press("v", "v", "G")
        assert "0.9211" in screen and "similarity  of summary, rank 1" in screen


async def test_cells_that_were_never_printed_are_unknown():
    async with exploring(*sample("rtp_llm")) as ui:
        assert "sum of 2 partial results" in await ui.press("n")
        assert "[0, 30] not printed" in await ui.answer("colon", "0,30")
