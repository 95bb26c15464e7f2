import pytest
from curve_files import scaled, training, write
from explorer import exploring, sample


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
async def test_it_opens_on_the_plot_of_what_moved_first(size):
    async with exploring(*sample("curves"), size=size) as ui:
        assert (ui.name, ui.place[0]) == ("learning_rate", 21)
        plot = ui.text(ui.app.detail.pane)
        assert "learning_rate  o golden  x test" in plot
        assert ("gap (log)" in plot) == (size[1] > 24)
        assert "0.003125" in ui.text(ui.app.table)
        await ui.press("s", "s")
        assert (ui.name, ui.place[0]) == ("loss", 22)
        assert "loss  o golden" in ui.text(ui.app.detail.pane)


async def test_the_tree_lists_curves_and_a_spike_shows_in_a_long_run(tmp_path):
    run = training(3000)
    runs = (
        write(tmp_path / side / "metrics.csv", it)
        for side, it in (("a", run), ("b", scaled(run, "loss", 3, 1777, 1777)))
    )
    async with exploring(*runs, size=(80, 24)) as ui:
        assert ui.app.scopes.count == 4
        assert ui.text(ui.app.detail.pane).splitlines()[1].count("x") == 1
        await ui.click("│ grad_norm", offset=3)
        assert ui.app.table.listing.size == 3000


async def test_one_run_marks_its_nan(tmp_path):
    async with exploring(write(tmp_path / "metrics.csv", scaled(training(), "loss", float("nan"), 40))) as ui:
        assert ui.place[0] == 40
        assert "! NaN or Inf" in ui.text(ui.app.detail.pane)
        assert "NaN" in ui.text(ui.app.table)
