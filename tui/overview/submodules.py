"""The layer × submodule map."""

import numpy as np
from rich.text import Text

from probe_tui.core.query.layers import LayerMap, LayerResults, layer_map
from probe_tui.core.report.results import Results
from probe_tui.core.report.wording import place
from probe_tui.parsers.model.calls import MODULE
from probe_tui.tui.names import Shortener
from probe_tui.tui.overview.base import within
from probe_tui.tui.overview.layer_map import FRAME_LINES, STARTS, LayerMapPart, states_of
from probe_tui.tui.styles import fit, plain

_LEAST_NAME = 10
_WHOLE = "the layer"


class SubmoduleMap(LayerMapPart):
    _layers: LayerResults | None = None
    _map: LayerMap | None = None
    _near: int | None = None  # the cursor starts at the source, or else at this row

    @property
    def row(self) -> int | None:
        if not self.lines or self._map is None:
            return None
        return row if (row := int(self._map.rows[self.y, self.x])) >= 0 else None

    def show_layers(self, results: Results, layers: LayerResults | None, near: int | None) -> None:
        table, self._layers, self._near = results.table, layers, None if self.has_focus else near
        if layers is not None and near is not None:
            self.border_title = "Layer × submodule" + ", backward" * bool(table.gradient[layers.rows[0]])
            self.border_subtitle = place(table, near) * bool(table.block[-1])

    def compose_lines(self, width: int, height: int) -> list[Text]:
        table, layers, most = self.results.table, self._layers, max(1, height - FRAME_LINES)
        if layers is None:
            return []
        left_by_layers = width - len(np.unique(layers.number)) - 1
        room = max(_LEAST_NAME, min(width // 2, max(map(len, layers.part)), left_by_layers))
        self._map = pooled = layer_map(table, layers, most, width - room - 1)
        room = max(room, min(width // 2, width - len(pooled.spans) - 1))  # pooling may have left some
        states = states_of(table, pooled.rows)
        if self._near is not None:
            found = np.argwhere(states == STARTS if (states == STARTS).any() else pooled.rows == self._near)
            (self.y, self.x), self._near = found[0].tolist() if len(found) else (0, 0), None
        self.x, self.y = within(self.x, len(pooled.spans)), within(self.y, len(pooled.parts))
        names = [fit(part or _WHOLE, room).plain.rstrip() for part in pooled.parts]
        ruler, *lines, legend = self.draw(
            names, [str(span[0]) for span in pooled.spans], pooled.sizes, states, width
        )
        first = max(0, min(self.y - most // 2, len(lines) - most))
        if len(lines) > most:
            legend = fit(legend, width - 2) + plain(" ↓" if first + most < len(lines) else " ↑", "bold")
        row, name = int(pooled.rows[self.y, self.x]), ""
        if row >= 0:
            name = table.module[row] if table.traits[row] & MODULE else table.name[row]
        status = self.status(float(pooled.sizes[self.y, self.x]), Shortener([name])(name, max(4, width - 9)))
        return [ruler, *lines[first : first + most], legend, status]
