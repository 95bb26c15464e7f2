"""The maps of the layers: their error by submodule, and by token."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from rich.text import Text

from probe_tui.core.detail.by_token import token_axis, token_errors
from probe_tui.core.phrases import short_number
from probe_tui.core.query.layers import LayerMap, LayerResults, layer_map, layer_outputs
from probe_tui.core.query.overview import bins
from probe_tui.core.query.sizes import shade_bounds
from probe_tui.core.report.results import Results
from probe_tui.core.report.wording import place
from probe_tui.core.table.columns import Cause
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.lazy import Array
from probe_tui.tui.background import Cancelled, Latest
from probe_tui.tui.charts import SHADES, spaced_labels
from probe_tui.tui.names import Shortener
from probe_tui.tui.overview.base import Part, within
from probe_tui.tui.panes.figures import flow
from probe_tui.tui.styles import ALARM, BAD, CURSOR, GOOD, QUIET, clickable, fit, plain

if TYPE_CHECKING:
    from probe_tui.core.detail.axis_errors import AxisErrors

_WIDEST_CELL = 6
_FRAME_LINES = 3  # the labels above, the legend and the status


class _Map(Part):
    _layers: LayerResults | None = None

    def _draw(
        self, names: list[str], labels: list[str], sizes: Array, failing: Array, width: int
    ) -> list[Text]:
        """The labels, a line for each name, and the legend. `failing` is 2 where a fault starts."""
        margin = max(map(len, names)) + 1
        cell, bounds = max(1, min(_WIDEST_CELL, (width - margin) // len(labels))), shade_bounds(sizes)
        lines = [
            plain(
                " " * margin + spaced_labels({x * cell: it for x, it in enumerate(labels)}, width - margin),
                QUIET,
            )
        ]
        is_lone = len(self.results.table.sides) == 1
        for y, name in enumerate(names):
            cells = Text()
            for x, (size, fails) in enumerate(zip(sizes[y].tolist(), failing[y].tolist(), strict=True)):
                glyph, style = (
                    SHADES[min(int(np.searchsorted(bounds, size)), 3)],
                    BAD if fails else GOOD * (not is_lone),
                )
                if not 0 < size < np.inf:
                    glyph, style = ("·", QUIET) if size == 0 else ("!", ALARM) if fails else (" ", "")
                text = glyph * (cell - (cell > 2))
                if fails > 1:
                    text, style = text[:-1] + "◀", f"bold {style}"
                if self.has_focus and (x, y) == (self.x, self.y):
                    text, style = "●".center(len(text)), f"{style} {CURSOR}"
                cells += fit(plain(text, style), cell)
            edge = plain(name, "bold" if self.has_focus and y == self.y else QUIET)
            lines.append(fit(edge, margin - 1, right=True) + " " + clickable(cells, y, cell))
        legend = [
            Text(f"{glyph}≤{short_number(bound)}") for glyph, bound in zip(SHADES, bounds, strict=False)
        ]
        return [*lines, *flow(legend, width, " ")[:1]]


class SubmoduleMap(_Map):
    _map: LayerMap | None = None
    _near: int | None = None  # the cursor starts at this row's cell

    @property
    def row(self) -> int | None:
        if not self.lines or self._map is None:
            return None
        return row if (row := int(self._map.rows[self.y, self.x])) >= 0 else None

    def show_layers(self, results: Results, layers: LayerResults | None, near: int | None) -> None:
        self._layers, self._near = layers, None if self.has_focus else near
        if layers is not None and near is not None:
            direction = ", backward" * bool(results.table.gradient[layers.rows[0]])
            where = place(results.table, near) * bool(results.table.block[-1])
            self.border_title = plain(f"Layer × submodule{direction}")
            self.border_subtitle = plain(where)

    def compose_lines(self, width: int, height: int) -> list[Text]:
        table, layers = self.results.table, self._layers
        if layers is None:
            return []
        room = max(
            8, min(width // 2, max(map(len, layers.part)), width - len(set(layers.number.tolist())) - 1)
        )
        self._map = pooled = layer_map(table, layers, max(1, height - _FRAME_LINES), width - room - 1)
        is_source = (pooled.rows >= 0) & (table.cause[pooled.rows] == Cause.SOURCE)
        if self._near is not None:
            found = np.argwhere(is_source if is_source.any() else pooled.rows == self._near)
            (self.y, self.x), self._near = found[0].tolist() if len(found) else (0, 0), None
        self.x, self.y = within(self.x, len(pooled.spans)), within(self.y, len(pooled.parts))
        shorten = Shortener(pooled.parts)
        names = [_cut(shorten(part, room + 8) or "the layer", room) for part in pooled.parts]
        failing = ((pooled.rows >= 0) & table.failing[pooled.rows]).astype(int) + is_source
        lines = self._draw(names, [str(first) for first, _ in pooled.spans], pooled.sizes, failing, width)
        if len(lines) >= height:  # more submodules than fit: those around the cursor
            first = max(0, min(self.y - (height - _FRAME_LINES) // 2, len(names) - (height - _FRAME_LINES)))
            lines = [lines[0], *lines[1 + first : 1 + first + height - _FRAME_LINES], lines[-1]]
        row, status = int(pooled.rows[self.y, self.x]), ""
        if row >= 0:
            name = table.module[row] if table.traits[row] & MODULE else table.name[row]
            size = short_number(float(pooled.sizes[self.y, self.x])).replace("nan", "")
            status = f"{size}  {Shortener([name])(name, width - len(size) - 2)}"
        return [*lines, plain(status, "" if self.has_focus else QUIET)]


class TokenMap(_Map):
    def __init__(self, results: Results) -> None:
        super().__init__(results)
        self.reader = Latest(self)
        self._outputs: dict[int, int] = {}  # by layer
        self._axis, self._noun = 0, ""
        self._read: tuple[object, dict[int, AxisErrors] | str] = None, {}
        self._cells: Array = np.zeros((0, 0, 2), int)  # the layer and the token that each stands for

    @property
    def has_tensors(self) -> bool:
        return len(self._outputs) > 1

    @property
    def row(self) -> int | None:
        return (
            self._outputs.get(int(self._cells[self.y, self.x, 0]))
            if self.lines and self._cells.size
            else None
        )

    @property
    def indices(self) -> Mapping[int, int]:
        return {self._axis: int(self._cells[self.y, self.x, 1])} if self._cells.size else {}

    def show_layers(self, results: Results, layers: LayerResults | None, near: int | None) -> None:
        table = results.table
        outputs = {} if layers is None else layer_outputs(table, layers)
        axes = {layer: token_axis(table, row) for layer, row in outputs.items()}
        first = next(filter(None, axes.values()), None)
        self._outputs = {layer: row for layer, row in outputs.items() if first and axes[layer] == first}
        if first is None or not self.has_tensors:
            return
        (self._axis, self._noun), chosen = first, self._outputs
        self.border_title = f"Layer × {self._noun}"
        wanted = (results.runs, results.options, tuple(chosen.values()))
        if self._read[0] == wanted:
            return

        def read(cancelled: Cancelled) -> dict[int, "AxisErrors"]:
            found = {layer: token_errors(table, row, first[0], cancelled) for layer, row in chosen.items()}
            return {layer: errors for layer, errors in found.items() if errors is not None}

        def keep(outcome: dict[int, "AxisErrors"] | str) -> None:
            self._read = wanted, outcome or "The values cannot be laid over each other."
            self.x = self.y = -1
            self.rewrite()

        self._read = None, {}
        self.reader.submit(read, keep, keep)

    def compose_lines(self, width: int, height: int) -> list[Text]:
        table, found = self.results.table, self._read[1]
        self._cells = np.zeros((0, 0, 2), int)
        if isinstance(found, str) or not found:
            return list(
                plain(str(found or "reading each layer's output…"), QUIET).wrap(self.app.console, width)
            )
        layers, step = np.array(list(found)), max(errors.width for errors in found.values())
        errors = np.full((len(layers), max(len(it.errors) for it in found.values())), -1.0)
        for line, it in zip(errors, found.values(), strict=True):
            line[: len(it.errors)] = np.where(it.nonfinite, np.inf, np.nan_to_num(it.errors, nan=-1))
        y, spans = bins(layers, max(1, height - _FRAME_LINES))
        names = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
        x, tokens = bins(np.arange(errors.shape[1]), width - max(map(len, names)) - 1)
        # Each cell keeps its worst, which is written last.
        order = np.unravel_index(np.argsort(errors, axis=None), errors.shape)
        sizes, self._cells = np.zeros((len(spans), len(tokens))), np.zeros((len(spans), len(tokens), 2), int)
        sizes[y[order[0]], x[order[1]]] = errors[order]
        self._cells[y[order[0]], x[order[1]]] = np.stack([layers[order[0]], order[1] * step], axis=1)
        rows = np.vectorize(self._outputs.get)(self._cells[..., 0])
        quiet = np.nanmin(table.visible[list(self._outputs.values())], initial=np.inf)
        failing = table.failing[rows] & (sizes > np.minimum(quiet, sizes.max(axis=1, keepdims=True) / 4))
        if self.x < 0 and self.y < 0:  # the cursor starts where the failure does
            self.y, self.x = np.argwhere(failing if failing.any() else sizes == sizes.max())[0].tolist()
        self.x, self.y = within(self.x, len(tokens)), within(self.y, len(spans))
        sizes[sizes < 0] = np.nan
        lines = self._draw(names, _round_labels([first * step for first, _ in tokens]), sizes, failing, width)
        layer, token = self._cells[self.y, self.x].tolist()
        size = short_number(float(sizes[self.y, self.x])).replace("nan", "unknown")
        return [
            *lines,
            plain(f"{size}  layer {layer}, {self._noun} {token}", "" if self.has_focus else QUIET),
        ]


def _round_labels(firsts: list[int]) -> list[str]:
    """Of every fourth cell, which is easier to count from than labels wherever they fit."""
    return [str(first) * (at % 4 == 0 or len(firsts) < 8) for at, first in enumerate(firsts)]


def _cut(name: str, width: int) -> str:
    return name if len(name) <= width else f"{name[: width - 1]}…"
