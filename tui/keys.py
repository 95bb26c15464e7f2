"""Every command with its key: the one table behind the bindings, the help and the palette."""

from collections.abc import Sequence
from functools import partial

from probe_tui.tui.commands import by_hand, exporting, moving, outside, reading, replay, settings, viewing
from probe_tui.tui.commands.host import Command, Host
from probe_tui.tui.listings.calls import CallListing


def _pane(number: int, name: str, help: str = "") -> Command:
    return Command(
        "Detail", str(number), partial(viewing.show_pane, index=number - 1), help, "1 to 5", f"{name} pane"
    )


def _neighbours(keys: str, axis: str) -> tuple[Command, ...]:
    help = f"the same tensor, another {axis}"
    return tuple(
        Command(
            "Find",
            key,
            partial(moving.go_to_neighbour, axis=axis, direction=way),
            help * (way < 0),
            keys,
            f"{word} {axis}",
        )
        for key, way, word in zip(keys.split(), (-1, 1), ("previous", "next"), strict=True)
    )


# fmt: off
COMMANDS = (
    Command("Find", "s", moving.next_suspect, "the top suspect; again for the next"),
    Command("Find", "n", moving.next_failing, "next, previous failing tensor", "n N", "next failing tensor"),
    Command("Find", "N", partial(moving.next_failing, backwards=True), "", name="previous failing tensor"),
    *_neighbours("( )", "layer"),
    *_neighbours("< >", "rank"),
    *_neighbours("{ }", "step"),
    Command("Find", "ctrl+o", moving.jump_back, "back to before the last jump", "Ctrl+O"),
    Command("Find", "0", viewing.toggle_overview, "overview, with heat maps"),
    Command("Table", "/", viewing.ask_filter, "filter"),
    Command("Table", "f", viewing.toggle_failing, "failing rows only"),
    Command("Table", "a", viewing.toggle_flat, "all rows in a flat list"),
    Command("Table", "o", viewing.ask_sort, "sort"),
    Command("Table", "c", viewing.ask_columns, "choose columns"),
    Command("Table", "v", viewing.next_view, "view: tensors, ratio, trend, settings"),
    Command("Table", "m", viewing.toggle_modules, "group the tree by module"),
    Command("Table", "T", viewing.toggle_tree, "hide or show the tree"),
    _pane(1, "Diff", "Diff, Stats, Ratio, Trend, Call"),
    *map(_pane, (2, 3, 4, 5), ("Stats", "Ratio", "Trend", "Call")),
    Command("Detail", "z", viewing.zoom, "zoom the pane; again, the table"),
    Command("Detail", "b", viewing.toggle_bars, "Diff: pick a bar; Enter slices there"),
    Command("Detail", "w", viewing.next_worst, "Diff: the next-worst element"),
    Command("Detail", "d", viewing.next_diff_mode, "Diff: one side or gap, heat map, bits"),
    Command("Detail", ":", viewing.ask_index, "Diff: go to an index, slice or key"),
    Command("Detail", "[", partial(viewing.turn_slice, slices=-1), "Diff: another slice", "[ ]",
            "previous slice"),
    Command("Detail", "]", partial(viewing.turn_slice, slices=1), "", name="next slice"),
    Command("Try", "space", by_hand.toggle_bookmark, "bookmark the row", "Space"),
    Command("Try", "P", by_hand.compare_with_bookmark, "the bookmark's golden against this test"),
    Command("Try", "=", by_hand.ask_expression, "compare through an expression: test.T"),
    Command("Try", "t", settings.ask_tolerances, "tolerances"),
    Command("Try", "r", replay.replay_call, "replay the call: which side is wrong?"),
    Command("Try", "p", outside.open_prompt, "a Python prompt with this pair"),
    Command("Try", "E", outside.open_editor, "open the call site in your editor"),
    Command("Share", "e", exporting.ask_export, "export the rows shown"),
    Command("Share", "Y", exporting.copy_finding, "copy the finding"),
    Command("Share", "y", exporting.copy_snippet, "copy a snippet that loads the pair"),
    Command("Share", "x", replay.ask_script, "write a script that reproduces the call"),
    Command("Move", "enter", moving.drill_in, "drill in", "Enter"),
    Command("Move", "escape", moving.go_back, "go back, or clear the filter", "Esc"),
    Command("Other", "R", settings.reload, "reload the dumps"),
    Command("Other", "!", reading.show_notices, "notices about the dumps"),
    Command("Other", "ctrl+p", reading.show_palette, "all commands, by name", "Ctrl+P"),
    Command("Other", "?", reading.show_help, "help"),
    Command("Other", "q", lambda app: app.exit(), "quit", "q, Ctrl+C"),
)

_TABLE_HINTS = (
    ("n", "next failing"), ("/", "filter"), ("0", "overview"), ("v", "view"), ("e", "export"), ("b", "bars"),
    ("( )", "layer"), ("s", "suspects"), ("=", "try"), ("p", "python"), ("Y", "copy"), ("z", "zoom"),
    ("f", "failing"), ("o", "sort"),
)
_CURVE_HINTS = (
    ("s", "suspects"), ("{ }", "step"), ("z", "zoom"), ("n", "next failing"), ("/", "filter"),
    ("e", "export"), ("0", "overview"), ("t", "tolerances"), ("Y", "copy"),
)
_TREE_HINTS = (("Enter", "to the table"), ("← →", "fold"), ("m", "modules"), ("T", "hide"))
_OVERVIEW_HINTS = (("Enter", "go there"), ("Tab", "next part"), ("arrows", "move"), ("Esc", "back"))
# fmt: on

_MERGED = frozenset(
    f"command({at})" for at, command in enumerate(COMMANDS) if command.keys in set("nN()<>{}[]")
)


def may_merge(action: str) -> bool:
    """Whether it only moves, so that nobody misses its steps being drawn."""
    return action in _MERGED or action.startswith(("move(", "page(", "sideways("))


def hints_for(app: Host) -> Sequence[tuple[str, str]]:
    """For the last line of the screen, the most useful first."""
    own: Sequence[tuple[str, str]] = _TABLE_HINTS
    if app.detail.has_focus_within:
        own = (*app.detail.pane.key_hints, ("Esc", "back"), _TABLE_HINTS[0])
    elif app.arrangement == "overview":
        own = _OVERVIEW_HINTS
    elif app.scopes.has_focus:
        own = _TREE_HINTS
    elif app.detail.hand_pair is not None:
        own = (("Esc", "the row's own pair"), ("=", "try"), ("b", "bars"), ("p", "python"))
    elif app.results.table.setup.has_curves:
        own = _CURVE_HINTS
    elif isinstance(app.table.listing, CallListing):
        own = (*own[:6], ("← →", "fold"), ("a", "flat list"), *own[6:])
    elif app.lister.is_flat:
        own = (*own[:6], ("a", "calls"), *own[6:])
    return (*own, ("?", "help"), ("q", "quit"))
