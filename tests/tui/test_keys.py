"""The keys beyond the first walk, each by what becomes visible."""

import random
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from builders import write_arrays
from explorer import SAMPLE_PAIR, SAMPLES, exploring
from rounds import rounds

import probe_tui
from probe_tui.core.report.snippet import loading_snippet
from probe_tui.tui.keys import COMMANDS

FAULT = "Functional.layer_norm.1.forward"


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
async def test_s_alone_shows_the_fault_and_its_explanation(size):
    async with exploring(*SAMPLE_PAIR, size=size) as ui:
        assert "Starts at blocks.0.ln2: eps 1e-05 → 0.01 (step 0, rank 1)" in ui.text()
        screen = await ui.press("s")
        assert (ui.name, ui.place) == (f"{FAULT}.output.0", (0, 1))
        assert "another argument (eps 1e-05 → 0.01)" in screen and "model.py:36" in screen


async def test_s_pressed_before_the_answer_is_known_still_leads_to_it():
    async with exploring(*SAMPLE_PAIR, start=False) as ui:
        await ui.pilot.press("s")
        ui.app.scan.start()
        await ui.settle()
        assert (ui.name, ui.place) == (f"{FAULT}.output.0", (0, 1))


async def test_neighbours_keep_the_tensor():
    async with exploring(*SAMPLE_PAIR) as ui:
        await ui.press("s", "f")
        for key, place in [("}", (1, 1)), ("<", (1, 0)), ("{", (0, 0)), (">", (0, 1))]:
            await ui.press(key)
            assert (ui.name, ui.place) == (f"{FAULT}.output.0", place)
        assert "No later rank" in await ui.press(">")


async def test_the_call_pane_shows_slots_modules_and_the_users_frames_first():
    async with exploring(*SAMPLE_PAIR) as ui:
        await ui.press("s", "5")
        pane = ui.text(ui.app.detail.pane)
        assert "blocks.0 (Block) › ln2 (LayerNorm)" in pane and "◀ starts here" in pane
        assert (
            pane.index("input.0")
            < pane.index("output.0")
            < pane.index("model.py:36")
            < pane.index("module.py")
        )


async def test_enter_drills_into_each_part_of_the_overview():
    async with exploring(*SAMPLE_PAIR) as ui:
        assert "▼1" in await ui.press("0")
        await ui.press("enter")
        assert ui.name == f"{FAULT}.output.0"
        assert "step 0, rank 0: 3/137 fail" in await ui.press("0", "shift+tab")
        await ui.press("enter")
        assert (ui.name, ui.place) == ("Distributed.all_reduce.0.forward.output.0", (0, 0))
        await ui.press("0", "tab", *"L" * 16, "enter")
        assert ui.place[0] == 1
        assert "Verdicts" not in await ui.press("0", "escape")


async def test_one_failing_step_of_a_thousand_shows_in_the_overview(tmp_path):
    for side in "ab":
        write_arrays(
            tmp_path / side, {f"step{s}/w": np.ones(1) + (side == "b" and s == 777) for s in range(1000)}
        )
    async with exploring(tmp_path / "a", tmp_path / "b", size=(80, 24)) as ui:
        await ui.press("0", "shift+tab")
        assert ui.text(ui.app.focused).count("░") == 1


async def test_the_tree_regroups_by_module():
    async with exploring(*SAMPLE_PAIR) as ui:
        assert "Modules" in await ui.press("s", "m")
        assert "blocks.0.ln1" in await ui.press("escape", "j", "j", "j", "j")
        modules = ui.app.results.table.module.map(str, object)[ui.app.table.listing.rows]
        assert set(modules) == {"blocks.0.ln1"}
        assert "rank 1" in await ui.press("m")


async def test_the_filter_completes_and_remembers():
    async with exploring(*SAMPLE_PAIR) as ui:
        assert "Tab: verdict:" in await ui.press("/", *"verd")
        assert "filter: verdict:close" in await ui.press("tab", "c", "tab", "enter")
        await ui.press("escape", "/", "up")
        assert ui.app.focused.value == "verdict:close"


