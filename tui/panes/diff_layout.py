"""Shares the Diff pane's room between the values, the heat map and the bits."""

from dataclasses import dataclass

from probe_tui.core.detail.overlay import OpenPair
from probe_tui.core.detail.plane import Plane
from probe_tui.tui.panes.bit_view import BIT_LINES
from probe_tui.tui.panes.value_grid import CELL, label_width

MODES = ("all", "diff", "rel", "golden", "test", "map", "bits")
GAP = 2
_MAP_WIDTH = 38  # holds the legend in one line
_LOWEST_MAP = 6  # four rows, the ruler and the legend
_BITS_FROM_HEIGHT = 12


@dataclass(frozen=True)
class Layout:
    layers: tuple[str, ...]  # none while the map or the bits have the pane to themselves
    stacked: bool
    rows: int
    columns: int
    map_width: int
    height: int  # of the values and the map
    bits: bool
    map_below: bool = False


def modes_of(pair: OpenPair) -> list[str]:
    """Those that have something to show."""
    useless = {"diff", "rel", "golden", "test"} if pair.is_lone else set()
    if not pair.has_numbers:
        useless |= {"rel", "bits"}
    if pair.is_printed:
        useless.add("bits")
    return [mode for mode in MODES if mode not in useless]


def lay_out(pair: OpenPair, plane: Plane, mode: str, titles: list[str], width: int, height: int) -> Layout:
    modes = modes_of(pair)
    mode = mode if mode in modes else "all"
    if mode == "bits":
        return Layout((), False, 1, 1, 0, 0, True)
    bits = "bits" in modes and height >= _BITS_FROM_HEIGHT
    height = max(2, height - BIT_LINES * bits)
    if mode == "map":
        return Layout((), False, max(1, height - 2), 1, width, height, bits, map_below=True)
    layers = _layers(pair, mode, titles)
    margin = label_width(pair, plane)
    stacked = len(layers) * (plane.height + 1) <= height and (
        margin + len(layers) * (plane.width * CELL + 1) > width - _MAP_WIDTH - GAP
    )
    abreast = 1 if stacked else len(layers)

    def columns_within(room: int) -> int:
        return min(plane.width, ((room - margin) // abreast - 1) // CELL)

    # The map takes spare lines first, and width only where that leaves two columns of values.
    beside = columns_within(width - max(_MAP_WIDTH, width // 4) - GAP)
    spare = height - (plane.height + 1) * (len(layers) if stacked else 1)
    if beside < plane.width and spare >= _LOWEST_MAP:
        columns = max(1, columns_within(width))
        return Layout(layers, stacked, height - 1, columns, width, height, bits, map_below=True)
    mapped = beside >= min(2, plane.width) and plane.height * plane.width > 1
    columns = max(1, beside if mapped else columns_within(width))
    map_width = width - margin - abreast * (columns * CELL + 1) - GAP if mapped else 0
    return Layout(layers, stacked, height - 1, columns, map_width, height, bits)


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
