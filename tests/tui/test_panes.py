import re
import threading

import ml_dtypes
import numpy as np
import pytest
from builders import forward, tensor, write_msprobe
from explorer import exploring, sample
from numpy_ports import port, reference
from textual import events

from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.panes import diff_passes

SMALL, LARGE = (80, 24), (160, 50)


@pytest.fixture
def saved(tmp_path):
    def save(golden, test):
        np.save(tmp_path / "a.npy", golden)
        np.save(tmp_path / "b.npy", test)
        return tmp_path / "a.npy", tmp_path / "b.npy"

    return save


@pytest.fixture
def spotted(saved):
    """Three elements differ, each in another slice."""
    golden = np.ones((3, 200, 300), np.float32)
    test = golden.copy()
    test[1, 150, 20], test[2, 3, 4], test[0, 9, 9] = 5, 3, 2
    return saved(golden, test)


async def shown(ui, *keys):
    await ui.press(*keys)
    return ui.text(ui.app.detail.pane)


async def next_worst(ui):
    ui.app.detail.diff.next_worst()
    await ui.settle()
    return await shown(ui)


@pytest.mark.parametrize(("size", "keys"), [(LARGE, ""), (SMALL, "ddddd")])
async def test_the_arrows_of_the_map_meet_at_the_one_bad_element(spotted, size, keys):
    async with exploring(*spotted, size=size) as ui:
        text = await shown(ui, "enter", *keys)
        ruler, row = (next(line for line in text.splitlines() if mark in line) for mark in "↓▶")
        assert row[ruler.index("↓")] == "█" and "|error| · 0 █≤4" in text


async def test_values_do_not_wait_for_the_map_which_is_read_once_a_slice(spotted, monkeypatch):
    release, slices, measure = threading.Event(), [], diff_passes.measure_heat

    def held(pair, plane, cancelled):
        release.wait()
        if not cancelled():
            slices.append(plane.label)
        return measure(pair, plane, cancelled)

    monkeypatch.setattr(diff_passes, "measure_heat", held)
    async with exploring(*spotted, start=False) as ui:
        ui.app.scan.start()
        while "[1, 150, 20] 1.0 → 5.0" not in (text := await shown(ui)):
            await ui.pilot.pause()
        assert "reading the whole slice" in text and ui.app.detail.diff.busy
        release.set()
        await ui.press("enter", "j", "l", "right_square_bracket", "left_square_bracket")
        assert slices == ["[1, :, :]", "[2, :, :]"]


async def test_the_walk_crosses_slices_and_starts_over(spotted):
    async with exploring(*spotted) as ui:
        assert "[2, 3, 4] 1.0 → 3.0  worst 2 of 3" in await next_worst(ui)
        assert "[0, 9, 9] 1.0 → 2.0  worst 3 of 3" in await next_worst(ui)
        assert "[1, 150, 20] 1.0 → 5.0  worst 1 of 3" in await next_worst(ui)


async def test_equal_tensors_have_no_worst_element(saved):
    async with exploring(*saved(np.ones(3), np.ones(3))) as ui:
        with pytest.raises(ProbeError, match="No element differs"):
            await next_worst(ui)


@pytest.mark.parametrize("size", [LARGE, SMALL])
async def test_differing_bits_are_marked_behind_d(saved, size):
    async with exploring(*saved(np.float16([1, 1]), np.float16([1, -1.5])), size=size) as ui:
        assert "01111" not in await shown(ui)
        text = await shown(ui, *"dddddd")
        assert "test    1 01111 1000000000" in text and "        ^       ^ " in text


async def test_each_side_shows_the_bits_that_it_stores(saved):
    async with exploring(*saved(np.float32([1.003]), np.array([1.01], ml_dtypes.bfloat16)), size=SMALL) as ui:
        text = await shown(ui, *"dddddd")
        assert (
            "0 01111111 00000000110001001001110  float32" in text and "0 01111111 0000001  bfloat16" in text
        )
        assert "1 ulp apart" in text


@pytest.mark.parametrize(("size", "least"), [(SMALL, 6), ((120, 30), 7), (LARGE, 10)])
async def test_values_get_the_room(spotted, size, least):
    async with exploring(*spotted, size=size) as ui:
        line = next(line for line in (await shown(ui)).splitlines() if "golden│" in line)
        assert line.count("1.0000") >= least


async def test_a_narrow_tensor_has_its_sides_next_to_each_other(saved):
    async with exploring(*saved(np.ones((9, 2)), np.full((9, 2), 3.0)), size=SMALL) as ui:
        assert re.search(r"│golden +0 +1 │test +0 +1 │diff +0 +1", await shown(ui))


async def test_the_map_takes_spare_lines_before_it_takes_columns(saved):
    async with exploring(*saved(np.ones((2, 40)), np.full((2, 40), 2.0))) as ui:
        text = await shown(ui)
        assert re.search(r"^ +0▶█+ *$", text, re.M) and re.search(r"│ +0 +1 .* 13 *$", text, re.M)


