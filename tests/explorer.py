"""Drives the explorer, and reads what is on its screen."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import patch

from textual.geometry import Region

from probe_tui import open_run
from probe_tui.core.engine.scan import Scan
from probe_tui.core.options import make_options
from probe_tui.tui.app import Explorer

SAMPLES = Path(__file__).parents[1] / "sample_dumps"
SAMPLE_PAIR = (SAMPLES / "run_a", SAMPLES / "run_b")


def sample(name):
    return SAMPLES / name / "golden", SAMPLES / name / "test"


def _has_callbacks_due():
    return bool(asyncio.get_running_loop()._ready)


async def _run_what_is_due(*_):
    """Stands in for Textual's guess that the app is idle, which sleeps until the process uses no CPU."""
    await asyncio.sleep(0)
    while _has_callbacks_due():
        await asyncio.sleep(0)


class Driver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    async def settle(self):
        """Until every read has ended, every message is handled, and the screen is drawn."""

        async def until_idle():
            while True:
                await _run_what_is_due()
                if self.app.busy:
                    await asyncio.sleep(0.002)
                    continue
                self.app.screen._on_timer_update()  # the next frame, without the wait for it
                if not _has_callbacks_due():
                    return

        await asyncio.wait_for(until_idle(), 60)

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()
        return self.text()

    async def answer(self, key, text):
        """Open a prompt, replace its text, and submit it."""
        await self.press(key)
        self.app.focused.value = text
        return await self.press("enter")

    async def click(self, text, offset=0, times=1):
        """On the first place where the screen shows this text."""
        lines = [strip.text for strip in self.app.screen._compositor.render_strips()]
        y = next(y for y, line in enumerate(lines) if text in line)
        await self.pilot.click(offset=(lines[y].index(text) + offset, y), times=times)
        await self.settle()
        return self.text()

    def text(self, widget=None):
        """What the visible widgets, or one of them, draw."""
        widgets = [widget] if widget else [w for w in self.app.screen.query("*") if w.region.area]
        areas = ((w, Region(0, 0, w.region.width, w.region.height)) for w in widgets)
        return "\n".join(strip.text for w, area in areas for strip in w.render_lines(area))

    @property
    def name(self):
        """Of the row under the cursor."""
        return self.app.results.table.name[self.app.table.row]

    @property
    def place(self):
        table, row = self.app.results.table, self.app.table.row
        return int(table.step[row]), int(table.rank[row])


@asynccontextmanager
async def exploring(golden, test=None, size=(160, 50), start=True, at=None, **options):
    # The tests of one sample share its reading through the result cache.
    options = {"jobs": 0, "cache": SAMPLES in Path(golden).parents} | options
    scan = Scan(open_run(golden), test and open_run(test), make_options(**options), live=True)
    app = Explorer(scan.start() if start else scan, at=at)
    try:
        with (
            patch("textual.app.wait_for_idle", _run_what_is_due),
            patch("textual.pilot.wait_for_idle", _run_what_is_due),
            patch("textual.screen.UPDATE_PERIOD", 1),  # `settle` and `pause` draw the frames that are read
        ):
            async with app.run_test(size=size) as pilot:
                driver = Driver(app, pilot)
                await (driver.settle() if start else pilot.pause())
                yield driver
    finally:
        app.scan.close()
