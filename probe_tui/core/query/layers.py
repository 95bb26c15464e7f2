"""The layers of a model: the same tensor in each of them, and their errors by submodule."""

import re
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from probe_tui.core.match.names import LAYER_MARK, find_layers, names_weight
from probe_tui.core.query.overview import bins
from probe_tui.core.query.sizes import sizes_of
from probe_tui.core.table.columns import Cause, Evidence
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.calls import PARAMETER_GRADIENTS, SAVED, TRAINS
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

# The 1 of `ln1` or `fc1` numbers no layer. Looking back only after a digit is several times faster.
_NUMBER = re.compile(r"[0-9](?i:(?<![a-z0-9].)|(?<=layer.)|(?<=block.))[0-9]{0,8}(?![a-zA-Z0-9])")
_SEPARATOR = re.compile(r"[./]")
WHOLE_LAYER = ""


@dataclass(frozen=True)
class Layers:
    """The rows of one block that lie in a numbered layer, with an entry for each in the other columns."""

    rows: Array
    number: Array
    stack: Coded[str]  # what stands before the number, such as `model.layers.`
    part: Coded[str]  # what follows it, such as `self_attn.q_proj`

    def index_of(self, row: int) -> int | None:
        at = int(np.searchsorted(self.rows, row))
        return at if at < len(self.rows) and self.rows[at] == row else None


_LAST_BLOCK: WeakKeyDictionary[Table, tuple[int, Layers]] = WeakKeyDictionary()


def _layers(table: Table, start: int, stop: int) -> Layers:
    if (known := _LAST_BLOCK.get(table)) is None or known[0] != start:
        known = _LAST_BLOCK[table] = start, _find(table, np.arange(start, stop))
    return known[1]


def _find(table: Table, rows: Array) -> Layers:
    # The number in an op's name counts its calls. Only a name that a person chose can tell a layer.
    is_named = (table.call[rows] < 0) | (table.traits[rows] & SAVED > 0) & ~table.module.is_set[rows]
    paths = table.name.take(np.where(is_named, rows, -1)).compacted()
    paths = paths.where(is_named, table.module.take(rows).compacted())
    found = find_layers(paths.values, _NUMBER)
    numbers = np.array([-1 if layer.number is None else layer.number for layer in found])[paths.codes]
    inside = np.flatnonzero(numbers >= 0)
    pieces = [layer.template.partition(LAYER_MARK) for layer in found]
    stack = Coded.of((piece[0] for piece in pieces), "").take(paths.codes[inside])
    part = Coded.of((piece[2].lstrip("./_") for piece in pieces), "").take(paths.codes[inside])
    return Layers(rows[inside], numbers[inside], stack, part)


def across_layers(table: Table, row: int) -> tuple[Array, Array]:
    """The layers that hold the same tensor, in rising order, and its row in each."""
    layers = _layers(table, *table.block_span(row))
    if (at := layers.index_of(row)) is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    alike = np.logical_and.reduce(
        [column.codes == column.codes[at] for column in (layers.stack, layers.part)]
    )
    for column in (table.category.codes, table.role, table.gradient):
        alike &= column[layers.rows] == column[row]
    if table.call[row] >= 0 and not table.traits[row] & SAVED:
        alike &= table.op.codes[layers.rows] == table.op.codes[row]
        alike[alike] = [_slot(table, other) == _slot(table, row) for other in layers.rows[alike].tolist()]
    # A layer may make the same call several times. The first then goes with the first, and so on.
    order = np.argsort(layers.number[alike], kind="stable")
    numbers, rows = layers.number[alike][order], layers.rows[alike][order]
    turn = np.arange(len(rows)) - np.searchsorted(numbers, numbers)
    same_turn = turn == turn[rows == row][0]
    return numbers[same_turn], rows[same_turn]


def _slot(table: Table, row: int) -> str:
    return table.name[row].removeprefix(table.call_name[row])


def neighbouring_layer(table: Table, row: int, direction: int) -> int | None:
    rows = across_layers(table, row)[1].tolist()
    at = rows.index(row) + direction if rows else -1
    return rows[at] if 0 <= at < len(rows) else None


