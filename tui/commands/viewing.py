"""Changing what the table and the panes show."""

from dataclasses import replace
from functools import partial

from probe_tui.core.query.cells import is_text
from probe_tui.core.query.filter import Filter, completions, parse_filter
from probe_tui.core.report.sheets import VIEWS
from probe_tui.core.table.columns import COLUMNS, ENUMS
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.commands.host import Host
from probe_tui.tui.listings.calls import CallListing
from probe_tui.tui.listings.rows import RowListing
from probe_tui.tui.widgets.bottom import Question, remember
from probe_tui.tui.widgets.popups import Picker

_CAUSE_ORDER = "cause order"
_USUAL_SORTS = ("error", "rel_l2", "max_abs", "cosine", "verdict", "name", "numel")
_LOWEST_FIRST = ("step", "rank", "cosine", "similarity", "coverage")


def ask_filter(app: Host) -> None:
    before, row, history = app.selection.filter, app.table.row, app.histories["filter"]

    def settle_on(row_filter: Filter) -> None:
        app.select(filter=row_filter)
        # A half-typed filter may have hidden the row that the cursor was on.
        if row is not None and app.table.go_to(row):
            app.table.moved()

    def answer(text: str) -> None:
        settle_on(parse_filter(text, app.trail.is_bookmarked))
        if text.strip():
            remember(history, text)

    def count() -> None:
        app.bottom.show_status(f"{app.table.listing.sheet().size:,} of {len(app.results.table):,}")

    def typed(text: str) -> None:
        try:
            app.preview(parse_filter(text, app.trail.is_bookmarked), count)
        except ProbeError:  # it is not finished
            app.bottom.show_status("…")

    examples = "attn   layers.*.mlp   bwd   step:1-3   rel_l2>1e-3   !failing   bookmarked"
    question = Question("filter", examples, answer, before.text, history, completions)
    app.bottom.ask(replace(question, typed=typed, given_up=lambda: settle_on(before)))


def toggle_failing(app: Host) -> None:
    app.select(failing_only=not app.selection.failing_only)


def toggle_flat(app: Host) -> None:
    """From any other list, it leads back to the calls."""
    lister = app.lister
    lister.is_flat, lister.view = isinstance(app.table.listing, CallListing), "tensors"
    if app.selection.is_narrowed:
        app.bottom.say("A filter lists tensors; Esc clears it")
    app.select(sort=None, descending=False)
    if app.arrangement != "table":
        app.arrange("split")


def toggle_tree(app: Host) -> None:
    app.shows_tree = not app.scopes.display
    app.arrange("table" if app.arrangement == "table" else "split")


def sort_by(app: Host, column: str | None) -> None:
    """The worst comes first, and again reverses that."""
    if column == _CAUSE_ORDER:
        app.select(sort=None, descending=False)
    elif column is not None:
        worst_first = column in ENUMS or not (is_text(column) or column in _LOWEST_FIRST)
        again = column == app.selection.sort
        app.select(
            keep_row=False, sort=column, descending=not app.selection.descending if again else worst_first
        )
        app.table.moved()


def ask_sort(app: Host) -> None:
    columns = dict.fromkeys((_CAUSE_ORDER, *_USUAL_SORTS, *COLUMNS))
    choices = [(name, "again to reverse" if name == app.selection.sort else "") for name in columns]
    app.push_screen(Picker("Sort by", choices), partial(sort_by, app))


def ask_columns(app: Host) -> None:
    if isinstance(app.table.listing, CallListing):
        toggle_flat(app)
    if not isinstance(app.table.listing, RowListing):
        raise ProbeError("Columns can be chosen in the tensors and ratio views")

    def shown() -> list[str]:
        return app.table.listing.column_names if isinstance(app.table.listing, RowListing) else []

    def choices() -> list[tuple[str, str]]:
        return [(name, "✓ shown" if name in shown() else "") for name in names]

    def toggle(name: str) -> list[tuple[str, str]]:
        app.lister.columns.setdefault(app.lister.view, {})[name] = name not in shown()
        app.select()
        return choices()

    names = [name for name in dict.fromkeys((*shown(), *COLUMNS)) if name != "name"]
    app.push_screen(Picker("Columns", choices(), toggle))


def toggle_modules(app: Host) -> None:
    if not app.by_module and len(app.results.module_tallies) < 2:
        raise ProbeError("These dumps show no modules, and their names have no dots")
    app.regroup(not app.by_module)


def toggle_overview(app: Host) -> None:
    app.arrange("split" if app.arrangement == "overview" else "overview")


def zoom(app: Host) -> None:
    app.arrange({"split": "detail", "detail": "table"}.get(app.arrangement, "split"))


def next_view(app: Host) -> None:
    app.lister.view = VIEWS[(VIEWS.index(app.lister.view) + 1) % len(VIEWS)]
    app.select()
    app.arrange("table" if app.lister.view == "settings" else "split")
    if app.lister.view == "trend":
        app.detail.switch(app.detail.trend)


def show_pane(app: Host, index: int) -> None:
    app.detail.switch(app.detail.panes[index])
    if app.arrangement != "detail":
        app.arrange("split")


def toggle_bars(app: Host) -> None:
    was_on_bars = app.detail.diff.is_on_bars
    show_pane(app, 0)
    app.detail.diff.put_cursor_on_bars(not was_on_bars)
    app.detail.diff.screen.set_focus(app.detail.diff)


def next_worst(app: Host) -> None:
    show_pane(app, 0)
    app.detail.diff.next_worst()


def next_diff_mode(app: Host) -> None:
    show_pane(app, 0)
    app.detail.diff.next_mode()


def turn_slice(app: Host, slices: int) -> None:
    show_pane(app, 0)
    app.detail.diff.go_to(app.detail.diff.plane.turned(slices))


def ask_index(app: Host) -> None:
    diff = app.detail.diff
    show_pane(app, 0)
    examples = f"Shape {list(diff.plane.shape)}. An element such as 1,4,9, or a slice such as :,0,:"
    if diff.is_keyed:
        examples = "A key such as 1207, or a key and a column such as 1207,3"
    app.bottom.ask(Question("go to", examples, diff.go_to_text))
