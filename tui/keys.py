"""Every command with its keys: the one table behind the bindings and the help."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from probe_tui.tui.commands import exporting, moving, reading, viewing

if TYPE_CHECKING:
    from probe_tui.tui.app import Explorer


class Command(NamedTuple):
    section: str
    keys: str  # as Textual names them
    shown_keys: str  # empty if the help's previous line covers it
    help: str
    run: Callable[["Explorer"], object]


COMMANDS = (
    Command("Find", "s", "s", "the top suspect; again for the next", moving.next_suspect),
    Command("Find", "n", "n N", "next, previous failing tensor", moving.next_failing),
    Command("Find", "N", "", "previous failing tensor", partial(moving.next_failing, backwards=True)),
    Command("Table", "slash", "/", "filter", viewing.ask_filter),
    Command("Table", "f", "f", "failing rows only", viewing.toggle_failing),
    Command("Table", "o", "o", "sort", viewing.ask_sort),
    Command("Table", "v", "v", "the next view", viewing.next_view),
    Command("Table", "e", "e", "export the rows shown", exporting.ask_export),
    Command("Move", "enter", "Enter, Esc", "drill in; go back, or clear the filter", moving.drill_in),
    Command("Move", "escape", "", "go back", moving.go_back),
    Command("Detail", "1", "1 to 4", "Diff, Stats, Ratio, Trend", partial(viewing.show_pane, index=0)),
    Command("Detail", "2", "", "Stats pane", partial(viewing.show_pane, index=1)),
    Command("Detail", "3", "", "Ratio pane", partial(viewing.show_pane, index=2)),
    Command("Detail", "4", "", "Trend pane", partial(viewing.show_pane, index=3)),
    Command("Detail", "d", "d", "Diff: change what is shown", viewing.next_diff_mode),
    Command("Detail", "colon", ":", "Diff: go to an index or slice", viewing.ask_index),
    Command(
        "Detail",
        "right_square_bracket",
        "[ ]",
        "Diff: previous, next slice",
        partial(viewing.turn_slice, slices=1),
    ),
    Command(
        "Detail", "left_square_bracket", "", "Diff: previous slice", partial(viewing.turn_slice, slices=-1)
    ),
    Command("Other", "exclamation_mark", "!", "notices about the dumps", reading.show_notices),
    Command("Other", "question_mark", "?", "this help", reading.show_help),
    Command("Other", "q", "q, Ctrl+C", "quit", lambda app: app.exit()),
)

TABLE_HINTS = (
    ("n", "next failing"),
    ("/", "filter"),
    ("e", "export"),
    ("Enter", "look in"),
    ("f", "failing"),
    ("o", "sort"),
    ("v", "view"),
)
TREE_HINTS = (
    ("Enter", "to the table"),
    ("← →", "fold"),
    ("n", "next failing"),
    ("/", "filter"),
    ("e", "export"),
)
LAST_HINTS = (("?", "help"), ("q", "quit"))
