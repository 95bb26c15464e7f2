"""The explorer: wires the widgets to a scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from textual import events, on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.filter import LineFilter
from textual.widgets import Static

from probe_tui.core.engine.scan import Scan
from probe_tui.core.query.filter import Filter
from probe_tui.core.query.modules import module_of
from probe_tui.core.query.selection import Identity, Scope, Selection, find_row, identity
from probe_tui.core.report.headline import headline
from probe_tui.core.report.results import Results
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.patterns import SlowPatternError
from probe_tui.tui.background import Latest
from probe_tui.tui.commands.moving import show_suspect
from probe_tui.tui.glyphs import wants_ascii
from probe_tui.tui.keys import COMMANDS, LAST_HINTS, OVERVIEW_HINTS, TABLE_HINTS, TREE_HINTS
from probe_tui.tui.listings.base import Listing
from probe_tui.tui.listings.rows import RowListing
from probe_tui.tui.listings.settings import SettingsListing
from probe_tui.tui.listings.trend import TrendListing
from probe_tui.tui.names import Shortener
from probe_tui.tui.overview import Overview
from probe_tui.tui.panes.base import Subject
from probe_tui.tui.panes.detail import Detail
from probe_tui.tui.styles import BAD, WARNING
from probe_tui.tui.terminal import AsciiFilter
from probe_tui.tui.typeahead import Typeahead
from probe_tui.tui.widgets.banner import Banner
from probe_tui.tui.widgets.bottom import Bottom
from probe_tui.tui.widgets.lines import CursorList
from probe_tui.tui.widgets.table import RowTable
from probe_tui.tui.widgets.tree import ScopeTree, ancestry, describe_scope

_POLL_SECONDS = 0.05


class Explorer(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "RowTable, .popup"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        *(Binding(command.keys, f"command({index})") for index, command in enumerate(COMMANDS)),
    ]
    commands = COMMANDS

    def __init__(self, scan: Scan, view: str = "tensors", row_filter: Filter | None = None) -> None:
        super().__init__(ansi_color=True)  # or NO_COLOR would paint the screen black
        self.set_reactive(App.theme, "ansi-dark")  # assigning it would parse the styles twice
        self.animation_level = "none"
        self.scan, self.results, self.view = scan, scan.results, view
        self.selection = Selection(filter=row_filter or Filter())
        self.filter_history: list[str] = []
        self.has_moved = False  # until the user moves, the cursor stays on top while rows come in
        self.columns: dict[str, dict[str, bool]] = {}  # by view: what the user turned on or off
        self.arrangement = "table" if view == "settings" else "split"
        self.by_module = self.follows_suspect = False
        self._awaited: Identity | None = None  # the row to go back to once a new scan has it
        self._ascii = [AsciiFilter()] if wants_ascii() else []
        self._shorten = Shortener(())
        self._lister, self.exporter, self.replayer = Latest(self), Latest(self), Latest(self)
        self._typeahead = Typeahead(self, self._take_typed)
        self.banner = Banner(scan.runs, self.results)
        self.scopes = ScopeTree()
        self.table = RowTable(self._list(self.results))
        self.upper = Horizontal(self.scopes, self.table, id="upper")
        self.detail = Detail()
        self.overview = Overview(self.results)
        self.bottom = Bottom()

    @property
    def busy(self) -> bool:
        """Whether anything on screen is still to change without a key."""
        workers = (self.exporter, self.replayer, self.detail.pane, self._typeahead)
        return not self.results.progress.done or any(worker.busy for worker in workers)

    def compose(self) -> ComposeResult:
        yield self.banner
        yield self.upper
        yield self.detail
        yield self.overview
        yield Static(id="floor")
        yield self.bottom

    def on_mount(self) -> None:
        self._grow_tree()
        self._show(self.table.listing, None)
        self.arrange(self.arrangement)
        self._poller = self.set_interval(_POLL_SECONDS, self._poll)

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]

    async def on_event(self, event: events.Event) -> None:
        is_typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if is_typed and getattr(event, "key", "") != "ctrl+c":
            self._typeahead.add(event)
        else:
            await super().on_event(event)

    async def _take_typed(self, event: events.Event) -> None:
        self.bottom.hush()
        await super().on_event(event)

    def action_command(self, index: int) -> None:
        try:
            COMMANDS[index].run(self)
        except ProbeError as error:
            self.bottom.say(str(error), WARNING)
        self._show_hints()

    def require_row(self) -> int:
        if self.table.row is None:
            raise ProbeError("No tensor is selected")
        return self.table.row

    def arrange(self, arrangement: str) -> None:
        """`split` shows everything; `table`, `detail` and `overview` fill the screen with one."""
        self.arrangement = arrangement
        self.upper.display = arrangement in ("split", "table")
        self.detail.display = arrangement in ("split", "detail")
        self.overview.display = arrangement == "overview"
        if arrangement == "overview":
            self.overview.show(self.results)
            self.overview.enter()
        else:
            self.table.screen.set_focus(self.detail.pane if arrangement == "detail" else self.table)

    def regroup(self, by_module: bool) -> None:
        self.by_module = by_module
        self.scopes.clear("Modules" if by_module else "Runs")
        self.scopes.set_class(by_module, "modules")
        self._grow_tree()
        self.select(scope=Scope())
        if self.table.row is not None and self.has_moved:
            self.scopes.unfold_to(self._home(self.table.row))

    def restart(self, scan: Scan) -> None:
        """Go on with another scan, and come back to the same row."""
        if self.table.row is not None and self.has_moved:
            self._awaited = identity(self.results.table, self.table.row)
        self.scan.close()
        self.scan, self.has_moved = scan.start(), False
        self._lister.cancel()
        self._take(scan.results, self._list(scan.results))
        self._poller.resume()

    def select(self, keep_row: bool = True, **changes: Any) -> None:
        before, self.selection = self.selection, replace(self.selection, **changes)
        self._lister.cancel()
        try:
            listing = self._list(self.results)
        except SlowPatternError as error:
            if "filter" in changes:  # the prompt stays open, and shows why
                self.selection = before
                raise
            self._drop_filter(error)
            return
        self._show(listing, self.table.row if keep_row and self.has_moved else None)

    def go_to(self, row: int) -> None:
        """Put a row under the cursor, leaving the tree node and the filter only if they hide it."""
        self.has_moved, self.follows_suspect, self._awaited = True, False, None
        if self.arrangement == "overview" or self.view == "settings":
            self.arrange("split")
        if not isinstance(self.table.listing, RowListing):
            self.view = "tensors"
            self.select()
        if self.table.listing.index_of(row) is None:
            home = ancestry(self._home(row))
            scope = home[min(len(home), len(ancestry(self.selection.scope))) - 1]
            self.scopes.reveal(scope)
            self.select(scope=scope)
        if self.table.listing.index_of(row) is None:
            self.select(filter=Filter(), failing_only=False)
        self.table.place_cursor(self.table.listing.index_of(row) or 0, centre=True)
        self._show_row()

    def describe_view(self) -> str:
        if self.view == "settings":
            return "settings view"
        selection = self.selection
        parts = [
            describe_scope(selection.scope._replace(step=None) if self.view == "trend" else selection.scope)
        ]
        parts += [f"{self.view} view"] * (self.view != "tensors")
        parts += ["failing only"] * selection.failing_only
        parts += [f"filter: {selection.filter.text}"] * bool(selection.filter.tests)
        return ", ".join(parts)

    @on(CursorList.Moved, "ScopeTree")
    def _enter_scope(self) -> None:
        scope, self.follows_suspect = self.scopes.scope, False
        self.scan.focus(*(None if n is None or n < 0 else n for n in (scope.step, scope.rank)))
        self.select(scope=scope)

    @on(CursorList.Moved, "RowTable")
    def _follow_cursor(self) -> None:
        self.has_moved, self.follows_suspect, self._awaited = True, False, None
        self._show_row()

    @on(events.DescendantFocus)
    def _show_hints(self) -> None:
        own: tuple[tuple[str, str], ...] = TREE_HINTS if self.scopes.has_focus else TABLE_HINTS
        if self.detail.has_focus_within:
            own = (*self.detail.pane.key_hints, ("Esc", "back"), *TABLE_HINTS[:1])
        elif self.arrangement == "overview":
            own = OVERVIEW_HINTS
        self.bottom.show_hints((*own, *LAST_HINTS))

    def _home(self, row: int) -> Scope:
        """The innermost node of the tree that holds a row."""
        table = self.results.table
        return (
            Scope(module=module_of(table, row) or None)
            if self.by_module
            else Scope(*identity(table, row)[:3])
        )

    def _grow_tree(self) -> None:
        tallies = self.results.module_tallies if self.by_module else self.results.tallies
        self.scopes.grow(tallies, tallies)
        if len(tallies) == 1 and not self.by_module:
            self.scopes.announce(self.scan.places)

    def _list(self, results: Results) -> Listing:
        if self.view == "settings":
            return SettingsListing(results)
        if self.view == "trend":
            return TrendListing(results, self.selection, self._shorten)
        return RowListing(results, self.selection, self.view, self._shorten, self.columns.get(self.view, {}))

    def _poll(self) -> None:
        if self.scan.error is not None:
            raise self.scan.error
        results = self.scan.results
        if results is not self.results and not self._lister.busy:
            self._lister.submit(
                lambda _: self._prepare(results),
                lambda made: (
                    self._take(results, made) if isinstance(made, Listing) else self._drop_filter(made)
                ),
                lambda problem: self.bottom.say(problem, BAD),
            )

    def _prepare(self, results: Results) -> Listing | SlowPatternError:
        self._shorten = Shortener(results.table.name.values)
        if self.by_module:
            _ = results.module_tallies
        headline(results)  # which it remembers
        try:
            return self._list(results)
        except SlowPatternError as error:  # on names that came in after the filter was set
            return error

    def _drop_filter(self, error: SlowPatternError) -> None:
        self.select(filter=Filter())
        self.bottom.say(f"The filter was cleared: {error}", BAD)

    def _take(self, results: Results, listing: Listing) -> None:
        self.results = results
        if results.progress.done:
            self._poller.pause()
        self.banner.show(results)
        self._grow_tree()
        row = self.table.row if self.has_moved else None
        if self._awaited is not None and (row := find_row(results.table, self._awaited)) is not None:
            self.has_moved, self._awaited = True, None
        self._show(listing, row)
        if self.arrangement == "overview":
            self.overview.show(results)
        elif self.follows_suspect and self.bottom.question is None:
            show_suspect(self)

    def _show(self, listing: Listing, row: int | None) -> None:
        narrowed = self.selection.filter.tests or self.selection.failing_only
        empty = (
            "No row matches. Esc clears the filter."
            if narrowed and self.view != "settings"
            else listing.when_empty
        )
        self.table.show(
            listing, row, self.describe_view(), empty if self.results.progress.done else "Reading…"
        )
        self._show_row()

    def _show_row(self) -> None:
        row, series = self.table.row, self.table.listing.series_at(self.table.cursor)
        self.detail.show(None if row is None else Subject(self.scan, self.results, row, series))
