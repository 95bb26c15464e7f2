"""Taking the selected pair to Python."""

import asyncio
import code
import contextlib
import signal
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from textual.app import SuspendNotSupported

from probe_tui.core.printable import printable
from probe_tui.core.report.snippet import loading_snippet, widening
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.memory import HeldRun
from probe_tui.tui.commands.host import Host
from probe_tui.tui.styles import WARNING, plain
from probe_tui.tui.widgets.popups import Reader


def copy_snippet(app: Host) -> None:
    if any(isinstance(run, HeldRun) for run in app.results.runs):
        raise ProbeError("these runs exist only in this process; p opens a prompt with the arrays")
    snippet = loading_snippet(app.results, app.require_row())
    app.copy_to_clipboard(snippet)
    title = "Copied. If the clipboard stays empty, select it with Shift and the mouse"
    app.push_screen(Reader(title, lambda _: list(map(plain, snippet.split("\n"))), bare=True))


def open_prompt(app: Host) -> None:
    # From a bare callback: since Python 3.14, IPython's tasks cannot run inside one of the app's.
    asyncio.get_running_loop().call_soon(_suspend_to_prompt, app)


def _suspend_to_prompt(app: Host) -> None:
    from probe_tui.core.api import Outcome, Row

    row = None if app.table.row is None else Row(app.results.table, app.table.row)
    names = {"np": np, "comparison": Outcome(app.scan), "row": row, "golden": None, "test": None}
    dtype, narrow = (None, "") if app.table.row is None else widening(app.results.table, app.table.row)
    try:
        # Textual resumes only if nothing is raised inside.
        with app.suspend(), contextlib.suppress(SystemExit, KeyboardInterrupt), _outside_the_event_loop():
            _interact(names, dtype, narrow)
    except SuspendNotSupported:
        app.bottom.say("This terminal cannot be suspended; y gives a snippet instead", WARNING)


@contextlib.contextmanager
def _outside_the_event_loop() -> Iterator[None]:
    """IPython starts a loop of its own, and Ctrl+C must interrupt the user's code, not the app."""
    loop = asyncio.get_running_loop()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        asyncio.set_event_loop(loop)
        signal.signal(signal.SIGINT, handler)


def _interact(names: dict[str, Any], dtype: str | None, narrow: str) -> None:
    lines = ["", f"row = {names['row']!r}"]
    try:
        if names["row"] is not None:
            names["golden"], names["test"] = names["row"].load(dtype)
    except (ProbeError, MemoryError) as error:
        lines.append(f"The arrays cannot be loaded: {error}")
    for side in ("golden", "test"):
        array = names[side]
        lines.append(f"{side} = {None if array is None else f'{array.dtype} array of shape {array.shape}'}")
    if dtype:
        lines.append(f"Widened from {narrow}, which NumPy sums badly. row.load() gives them as stored.")
    print("\n".join(map(printable, [*lines, "Also np and comparison. Ctrl+D goes back."])))
    if find_spec("IPython") is not None:
        ipython = import_module("IPython")
        config = import_module("traitlets.config").Config()
        config.TerminalInteractiveShell.confirm_exit = False
        ipython.embed(user_ns=names, config=config, display_banner=False, using=False)
        return
    with contextlib.suppress(ImportError):
        import readline
        import rlcompleter

        readline.set_completer(rlcompleter.Completer(names).complete)
        readline.parse_and_bind("tab: complete")
    # The built-in exit() would close stdin, which the explorer still needs.
    names.update(exit=sys.exit, quit=sys.exit)
    code.interact("", local=names, exitmsg="")
