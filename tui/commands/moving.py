"""Going to a row."""

from dataclasses import replace

from probe_tui.core.flow.copies import distinct_failing
from probe_tui.core.query.filter import Filter
from probe_tui.core.query.selection import neighbour, next_in_order
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.commands.host import Host
from probe_tui.tui.listings.calls import CallListing
from probe_tui.tui.styles import WARNING


def next_failing(app: Host, backwards: bool = False) -> None:
    results, row_filter = app.results, app.selection.filter
    table = results.table
    rows = distinct_failing(table, row_filter.mask(table)) if row_filter.tests else results.distinct_failing
    current = app.table.row
    if not backwards and not app.has_moved:
        current = None  # the first press must not skip a failing first row
    elif isinstance(listing := app.table.listing, CallListing):
        current = listing.row_to_search_from(app.table.cursor, backwards)
    row = next_in_order(table, rows, current, backwards)
    if row is None:
        matching = " matches the filter" if results.tally.failing else ""
        raise ProbeError(f"No failing row{matching}{'' if results.progress.done else ' so far'}")
    is_there = row == app.table.row
    app.jump_to(row)
    if current is None and is_there:
        app.bottom.say("This is the first failing tensor; n again for the next")
    elif current is not None and (table.position[row] <= table.position[current]) != backwards:
        app.bottom.say("The only failing tensor" if len(rows) == 1 else "Wrapped around")


def next_suspect(app: Host) -> None:
    shown = [suspect.focus for suspect in app.results.suspects]
    again = app.has_moved and app.table.row in shown
    show_suspect(app, (shown.index(app.table.row or 0) + 1) % len(shown) if again else 0)


def show_suspect(app: Host, index: int = 0) -> None:
    """While the scan runs, the cursor keeps to the top suspect until the user moves it."""
    suspects, done = app.results.suspects, app.results.progress.done
    shown = [suspect.focus for suspect in suspects]
    cleared = app.jump_to(shown[index]) if shown else ""
    app.explains_suspect = index == 0 and not done
    if not shown:
        app.bottom.say("No suspect: nothing differs" if done else "No suspect so far", WARNING)
        return
    site = app.results.table.call_site[suspects[index].row].rpartition("/")[2]
    words = (
        f"Suspect {index + 1} of {len(shown)}:",
        suspects[index].reason,
        f"At {site}." * bool(site),
        cleared,
    )
    app.bottom.say(" ".join(filter(None, words)), "bold")


def go_to_neighbour(app: Host, axis: str, direction: int) -> None:
    from probe_tui.core.query.layers import neighbouring_layer

    table, current = app.results.table, app.require_row()
    row = (
        neighbouring_layer(table, current, direction)
        if axis == "layer"
        else neighbour(table, current, axis, direction)
    )
    if row is None:
        raise ProbeError(f"No {'later' if direction > 0 else 'earlier'} {axis} holds this tensor")
    app.jump_to(row)


def jump_back(app: Host) -> None:
    while app.trail.jumps:
        spot, selection, app.lister.view = app.trail.jumps.pop()
        if (row := spot.find(app.results.table)) is not None:
            app.scopes.reveal(selection.scope)
            app.select(**vars(replace(selection, scope=app.scopes.scope)))
            if not app.table.go_to(row):
                app.go_to(row)
            app.table.moved()
            app.arrange("split" if app.arrangement == "overview" else app.arrangement)
            return
    raise ProbeError("There is no jump to go back from")


def drill_in(app: Host) -> None:
    listing = app.table.listing
    if app.arrangement == "overview":
        if (row := app.overview.row) is not None:
            app.detail.diff.aim_at(row, app.overview.indices)
            app.jump_to(row)
    elif app.scopes.has_focus:
        app.table.focus()
    elif app.detail.diff.has_focus and app.detail.diff.is_on_bars:
        app.detail.diff.slice_at_bar()
    elif (
        app.table.has_focus
        and isinstance(listing, CallListing)
        and listing.is_folded_summary(app.table.cursor)
    ):
        app.table.toggle()
    elif app.table.row is not None:
        app.arrange("split" if app.arrangement == "table" else app.arrangement)
        app.detail.pane.focus()


def go_back(app: Host) -> None:
    if app.arrangement != "split" or app.detail.has_focus_within:
        app.arrange("split")
        app.table.focus()
    elif app.detail.hand_pair is not None or app.detail.comparer.busy:
        app.detail.drop_hand_pair()
    elif app.selection.is_narrowed:
        app.select(filter=Filter(), failing_only=False)
    elif app.scopes.display:
        app.scopes.focus()