async def test_the_note_is_whole_on_a_small_screen(saved):
    golden = np.random.default_rng(0).normal(size=(6, 16))
    async with exploring(*saved(golden, golden * np.arange(2, 8)[:, None]), size=SMALL) as ui:
        note = ui.app.detail.diff.subject["note"]
        assert len(note) > 30 and note in await shown(ui)


async def test_the_wheel_moves_the_cursor(spotted):
    async with exploring(*spotted) as ui:
        pane = ui.app.detail.diff
        pane.post_message(events.MouseScrollDown(pane, 1, 1, 0, 0, 0, False, False, False))
        await ui.settle()
        assert "[1, 153, 20] 1.0" in await shown(ui)


async def test_signs_read_as_signs():
    async with exploring(*sample("grad_probe")) as ui:
        await ui.answer("slash", "evidence:signs similarity<1")
        text = await shown(ui)
        assert "−/0" in text and "≠" in text and "True" not in text and " rel " not in text
        assert "only the signs" in await shown(ui, "2")


async def test_the_tolerance_on_screen_passes(saved):
    golden = np.random.default_rng(0).normal(8, size=500)
    paths = saved(golden, golden + 0.01234)
    async with exploring(*paths, size=SMALL) as ui:
        flags = re.findall(r"--([ra]tol) (\S+)", await shown(ui, "2"))
    assert [name for name, _ in flags] == ["rtol", "atol"]
    for name, value in flags:
        async with exploring(*paths, **{name: float(value)}) as ui:
            assert "close" in await shown(ui)


async def test_stats_of_one_run_place_the_nans_and_predict_overflow(saved):
    values = np.float32([[1, 2, 1e5, 0], [np.nan] * 4])
    async with exploring(saved(values, values)[0]) as ui:
        text = await shown(ui, "2")
        assert "4 NaN fill [1, :]" in text and "█" in text
        assert re.search(r"fp16 +value +12.5% +0 +0 +12.5%", text)


async def test_integers_get_histograms_but_no_tolerance(saved):
    async with exploring(*saved(np.arange(50), np.arange(50) * 2)) as ui:
        text = await shown(ui, "2")
        assert "integers must be equal" in text and "|error|" in text and "fp16" not in text


async def test_printed_cells_are_not_taken_for_the_whole():
    async with exploring(*sample("rtp_llm")) as ui:
        assert "? unknown" in await shown(ui, "n")
        text = await shown(ui, "2")
        assert "The printed cells pass with" in text and "NaN" not in text


async def test_ratio_flags_infinity_and_drops_empty_lines(saved):
    async with exploring(*saved(np.float32([0, 1]), np.float32([1e-9, 1]))) as ui:
        await ui.press("3")
        line = next(line for line in ui.app.detail.pane.lines if "inf" in line.plain)
        assert "▶" in line.plain and all(span.style != "green" for span in line.spans)
    async with exploring(*saved(np.array(["a"]), np.array(["b"]))) as ui:
        text = await shown(ui, "3")
        assert "no statistics" in text and "mean" not in text


async def test_a_reshaped_tensor_is_shown_in_goldens_shape(saved):
    values = np.arange(30.0)
    async with exploring(*saved(values.reshape(6, 5), values)) as driver:
        pane = driver.text(driver.app.detail.pane)
    assert "of 6×5" in pane and "?" not in pane


async def test_call_names_where_each_input_came_from_and_its_rank_if_another(tmp_path):
    data, sent, local, total = (tensor([0.5 + n, -1.25, 3.5 * n]) for n in range(4))
    write_msprobe(tmp_path, {"Torch.exp.0.forward": forward(data, output=sent)}, "step0/rank1")
    calls = {
        "Torch.sin.0.forward": forward(data, output=local),
        "Torch.add.0.forward": forward(sent, local, data, output=total),
    }
    write_msprobe(tmp_path, calls)
    async with exploring(tmp_path) as ui:
        text = await shown(ui, "/", *"add", "enter", "5")
    assert dict(re.findall(r"(input\.\d) .*?(←.*?)? *$", text, re.MULTILINE)) == {
        "input.0": "← Torch.exp.0.forward, rank 1",
        "input.1": "← Torch.sin.0.forward",
        "input.2": "",
    }


async def test_diff_shows_a_port_in_goldens_layout(tmp_path):
    np.savez(tmp_path / "a.npz", **reference())
    np.savez(tmp_path / "b.npz", **port(b={(2,): lambda x: x * (1 + (np.arange(80) >= 40))}))
    async with exploring(tmp_path / "a.npz", tmp_path / "b.npz") as ui:
        text = await shown(ui, "s", "1")
        assert "test[:, 40:80], [12,40] → [2,6,40]  with block_2/b" in text and "of 2×6×40" in text
