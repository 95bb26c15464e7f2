"""Lending the terminal to a Python prompt, or to an editor."""

import asyncio
import code
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from textual.app import SuspendNotSupported

from probe_tui.core.printable import printable
from probe_tui.core.report.snippet import widening
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.lazy import MemoryArray
from probe_tui.tui.commands.by_hand import show_hand_pair
from probe_tui.tui.commands.host import Host
from probe_tui.tui.styles import WARNING

_ALSO = (
    "Also np and comparison. show(a, b) sends two arrays to Diff.",
    "Ctrl+D goes back, and keeps your variables.",
)
_SENT = ("show(a, b)",) * 2
# Those that do not take `+LINE FILE`.
_EDITORS = {
    **dict.fromkeys(("code", "codium", "cursor"), "--goto {path}:{line}"),
    **dict.fromkeys(("hx", "subl", "zed"), "{path}:{line}"),
}


def open_prompt(app: Host) -> None:
    # From a bare callback: since Python 3.14, IPython's tasks cannot run inside one of the app's.
    asyncio.get_running_loop().call_soon(_suspend_to_prompt, app)


def _suspend_to_prompt(app: Host) -> None:
    from probe_tui.core.api import Outcome, Row
    from probe_tui.core.engine.by_hand import HandPair

    sent: list[HandPair] = []
    rows = () if app.table.row is None else (app.table.row,)

    def show(golden: Any, test: Any) -> None:
        """Compare two arrays in the explorer's Diff pane."""
        sent.append(
            HandPair(
                _in_memory("golden", golden), _in_memory("test", test), _SENT, rows=rows, is_foreign=True
            )
        )
        print("Ctrl+D shows them in Diff.")

    subject, names = app.detail.subject, app.variables
    row = subject and Row(subject.table, subject.row)
    names.update(np=np, comparison=Outcome(app.scan), row=row, golden=None, test=None, show=show)
    dtype, narrow = (None, "") if subject is None else widening(subject.table, subject.row)
    try:
        # Textual resumes only if nothing is raised inside.
        with app.suspend(), contextlib.suppress(SystemExit, KeyboardInterrupt), _outside_the_event_loop():
            _interact(names, dtype, narrow)
    except SuspendNotSupported:
        app.bottom.say("This terminal cannot be suspended; y gives a snippet instead", WARNING)
    if sent:
        app.detail.switch(app.detail.diff)
        show_hand_pair(app, sent[-1], sent[-1])


def _in_memory(side: str, value: Any) -> MemoryArray:
    from probe_tui.recording.leaves import as_leaf

    leaf = as_leaf(side, value)
    array = np.array(
        leaf if isinstance(leaf, np.ndarray) else value
    )  # a copy, which later code cannot change
    if array.dtype.kind in "OUST":
        raise TypeError(f"show takes two arrays of numbers, but {side} is a {type(value).__name__}")
    return MemoryArray(array)


def open_editor(app: Host) -> None:
    site = app.results.table.call_site[app.require_row()]
    name, _, line = site.rpartition(":")
    if not (name and line.isascii() and line.isdigit()):
        raise ProbeError("The dump does not say where this tensor was made")
    # A recording gives the path from the folder that the file was imported from.
    roots = (Path.cwd(), *(run.path.parent for run in app.results.runs), *map(Path, sys.path))
    if (path := next((root / name for root in roots if os.path.isfile(root / name)), None)) is None:  # noqa: PTH113
        raise ProbeError(f"{name} is not on this machine, or not under the current folder")
    try:
        editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "") or ["vi"]
        place = _EDITORS.get(Path(editor[0]).name, "+{line} {path}").split()
        command = [*editor, *(word.format(line=line, path=path.absolute()) for word in place)]
        if shutil.which(editor[0]) is None:
            raise ProbeError(f"There is no program {editor[0]}; set EDITOR to your editor")
        with app.suspend(), contextlib.suppress(OSError):
            subprocess.run(command, check=False)
    except ValueError as error:
        raise ProbeError(f"EDITOR cannot be read: {error}") from None
    except SuspendNotSupported:
        raise ProbeError(f"This terminal cannot be suspended. The call is at {path}:{line}") from None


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
    print("\n".join(map(printable, [*lines, *_ALSO])))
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
