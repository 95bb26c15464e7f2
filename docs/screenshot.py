"""Regenerates explorer.svg, the README's picture: `python docs/screenshot.py`."""

import asyncio
import re
from pathlib import Path

from probe_tui import open_run
from probe_tui.core.engine.scan import Scan
from probe_tui.core.options import Options
from probe_tui.tui.app import Explorer

DOCS = Path(__file__).parent


async def picture() -> str:
    golden, test = (open_run(DOCS.parent / "sample_dumps/llama" / name) for name in ("golden", "test"))
    app = Explorer(Scan(golden, test, Options(), live=True).start())
    async with app.run_test(size=(132, 36)) as pilot:
        await pilot.pause()
        while app.busy:
            await pilot.pause()
        await pilot.pause()
        return app.export_screenshot(title="probe-tui golden test", simplify=True)


if __name__ == "__main__":
    # Without the web font, the picture loads nothing from elsewhere.
    svg = re.sub(r"@font-face \{.*?\}", "", asyncio.run(picture()), flags=re.DOTALL)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)  # or some viewers drop leading blanks
    (DOCS / "explorer.svg").write_text(svg, encoding="utf-8")
