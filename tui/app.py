"""The explorer: wires the widgets to a scan.

The first screen is drawn before NumPy and the engine are imported. So whatever needs them is imported late.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from textual import events, on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.filter import LineFilter
from textual.widgets import Static

from probe_tui.core.query.scope import Scope
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.patterns import SlowPatternError
from probe_tui.tui import aims
from probe_tui.tui.background import Latest
from probe_tui.tui.glyphs import wants_ascii
from probe_tui.tui.opening import Opening
from probe_tui.tui.styles import BAD, QUIET, WARNING, plain
from probe_tui.tui.terminal import AsciiFilter
from probe_tui.tui.typeahead import Typeahead
from probe_tui.tui.widgets.lines import CursorList
from probe_tui.tui.widgets.stand_ins import READING, StandIn, run_titles
from probe_tui.tui.widgets.tree import ScopeTree, ancestry, describe_scope

if TYPE_CHECKING:
    from probe_tui.core.engine.scan import Scan
    from probe_tui.core.query.filter import Filter
    from probe_tui.core.report.results import Results
    from probe_tui.tui.listings.base import Listing
    from probe_tui.tui.widgets.table import RowTable

_POLL_SECONDS = 0.05


class _Prepared(NamedTuple):
    results: Results
    listing: Listing
    aimed: int | None = None


class Explorer(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "RowTable, .popup"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]

    def __init__(
        self, scan: Scan | Opening, view: str = "tensors", row_filter: str = "", at: str | None = None
    ) -> None:
        super().__init__(ansi_color=True)  # or NO_COLOR would paint the screen black
        self.set_reactive(App.theme, "ansi-dark")  # assigning it would parse the styles twice
        self.animation_level = "none"
        self._opening = scan if isinstance(scan, Opening) else Opening.of(scan)
        self._has_scan_at_hand = not isinstance(scan, Opening)
        self._first_view, self._first_filter, self._at = view, row_filter, at
        self.histories: dict[str, list[str]] = {"filter": [], "expression": []}
        self.variables: dict[str, Any] = {}  # of the Python prompt
        self.arrangement = "table" if view == "settings" else "split"
        self.by_module = self.explains_suspect = self.has_moved = False
        self.shows_tree: bool | None = None  # None: if it offers a choice
        self._aim: aims.Aim | None = aims.top_suspect if at is None else aims.named(at)
        self._is_placed = False  # until it is, the cursor stays on top while rows come in
        self._ascii = [AsciiFilter()] if wants_ascii() else []
        self._preparer, self.exporter, self.replayer = Latest(self), Latest(self), Latest(self)
        self._typeahead = Typeahead(self, self._take_typed, self._may_merge)
        self._titles = run_titles(self._opening.paths, self._opening.reference)
        self.scopes = ScopeTree()
        self.scopes.set_class(self._opening.has_curves, "curves")
        self.scopes.announce(self._opening.places)
        self.scopes.display = self.scopes.offers_choice
        self.upper = Horizontal(self.scopes, StandIn("table", plain(""), plain(READING, QUIET)), id="upper")
        self.filled_in = asyncio.Event()  # until then there is no scan, and keys wait

    @property
    def busy(self) -> bool:
        """Whether anything on screen is still to change without a key."""
        if not self.filled_in.is_set():
            return True
        workers = (self._preparer, self.exporter, self.replayer, self.detail, self.overview, self._typeahead)
        return not self.results.progress.done or any(worker.busy for worker in workers)

    def compose(self) -> ComposeResult:
        yield StandIn("banner", plain(READING, "bold"), self._titles)
        yield self.upper
        if self.arrangement == "split":
            yield StandIn("detail")
        yield Static(id="floor")

    async def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh(layout=True))
        if self._has_scan_at_hand:
            await self._fill_in()
        else:
            # As a message of the app's own, so that one which ends the app comes before or after it.
            self.call_after_refresh(self.call_later, self._fill_in_unless_leaving)

    async def _fill_in_unless_leaving(self) -> None:
        if self.return_code is None:
            await self._fill_in()

    async def _fill_in(self) -> None:
        """Makes the scan, and puts the widgets that show it in their stand-ins' places."""
        self.scan = self._opening.make_scan()
        from probe_tui.core.query.filter import parse_filter
        from probe_tui.core.query.selection import Selection
        from probe_tui.tui.keys import COMMANDS
        from probe_tui.tui.listings import Lister
        from probe_tui.tui.overview import Overview
        from probe_tui.tui.panes.detail import Detail
        from probe_tui.tui.trail import Trail
        from probe_tui.tui.widgets.banner import Banner
        from probe_tui.tui.widgets.bottom import Bottom
        from probe_tui.tui.widgets.table import RowTable

        self.results, self.commands, self.trail = self.scan.results, COMMANDS, Trail()
        self.lister = Lister(self._first_view, self.trail, self.scan.runs)
        self.selection = Selection(filter=parse_filter(self._first_filter, self.trail.is_bookmarked))
        bindings = (Binding(command.keys, f"command({index})") for index, command in enumerate(COMMANDS))
        for binding in Binding.make_bindings(bindings):
            self.bind(binding.key, binding.action)
        self.banner = Banner(self._titles, self.results)
        self.table = RowTable(self.lister.make(self.results, self.selection))
        self.detail, self.overview = Detail(self._opening.has_curves), Overview(self.results)
        self.bottom = Bottom()
        self.overview.display = False
        with self.batch_update():
            await self.query(StandIn).remove()
            await asyncio.gather(
                self.mount(self.banner, before=self.upper)(),
                self.upper.mount(self.table)(),
                self.mount(self.detail, self.overview, after=self.upper)(),
                self.mount(self.bottom)(),
            )
            self._poller = self.set_interval(_POLL_SECONDS, self._poll)
            self.arrange(self.arrangement)
            self._take(_Prepared(self.results, self.table.listing, self._aim and self._aim(self.results)))
        self.filled_in.set()

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]

    async def on_event(self, event: events.Event) -> None:
        is_typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if is_typed and getattr(event, "key", "") != "ctrl+c":
            self._typeahead.add(event)
        elif self.filled_in.is_set() or not isinstance(event, events.MouseEvent):
            await super().on_event(event)

    async def _take_typed(self, event: events.Event) -> None:
        await self.filled_in.wait()
        self.bottom.hush()
        await super().on_event(event)

    def _may_merge(self, action: str) -> bool:
        from probe_tui.tui.keys import may_merge

        return len(self.screen_stack) == 1 and self.bottom.question is None and may_merge(action)

    def action_command(self, index: int) -> None:
        self.bottom.hush()
        try:
            self.commands[index].run(self)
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
        self._grow_tree()
        if arrangement == "overview":
            self.overview.show(self.results, self.table.row)
            self.overview.enter()
        else:
            self.table.screen.set_focus(self.detail.pane if arrangement == "detail" else self.table)

    def regroup(self, by_module: bool) -> None:
        self.by_module, self.shows_tree = by_module, None
        self.scopes.clear("Modules" if by_module else "Runs")
        self.scopes.set_class(by_module, "modules")
        self._grow_tree()
        self.select(scope=Scope())
        if self.table.row is not None and self._is_placed:
            self.scopes.unfold_to(self._home(self.table.row))

    def restart(self, scan: Scan) -> None:
        """Go on with another scan, and come back to the same row."""
        from probe_tui.tui.trail import Spot

        self._aim, self._at = aims.top_suspect, None
        if self.table.row is not None and self.has_moved:
            self._aim = aims.same_row(Spot.of(self.results.table, self.table.row))
        self.scan.close()
        self.scan, self._is_placed = scan.start(), False
        self._preparer.cancel()
        self.lister.start(scan.runs)
        self.detail.drop_hand_pair()
        self._take(_Prepared(scan.results, self.lister.make(scan.results, self.selection)))
        self._poller.resume()

    def select(self, keep_row: bool = True, **changes: Any) -> None:
        before, self.selection = self.selection, replace(self.selection, **changes)
        self._preparer.cancel()
        try:
            listing = self.lister.make(self.results, self.selection)
        except SlowPatternError as error:
            if "filter" in changes:  # the prompt stays open, and shows why
                self.selection = before
                raise
            self._drop_filter(error)
            return
        self._show(listing, keep_row)

    def preview(self, row_filter: Filter, shown: Callable[[], None]) -> None:
        """Like `select`, but no key waits for it."""
        results, selection = self.results, replace(self.selection, filter=row_filter)

        def show(listing: Listing) -> None:
            self.selection = selection
            self._show(listing, keep_row=True)
            shown()

        self._preparer.submit(lambda _: self.lister.make(results, selection), show, lambda _: None)

    def jump_to(self, row: int) -> str:
        """`go_to`, with a way back."""
        if (current := self.table.row) is not None and current != row:
            self.trail.note_jump(self.results.table, current, self.selection, self.lister.view)
        return self.go_to(row)

    def go_to(self, row: int) -> str:
        """Put a row under the cursor. Returns, in words, what had to give way for that."""
        from probe_tui.core.query.filter import Filter

        self._stop_aiming()
        if self.arrangement == "overview" or self.lister.view == "settings":
            self.arrange("split")
        if self.lister.view in ("trend", "settings"):
            self.lister.view = "tensors"
            self.select()
        cleared = ""
        if not self.selection.scope.holds(self.results.table, row):
            home = ancestry(self._home(row))
            scope = home[min(len(home), len(ancestry(self.selection.scope))) - 1]
            self.scopes.reveal(scope)
            self.select(scope=self.scopes.scope)
        if not self.table.go_to(row):
            self.select(filter=Filter(), failing_only=False)
            self.table.go_to(row)
            cleared = "The filter hid this row, and was cleared. Ctrl+O brings it back."
            self.bottom.say(cleared, WARNING)
        self._show_row()
        return cleared

    def describe_view(self) -> str:
        view, selection = self.lister.view, self.selection
        if view == "settings":
            return "settings view"
        parts = [describe_scope(selection.scope._replace(step=None) if view == "trend" else selection.scope)]
        parts += [f"{view} view"] * (view != "tensors")
        parts += ["failing only"] * selection.failing_only
        parts += [f"filter: {selection.filter.text}"] * bool(selection.filter.tests)
        return ", ".join(parts)

    @on(CursorList.Moved, "ScopeTree")
    def _enter_scope(self) -> None:
        scope, self._aim, self.explains_suspect = self.scopes.scope, None, False
        self.scan.focus(*(None if n is None or n < 0 else n for n in (scope.step, scope.rank)))
        self.select(scope=scope)

    @on(CursorList.Moved, "RowTable")
    def _follow_cursor(self) -> None:
        self._stop_aiming()
        self._show_row()

    def on_row_table_header_clicked(self, event: RowTable.HeaderClicked) -> None:
        from probe_tui.tui.commands.viewing import sort_by

        sort_by(self, event.column)

    def on_detail_changed(self) -> None:
        self._show_hints()

    @on(events.DescendantFocus)
    def _show_hints(self) -> None:
        from probe_tui.tui.keys import hints_for

        self.bottom.show_hints(hints_for(self))

    def _stop_aiming(self) -> None:
        self.has_moved = self._is_placed = True
        self._aim, self.explains_suspect = None, False

    def _home(self, row: int) -> Scope:
        """The innermost node of the tree that holds a row."""
        from probe_tui.core.query.modules import module_of
        from probe_tui.core.query.selection import identity

        table = self.results.table
        if table.setup.has_curves and not self.by_module:
            return Scope(category=table.category[row])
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
        self.scopes.display = self.scopes.offers_choice if self.shows_tree is None else self.shows_tree

    def _poll(self) -> None:
        if self.scan.error is not None:
            raise self.scan.error
        results = self.scan.results
        if results is not self.results and not self._preparer.busy:
            self._preparer.submit(
                lambda _: self._prepare(results),
                lambda made: self._take(made) if isinstance(made, _Prepared) else self._drop_filter(made),
                lambda problem: self.bottom.say(problem, BAD),
            )

    def _prepare(self, results: Results) -> _Prepared | SlowPatternError:
        from probe_tui.core.report.headline import headline

        if self.by_module:
            _ = results.module_tallies
        headline(results)  # which it remembers
        try:
            listing = self.lister.make(results, self.selection)
        except SlowPatternError as error:  # on names that came in after the filter was set
            return error
        aimed = (aim := self._aim) and aim(results)
        listing.warm_up(aimed, *self.table.in_view)
        return _Prepared(results, listing, aimed)

    def _drop_filter(self, error: SlowPatternError) -> None:
        from probe_tui.core.query.filter import Filter

        self.select(filter=Filter())
        self.bottom.say(f"The filter was cleared: {error}", BAD)

    def _take(self, prepared: _Prepared) -> None:
        self.results, listing, aimed = prepared
        done = self.results.progress.done
        if done:
            self._poller.pause()
        self.banner.show(self.results)
        self._grow_tree()
        self._show(listing, keep_row=True)
        if self._aim and done and aimed is None and self._at is not None:
            self.bottom.say(f"--at: no row is named {self._at}", WARNING)
            aimed = aims.top_suspect(self.results)
        is_in_use = self._is_placed and self.detail.is_in_use
        if self._aim and aimed is not None and not is_in_use and self.table.go_to(aimed):
            self._is_placed = True
            self._show_row()
        if self.arrangement == "overview":
            self.overview.show(self.results, self.table.row)
        elif self.explains_suspect and self.bottom.question is None:
            from probe_tui.tui.commands.moving import show_suspect

            show_suspect(self)

    def _show(self, listing: Listing, keep_row: bool) -> None:
        empty = listing.when_empty if self.results.progress.done else READING
        if self.selection.is_narrowed and self.lister.view != "settings" and self.results.progress.done:
            empty = "No row matches. Esc clears the filter."
        keeps = keep_row and self._is_placed
        index = listing.index_after(self.table.listing, self.table.cursor) if keeps else None
        self.table.show(listing, index, self.describe_view(), empty)
        self._show_row()

    def _show_row(self) -> None:
        from probe_tui.tui.panes.base import Subject

        row, series = self.table.row, self.table.listing.series_at(self.table.cursor)
        self.detail.show(None if row is None else Subject(self.scan, self.results, row, series))
        self._show_hints()