@dataclass(frozen=True)
class LayerResults:
    """The results of the calls in one stack of layers, and in one direction. An entry for each."""

    rows: Array
    number: Array
    part: list[str]
    sizes: Array


def layer_results(table: Table, near: int) -> LayerResults | None:
    """Of the stack that holds this row, or else of the largest in its block."""
    if table.traits[near] & TRAINS:  # an update has no tokens, so the pass before it is shown
        is_pass = (table.step == table.step[near]) & (table.rank == table.rank[near]) & (table.part == 0)
        near = int(is_pass.argmax()) if is_pass.any() else near
    layers = _layers(table, *table.block_span(near))
    rows = layers.rows
    chosen = np.isin(table.role[rows], (Role.NONE, Role.OUTPUT)) & ~table.scalar[rows]
    chosen &= ~(table.excused[rows] & ~table.failing[rows])
    is_weight_gradient = table.traits[rows] & PARAMETER_GRADIENTS > 0
    for alike in (
        table.gradient[rows] == table.gradient[near],
        is_weight_gradient == bool(table.traits[near] & PARAMETER_GRADIENTS),
    ):
        chosen &= alike if (chosen & alike).any() else True
    if not chosen.any():
        return None
    at = layers.index_of(near)
    counts = np.bincount(layers.stack.codes[chosen], minlength=len(layers.stack.values))
    stack = layers.stack.codes[at] if at is not None and counts[layers.stack.codes[at]] else counts.argmax()
    chosen &= layers.stack.codes == stack
    if np.ptp(layers.number[chosen]) == 0:
        return None
    rows, parts = rows[chosen], layers.part.take(np.flatnonzero(chosen)).tolist()
    if not any(parts):  # a log that names the layer, and no module within it
        parts = table.op.take(rows).tolist()
    return LayerResults(rows, layers.number[chosen], parts, sizes_of(table, rows))


@dataclass(frozen=True)
class LayerMap:
    """Arrays by submodule, then by span of layers. A cell stands for its worst row; -1 if it has none."""

    parts: list[str]
    spans: list[tuple[int, int]]
    rows: Array
    sizes: Array


def layer_map(table: Table, results: LayerResults, most_parts: int, most_spans: int) -> LayerMap:
    """Submodules are shown down to the depth that fits."""
    paths = {part: _SEPARATOR.split(part) for part in dict.fromkeys(results.part)}
    for depth in range(max(map(len, paths.values())), 0, -1):
        shown = {part: ".".join(path[:depth]) for part, path in paths.items()}
        if len(set(shown.values())) <= most_parts:
            break
    names = list(dict.fromkeys(shown.values()))
    lines = {name: line for line, name in enumerate(names)}
    y = np.array([lines[shown[part]] for part in results.part])
    x, spans = bins(results.number, most_spans)
    rows, sizes = np.full((len(names), len(spans)), -1), np.full((len(names), len(spans)), np.nan)
    # The worst is written last.
    is_source = table.cause[results.rows] == Cause.SOURCE
    ranked = np.lexsort((np.nan_to_num(results.sizes, nan=-1), table.failing[results.rows], is_source))
    rows[y[ranked], x[ranked]], sizes[y[ranked], x[ranked]] = results.rows[ranked], results.sizes[ranked]
    return LayerMap(names, spans, rows, sizes)


def layer_outputs(table: Table, results: LayerResults) -> dict[int, int]:
    """By layer, the row that it hands on: the first result of its last call that has values."""
    outputs: dict[int, int] = {}
    usable = table.evidence[results.rows] == Evidence.VALUES
    usable &= ~table.name.take(results.rows).compacted().map(names_weight)
    usable &= table.golden.shape.take(results.rows).compacted().map(lambda shape: "," in shape)
    is_whole = np.array([part == WHOLE_LAYER for part in results.part]) & usable
    chosen = is_whole if is_whole.any() else usable
    for number, row in zip(results.number[chosen].tolist(), results.rows[chosen].tolist(), strict=True):
        if number not in outputs or table.call[row] < 0 or table.call[row] != table.call[outputs[number]]:
            outputs[number] = row
    return dict(sorted(outputs.items()))