async def test_tolerances_change_in_place_and_the_cursor_stays():
    async with exploring(*SAMPLE_PAIR) as ui:
        await ui.press("s")
        for setting in ("precision=bf16", "rtol=0.5 atol=0.1"):
            assert "≈ close" in await ui.answer("t", setting)
            assert (ui.name, ui.place) == (f"{FAULT}.output.0", (0, 1))
        assert "not a number" in await ui.answer("t", "rtol=x")
        await ui.press("escape")
        assert "✗ differs" in await ui.answer("t", "")


async def test_reload_finds_a_new_step(tmp_path):
    runs = [write_arrays(tmp_path / side, {"step0/w": np.ones(2)}) for side in "ab"]
    async with exploring(*runs) as ui:
        assert "The runs are identical" in ui.text()
        for value, run in enumerate(runs, 1):
            write_arrays(run, {"step1/w": np.full(2, value)})
        assert "Starts at w: test = golden × 2, a power of two (step 1)" in await ui.press("R")


async def test_columns_zoom_and_the_palette():
    async with exploring(*SAMPLE_PAIR, size=(80, 24)) as ui:
        assert "numel" in await ui.press("c", *"numel", "enter", "escape")
        assert "cosine" in await ui.press(*"l" * 6)
        assert "Runs" not in await ui.press("z")
        assert "1 Diff" not in await ui.press("z")
        assert "failing only" in await ui.press("escape", "ctrl+p", *"failing rows", "enter")
        assert "No notices" in await ui.press("!")


@pytest.mark.parametrize(("other", "given"), [("f4", "float32"), ("f2", "float32"), ("f8", "float64")])
async def test_the_snippet_widens_narrow_floats_and_says_so(tmp_path, monkeypatch, other, given):
    monkeypatch.setattr(probe_tui, "compare", partial(probe_tui.compare, jobs=0))
    values = np.linspace(0.3, 1, 4000)
    golden = write_arrays(tmp_path / "a", {"w": values.astype(other)})
    test = write_arrays(tmp_path / "b", {"w": values.astype(ml_dtypes.bfloat16)})
    async with exploring(golden, test) as ui:
        assert "bfloat16, which NumPy sums badly" in await ui.press("y")
    exec(ui.app.clipboard, names := {})
    assert (names["test"].dtype, abs(names["test"]).mean()) == (given, pytest.approx(0.65, abs=1e-3))


async def test_the_snippet_loads_the_same_pair_and_runs_no_name(tmp_path):
    name = "w'); raise SystemExit('\n权"
    runs = [
        write_arrays(tmp_path / side, {f"step3/{name}": np.full(2, n), "step3/a": np.ones(1)})
        for n, side in enumerate("ab")
    ]
    async with exploring(*runs) as ui:
        assert "golden, test = row.load()" in await ui.press("n", "y")
        assert ui.app.clipboard == loading_snippet(ui.app.results, ui.app.table.row)
    names = {}
    exec(ui.app.clipboard, names)
    assert names["row"].name == name and names["test"].tolist() == [1, 1]


PAIRS = [
    SAMPLE_PAIR,
    SAMPLE_PAIR[1:],
    *((folder / "golden", folder / "test") for folder in sorted(SAMPLES.glob("*/golden/.."))),
]


@pytest.mark.parametrize("runs", PAIRS, ids=lambda runs: f"{runs[0].resolve().parent.name}-{len(runs)}")
async def test_random_keys_never_crash(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator = random.Random(runs[0].resolve().parent.name)
    keys = [command.keys for command in COMMANDS if command.keys != "q"]
    keys += [*"hjklgGHL", "tab", "pagedown", "space", "down", "right", *["escape"] * 8, *["enter"] * 2]
    async with exploring(*runs, size=(80, 24)) as ui:
        for _ in range(4):
            for _ in range(rounds(30)):
                await ui.pilot.press(generator.choice(keys))
                await ui.pilot.pause()  # a frame while the reads are under way
                await ui.settle()
            await ui.pilot.resize_terminal(*generator.choice([(20, 6), (80, 24), (160, 50)]))
        await ui.pilot.resize_terminal(80, 24)
        assert "? help" in await ui.press("escape", "escape", "escape")
