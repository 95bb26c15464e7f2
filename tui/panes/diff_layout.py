"""Shares the Diff pane's room between the bars, the values and the map."""

from dataclasses import dataclass

from probe_tui.core.detail.overlay import OpenPair
from probe_tui.core.detail.plane import Plane
from probe_tui.core.table.columns import Verdict
from probe_tui.tui.panes.base import Subject
from probe_tui.tui.panes.value_grid import CELL, LAYER_WIDTH, label_width

MODES = ("all", "diff", "rel", "golden", "test", "map", "bits")
GAP = 2
LEAST_VALUES = 4  # lines: the column numbers, and one row of golden, test and their difference
_MAP_WIDTH = 36
_LOWEST_MAP = 6  # four rows, the ruler and the legend
_ENOUGH_COLUMNS = 7


@dataclass(frozen=True)
class Layout:
    bars: int  # lines
    layers: tuple[str, ...] = ()  # none while the map or the bits have the pane to themselves
    interleaved: bool = False  # a line for each layer of a row, in place of the layers side by side
    rows: int = 1
    columns: int = 1
    map_width: int = 0
    height: int = 0  # of the values and the map
    bits: bool = False
    map_below: bool = False


def modes_of(pair: OpenPair) -> list[str]:
    """Those that have something to show."""
    useless = {"diff", "rel", "golden", "test"} if pair.is_lone else set()
    if not pair.has_numbers:
        useless |= {"rel", "bits"}
    if pair.is_printed:
        useless.add("bits")
    return [mode for mode in MODES if mode not in useless]


def lay_out(
    pair: OpenPair, plane: Plane, mode: str, subject: Subject, bars: int, width: int, height: int
) -> Layout:
    mode = mode if mode in modes_of(pair) else "all"
    bars = max(0, min(bars, height - LEAST_VALUES))
    height = max(2, height - bars)
    if mode == "bits":
        return Layout(bars, bits=True)
    if mode == "map":
        return Layout(bars, rows=max(1, height - 2), map_width=width, height=height, map_below=True)
    layers, margin = _layers(pair, mode, subject.titles), label_width(pair, plane)
    interleaved = len(layers) > 1 and margin + len(layers) * (plane.width * CELL + 1) > width
    margin += LAYER_WIDTH * interleaved
    abreast, lines_a_row = (1, len(layers)) if interleaved else (len(layers), 1)
    rows = max(1, (height - 1) // lines_a_row)

    def columns_within(room: int) -> int:
        return min(plane.width, ((room - margin) // abreast - 1) // CELL)

    # The map takes spare lines first, and width only where the values keep enough.
    columns = max(1, columns_within(width))
    if subject.verdict == Verdict.IDENTICAL or plane.height * plane.width == 1:
        return Layout(bars, layers, interleaved, rows, columns, 0, height)
    beside = columns_within(width - max(_MAP_WIDTH, width // 4) - GAP)
    if beside < plane.width and height - 1 - plane.height * lines_a_row >= min(_LOWEST_MAP, plane.height + 2):
        return Layout(bars, layers, interleaved, rows, columns, width, height, map_below=True)
    if beside < min(_ENOUGH_COLUMNS, plane.width) or height < LEAST_VALUES:
        return Layout(bars, layers, interleaved, rows, columns, 0, height)
    map_width = width - margin - abreast * (beside * CELL + 1) - GAP
    return Layout(bars, layers, interleaved, rows, beside, map_width, height)


def _layers(pair: OpenPair, mode: str, titles: list[str]) -> tuple[str, ...]:
    if pair.is_lone:
        return (titles[-1 if pair.golden is None else 0],)
    return ("golden", "test", "diff") if mode == "all" else (mode,)


def scroll(shown: range | None, cursor: int, room: int, length: int) -> range:
    """Move as little as possible for a step, and centre after a jump."""
    near = shown is not None and shown.start - 1 <= cursor <= shown.stop
    start = min(cursor, max(shown.start, cursor - room + 1)) if shown and near else cursor - room // 2
    start = max(0, min(start, length - room))
    return range(start, min(start + room, length))
