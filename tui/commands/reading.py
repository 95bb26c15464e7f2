"""Pages to read: the help, and the notices."""

from itertools import accumulate

from rich.text import Text

from probe_tui.core.table.columns import Verdict, label
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.badges import badge
from probe_tui.tui.commands.host import Host
from probe_tui.tui.panes.base import grid, side_by_side
from probe_tui.tui.styles import BAD, KEY, plain
from probe_tui.tui.widgets.popups import Picker, Reader

_MOVES = (
    ("arrows, hjkl", "move; fold and unfold"),
    ("g G, PgUp PgDn", "first, last; a page"),
    ("Tab", "the next part of the screen"),
    ("h l", "in a flat list: more columns"),
    ("H L, ^ $", "in Diff: ten columns; the ends"),
    ("Ctrl+Z", "to the shell; fg comes back"),
)
_VERDICTS = {
    Verdict.IDENTICAL: "equal values",
    Verdict.CLOSE: "within the budget",
    Verdict.DIFFERS: "beyond it",
    Verdict.NONFINITE: "NaN or Inf that the other lacks",
    Verdict.SHAPE: "the shapes differ",
    Verdict.ONLY_GOLDEN: "missing in the test run",
    Verdict.ONLY_TEST: "missing in the golden run",
    Verdict.UNREADABLE: "a damaged file",
    Verdict.UNCHECKED: "cannot be judged; see its note",
    Verdict.FINITE: "one run: no NaN or Inf",
}
_MARKS = (
    ("◀", "the fault starts here"),
    ("!", "after + - ≠: this one fails"),
    ("*", "a value beyond the budget"),
    ("◆", "bookmarked"),
)
_FILTERS = (
    ("attn", "the name contains it"),
    ("layers.*.mlp", "a module, with a wildcard"),
    ("name:*.weight", "a column, with a wildcard"),
    ("/layer_\\d+/", "a regular expression"),
    ("step:1-3 rank:0", "all terms must hold"),
    ("rel_l2>1e-3", "any numeric column"),
    ("verdict:differs,shape", "either"),
    ("!failing", "! negates a term"),
)


def show_help(app: Host) -> None:
    sections: dict[str, list[tuple[Text, str]]] = {}
    for command in app.commands:
        if command.help:
            keys = command.shown_keys or command.keys
            sections.setdefault(command.section, []).append((plain(keys, KEY), command.help))
    sections["Move"] += [(plain(keys, KEY), words) for keys, words in _MOVES]
    sections["Verdicts"] = [
        (badge(v, v > Verdict.UNCHECKED, label(v)), words) for v, words in _VERDICTS.items()
    ]
    sections["Verdicts"] += [(plain(mark, BAD), words) for mark, words in _MARKS]
    sections["Filters"] = [(plain(example, KEY), words) for example, words in _FILTERS]

    def write(width: int) -> list[Text]:
        blocks = [[plain(title, "bold"), *grid(rows, (0, 1)), Text()] for title, rows in sections.items()]
        lengths = list(accumulate(map(len, blocks)))
        half = 1 + min(range(len(blocks)), key=lambda at: abs(2 * lengths[at] - lengths[-1]))
        columns = [[line for block in part for line in block][:-1] for part in (blocks[:half], blocks[half:])]
        return side_by_side(columns, width)

    app.push_screen(Reader("Help", write))


def show_palette(app: Host) -> None:
    by_help = {command.name or command.help: index for index, command in enumerate(app.commands)}
    choices = [(words, app.commands[index].keys) for words, index in by_help.items()]
    app.push_screen(
        Picker("Commands", choices), lambda words: app.action_command(by_help[words]) if words else None
    )


def show_notices(app: Host) -> None:
    notices = app.results.notices[:500]
    if not notices:
        raise ProbeError("No notices")
    app.push_screen(Reader("Notices", lambda _: [plain(f"• {notice}") for notice in notices]))
