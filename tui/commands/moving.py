"""Going to a row."""

from probe_tui.core.flow.copies import distinct_failing
from probe_tui.core.query.filter import Filter
from probe_tui.core.query.selection import neighbour, next_in_order
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.commands.host import Host
from probe_tui.tui.styles import WARNING


def next_failing(app: Host, backwards: bool = False) -> None:
    results, row_filter = app.results, app.selection.filter
    table = results.table
    rows = distinct_failing(table, row_filter.mask(table)) if row_filter.tests else results.distinct_failing
    current = app.table.row
    if not app.has_moved and not backwards:
        current = None  # the first press must not skip a failing first row
    row = next_in_order(table, rows, current, backwards)
    if row is None:
        matching = " matches the filter" if results.tally.failing else ""
        raise ProbeError(f"No failing row{matching}{'' if results.progress.done else ' so far'}")
    app.go_to(row)
    if current is not None and (table.position[row] <= table.position[current]) != backwards:
        app.bottom.say("The only failing tensor" if len(rows) == 1 else "Wrapped around")


def next_suspect(app: Host) -> None:
    shown = [suspect.focus for suspect in app.results.suspects]
    again = app.has_moved and app.table.row in shown
    show_suspect(app, (shown.index(app.table.row or 0) + 1) % len(shown) if again else 0)


def show_suspect(app: Host, index: int = 0) -> None:
    """While the scan runs, the cursor keeps to the top suspect until the user moves it."""
    suspects, done = app.results.suspects, app.results.progress.done
    shown = [suspect.focus for suspect in suspects]
    if shown:
        app.go_to(shown[index])
    app.follows_suspect = index == 0 and not done
    if not shown:
        app.bottom.say("No suspect: nothing differs" if done else "No suspect so far", WARNING)
        return
    site = app.results.table.call_site[shown[index]].rpartition("/")[2]
    app.bottom.say(
        f"Suspect {index + 1} of {len(shown)}: {suspects[index].reason}" + f" At {site}" * bool(site), "bold"
    )


def go_to_neighbour(app: Host, axis: str, direction: int) -> None:
    row = neighbour(app.results.table, app.require_row(), axis, direction)
    if row is None:
        raise ProbeError(f"No {'later' if direction > 0 else 'earlier'} {axis} holds this tensor")
    app.go_to(row)


def drill_in(app: Host) -> None:
    if app.arrangement == "overview":
        if (row := app.overview.row) is not None:
            app.go_to(row)
    elif app.scopes.has_focus:
        app.table.focus()
    elif app.table.row is not None:
        app.arrange("split" if app.arrangement == "table" else app.arrangement)
        app.detail.pane.focus()


def go_back(app: Host) -> None:
    if app.arrangement != "split" or app.detail.has_focus_within:
        app.arrange("split")
        app.table.focus()
    elif app.selection.filter.tests or app.selection.failing_only:
        app.select(filter=Filter(), failing_only=False)
    else:
        app.scopes.focus()
