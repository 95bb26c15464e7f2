"""The overview: the whole comparison on one screen."""

from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from probe_tui.core.query.layers import layer_results
from probe_tui.core.report.results import Results
from probe_tui.tui.overview.base import Part
from probe_tui.tui.overview.profile import ErrorProfile
from probe_tui.tui.overview.submodules import SubmoduleMap
from probe_tui.tui.overview.suspects import SuspectList
from probe_tui.tui.overview.tokens import TokenMap
from probe_tui.tui.overview.verdicts import VerdictGrid

_TALL = 34  # lines. In fewer, the maps and the profile take turns


class Overview(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "turn(1)"), Binding("shift+tab", "turn(-1)")]

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.suspects, self._verdicts = SuspectList(results), VerdictGrid(results)
        self._submodules, self._tokens = SubmoduleMap(results), TokenMap(results)
        self._profile = ErrorProfile(results)
        self._maps = Horizontal(self._submodules, self._tokens, id="maps")
        self._parts: list[Part] = [
            self._verdicts,
            self.suspects,
            self._profile,
        ]  # that have something to show

    def compose(self) -> ComposeResult:
        yield Horizontal(self._verdicts, self.suspects, id="answer")
        yield self._maps
        yield self._profile

    @property
    def busy(self) -> bool:
        return self._tokens.reader.busy

    @property
    def row(self) -> int | None:
        """Where Enter leads."""
        return next((part.row for part in self._parts if part.has_focus), None)

    @property
    def indices(self) -> Mapping[int, int]:
        return next((part.indices for part in self._parts if part.has_focus), {})

    def show(self, results: Results, near: int | None) -> None:
        table = results.table
        layers = None if near is None else layer_results(table, near)
        self._submodules.show_layers(results, layers, near)
        self._tokens.show_layers(results, layers)
        has_places = (
            len(table) == 0 or table.step.min() < table.step.max() or table.rank.min() < table.rank.max()
        )
        shown = {
            self._verdicts: has_places or layers is None,
            self.suspects: True,
            self._submodules: layers is not None,
            self._tokens: self._tokens.has_tensors,
            self._profile: True,
        }
        self._parts = [part for part in shown if shown[part]]
        for part in shown:
            part.show(results)
            part.display = bool(shown[part])
        self._share_room(next((part for part in self._parts if part.has_focus), self.suspects))

    def enter(self) -> None:
        self._focus(self.suspects if self.suspects.row is not None else self._parts[0])

    def action_turn(self, direction: int) -> None:
        at = next((at for at, part in enumerate(self._parts) if part.has_focus), 0)
        self._focus(self._parts[(at + direction) % len(self._parts)])

    def on_resize(self) -> None:
        self._share_room(next((part for part in self._parts if part.has_focus), self.suspects))

    def on_hide(self) -> None:
        self._tokens.reader.cancel()

    def _focus(self, part: Part) -> None:
        self._share_room(part)
        self.screen.set_focus(part)

    def _share_room(self, focused: Part) -> None:
        has_maps, is_tall = self._submodules in self._parts, self.app.size.height - 4 >= _TALL
        self.set_class(is_tall or not has_maps, "tall")
        self._profile.display = is_tall or not has_maps or focused is self._profile
        self._maps.display = has_maps and (is_tall or focused is not self._profile)
        last = self._tokens if self._tokens in self._parts else self._submodules
        last.border_subtitle = "" if self._profile.display else "Tab: all in cause order"
