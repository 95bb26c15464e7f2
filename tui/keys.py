"""Every command with its key: the one table behind the bindings, the help and the palette."""

from functools import partial

from probe_tui.tui.commands import exporting, moving, python, reading, replay, settings, viewing
from probe_tui.tui.commands.host import Command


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
    *_neighbours("< >", "rank"),
    *_neighbours("{ }", "step"),
    Command("Find", "0", viewing.toggle_overview, "overview"),
    Command("Table", "/", viewing.ask_filter, "filter"),
    Command("Table", "f", viewing.toggle_failing, "failing rows only"),
    Command("Table", "o", viewing.ask_sort, "sort"),
    Command("Table", "c", viewing.ask_columns, "choose columns"),
    Command("Table", "v", viewing.next_view, "view: tensors, ratio, trend, settings"),
    Command("Table", "m", viewing.toggle_modules, "group the tree by module"),
    Command("Table", "e", exporting.ask_export, "export the rows shown"),
    _pane(1, "Diff", "Diff, Stats, Ratio, Trend, Call"),
    *map(_pane, (2, 3, 4, 5), ("Stats", "Ratio", "Trend", "Call")),
    Command("Detail", "z", viewing.zoom, "zoom the pane; again, the table"),
    Command("Detail", "w", viewing.next_worst, "Diff: the next-worst element"),
    Command("Detail", "d", viewing.next_diff_mode, "Diff: change what is shown"),
    Command("Detail", ":", viewing.ask_index, "Diff: go to an index, slice or key"),
    Command("Detail", "[", partial(viewing.turn_slice, slices=-1), "Diff: another slice", "[ ]",
            "previous slice"),
    Command("Detail", "]", partial(viewing.turn_slice, slices=1), "", name="next slice"),
    Command("Detail", "r", replay.replay_call, "replay the call: which side is wrong?"),
    Command("Detail", "x", replay.ask_script, "write a script that reproduces it"),
    Command("Move", "enter", moving.drill_in, "drill in", "Enter"),
    Command("Move", "escape", moving.go_back, "go back, or clear the filter", "Esc"),
    Command("Other", "t", settings.ask_tolerances, "tolerances"),
    Command("Other", "R", settings.reload, "reload the dumps"),
    Command("Other", "p", python.open_prompt, "a Python prompt with this pair"),
    Command("Other", "y", python.copy_snippet, "copy a snippet that loads it"),
    Command("Other", "!", reading.show_notices, "notices about the dumps"),
    Command("Other", "ctrl+p", reading.show_palette, "all commands, by name", "Ctrl+P"),
    Command("Other", "?", reading.show_help, "help"),
    Command("Other", "q", lambda app: app.exit(), "quit", "q, Ctrl+C"),
)

TABLE_HINTS = (
    ("n", "next failing"), ("s", "suspects"), ("/", "filter"), ("e", "export"), ("0", "overview"),
    ("p", "python"), ("z", "zoom"), ("f", "failing"), ("o", "sort"), ("v", "view"), ("m", "modules"),
    ("t", "tolerances"),
)
TREE_HINTS = (("Enter", "to the table"), ("← →", "fold"), ("m", "modules"), ("n", "next failing"))
OVERVIEW_HINTS = (("Enter", "go there"), ("Tab", "next part"), ("arrows", "move"), ("Esc", "back"))
LAST_HINTS = (("?", "help"), ("q", "quit"))
# fmt: on
