"""The layer × token map. It reads each layer's output, in a thread of its own."""

from collections.abc import Mapping

import numpy as np
from rich.text import Text

from probe_tui.core.detail.by_token import TokenErrors, token_axis, token_errors
from probe_tui.core.query.layers import LayerResults, layer_outputs
from probe_tui.core.query.overview import bins
from probe_tui.core.report.results import Results
from probe_tui.parsers.model.lazy import Array
from probe_tui.tui.background import Latest
from probe_tui.tui.overview.base import within
from probe_tui.tui.overview.layer_map import FAILS, FRAME_LINES, PASSES, LayerMapPart, states_of
from probe_tui.tui.styles import QUIET, plain

_LABEL_EVERY = 4  # cells, which is easier to count from than labels wherever they fit
_AMONG_THE_WORST = 0.25  # of a layer's largest error


class TokenMap(LayerMapPart):
    def __init__(self, results: Results) -> None:
        super().__init__(results)
        self.reader = Latest(self)
        self._outputs: dict[int, int] = {}  # by layer
        self._axis, self._noun = 0, ""
        self._read_for: tuple[object, Mapping[int, int]] = None, {}
        self._found: TokenErrors | str = ""
        self._cells: Array = np.zeros((0, 0, 2), int)  # the layer and the token that each stands for
        self._is_placed = False

    @property
    def has_tensors(self) -> bool:
        return len(self._outputs) > 1

    @property
    def row(self) -> int | None:
        return self._outputs[int(self._cells[self.y, self.x, 0])] if self.lines and self._cells.size else None

    @property
    def indices(self) -> Mapping[int, int]:
        return {self._axis: int(self._cells[self.y, self.x, 1])} if self._cells.size else {}

    def show_layers(self, results: Results, layers: LayerResults | None) -> None:
        table = results.table
        outputs = {} if layers is None else layer_outputs(table, layers)
        axes = {layer: token_axis(table, row) for layer, row in outputs.items()}
        first = next(filter(None, axes.values()), None)
        self._outputs = chosen = {
            layer: row for layer, row in outputs.items() if first and axes[layer] == first
        }
        is_read = self._read_for[0] is results.runs and self._read_for[1] == chosen  # a reload has new runs
        if first is None or not self.has_tensors or is_read:
            return
        (self._axis, self._noun), self._read_for = first, (None, {})
        self.border_title, self._found = f"Layer × {self._noun}", "reading each layer's output…"

        def keep(found: TokenErrors | str) -> None:
            self._read_for, self._found, self._is_placed = (results.runs, chosen), found, False
            self.rewrite()

        self.reader.submit(lambda cancelled: token_errors(table, chosen, first[0], cancelled), keep, keep)

    def compose_lines(self, width: int, height: int) -> list[Text]:
        table, found = self.results.table, self._found
        if isinstance(found, str) or not self.has_tensors:
            self._cells = self._cells[:0]
            return list(plain(found if isinstance(found, str) else "", QUIET).wrap(self.app.console, width))
        y, spans = bins(found.layers, max(1, height - FRAME_LINES))
        names = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
        x, tokens = bins(np.arange(found.errors.shape[1]), width - max(map(len, names)) - 1)
        sizes, self._cells = found.pooled(y, x)
        rows = np.vectorize(self._outputs.get)(self._cells[..., 0])
        states = np.minimum(states_of(table, rows), FAILS)
        # Of a row that fails, only the tokens that are beyond rounding are to blame.
        rounding = np.fmin.reduce(table.visible[rows], axis=None, initial=np.inf)
        worst = np.fmax.reduce(sizes, axis=1, keepdims=True)
        is_off = (sizes > 0) & (sizes >= np.minimum(rounding, _AMONG_THE_WORST * worst))
        states[(states == FAILS) & ~is_off] = PASSES
        if not self._is_placed:
            start = (states == FAILS) if (states == FAILS).any() else np.nan_to_num(sizes)
            (self.y, self.x), self._is_placed = divmod(int(start.argmax()), len(tokens)), True
        self.x, self.y = within(self.x, len(tokens)), within(self.y, len(spans))
        every = _LABEL_EVERY if len(tokens) > 2 * _LABEL_EVERY else 1
        labels = ["" if at % every else str(first * found.width) for at, (first, _) in enumerate(tokens)]
        layer, token = self._cells[self.y, self.x].tolist()
        status = self.status(float(sizes[self.y, self.x]), f"layer {layer}, {self._noun} {token}")
        return [*self.draw(names, labels, sizes, states, width), status]
