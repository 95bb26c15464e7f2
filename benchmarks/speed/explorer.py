"""Measures the explorer as a user meets it: the real command, in a terminal."""

import random
import re
import sys
import time

from datasets import Dataset
from processes import MemoryWatch, require
from programs import PROBE_TUI
from terminal import Terminal, unstyled

_EMPTY_APP = """
from textual.app import App
from textual.widgets import Static

class Empty(App):
    def compose(self):
        yield Static("step 0")

Empty().run()
"""
IDLE_SECONDS = 5
_STARTS = 5
_DOWN = "\x1b[B"
_KEY_SECONDS = 0.1
_LEAST_KEYS = 20  # for a 95th percentile

_FIRST_STEP = re.compile(r"step 0\b")
_FINISHED = re.compile("The runs agree")
_TABLE_SIZE = re.compile(r"/([\d,]+) ━┛")
# Reverse video across the table. The tabs use it too, but are short.
_CURSOR_LINE = re.compile(r"\x1b\[(?:\d+;)*7(?:;\d+)*m([^\x1b]{60,})\x1b")
_VALUE = re.compile(r"\d\.\d{3}")


def _open(dataset: Dataset, *options: str) -> Terminal:
    return Terminal([PROBE_TUI, *dataset.sides, "--no-cache", *options])


def first_screens(dataset: Dataset) -> tuple[float, float]:
    """The seconds until our tree's text arrives, and until an empty app's one word does."""
    ours, empty = [], []
    for _ in range(_STARTS):
        with _open(dataset) as terminal:
            ours.append(terminal.wait_for(_FIRST_STEP.search))
        with Terminal([sys.executable, "-c", _EMPTY_APP]) as terminal:
            empty.append(terminal.wait_for(_FIRST_STEP.search))
    return min(ours), min(empty)


def first_finding(dataset: Dataset, module: str) -> float:
    """The seconds until the first line names the faulty module."""
    times, finding = [], re.compile(f"[Ss]tarts at {re.escape(module)}:")
    for _ in range(_STARTS):
        with _open(dataset) as terminal:
            times.append(terminal.wait_for(finding.search))
    return min(times)


def memory_of_scan(dataset: Dataset, *options: str) -> tuple[MemoryWatch, list[str]]:
    """The peak from the start until the panes have nothing left to do, and the screen by then."""
    with _open(dataset, *options) as terminal, MemoryWatch(terminal.process.pid) as memory:
        terminal.wait_for(_FINISHED.search)
        terminal.wait_until_idle()
        return memory, terminal.screen()


def idle_characters(dataset: Dataset, *options: str) -> int:
    """What the finished explorer sends while nobody touches it."""
    with _open(dataset, *options) as terminal:
        terminal.wait_for(_FINISHED.search)
        terminal.wait_until_idle()
        return len(terminal.read(IDLE_SECONDS))


def memory_in_diff(dataset: Dataset) -> int:
    memory, screen = memory_of_scan(dataset)
    pane = "\n".join(screen).partition("1 Diff")[2]
    require(len(_VALUE.findall(pane)) >= 20, f"Diff shows no values:\n{pane}")
    return memory.largest_bytes


def table_size(text: str) -> int:
    sizes = _TABLE_SIZE.findall(text)
    return int(sizes[-1].replace(",", "")) if sizes else 0


def key_delays(dataset: Dataset, from_rows: int) -> list[float]:
    """From a key to the cursor painted on another row, between that table size and the end of the scan."""
    delays: list[float] = []
    with _open(dataset) as terminal:
        view, chance = _View(terminal), random.Random(7)
        while not view.is_finished and (view.rows < from_rows or not view.cursor_row):
            view.update(1)
        while not view.is_finished:
            before, pressed = view.cursor_row, time.perf_counter()
            terminal.press(_DOWN)
            while view.cursor_row == before:
                view.update(1)
            delay = time.perf_counter() - pressed
            # A user types on during a stall. Counting it as one slow key would hide it.
            delays += [delay - missed * _KEY_SECONDS for missed in range(1 + int(delay / _KEY_SECONDS))]
            # Uneven, so as not to fall in step with the app's timers.
            next_key = pressed + _KEY_SECONDS * chance.uniform(0.7, 1.3)
            while (left := next_key - time.perf_counter()) > 0:
                view.update(left)
    require(len(delays) >= _LEAST_KEYS, f"the scan ended after only {len(delays)} keys")
    return delays


class _View:
    """The little of the screen that timing the keys needs."""

    def __init__(self, terminal: Terminal) -> None:
        self.rows, self.is_finished = 0, False
        self.cursor_row: list[str] = []  # its words, which stay the same when columns widen
        self._terminal, self._recent = terminal, ""

    def update(self, timeout: float) -> None:
        self._recent = self._recent[-1000:] + self._terminal.read(timeout)
        if lines := _CURSOR_LINE.findall(self._recent):
            self.cursor_row = lines[-1].split()
        text = unstyled(self._recent)
        self.rows = table_size(text) or self.rows
        self.is_finished |= bool(_FINISHED.search(text))
