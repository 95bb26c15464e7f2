"""Comparing what the dump's names do not pair: two rows, or a row through an expression."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from probe_tui.core.phrases import counted
from probe_tui.core.report.wording import place
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import DumpError, ProbeError, describe
from probe_tui.parsers.model.lazy import ArrayRef, LazyArray
from probe_tui.tui.commands.host import Host
from probe_tui.tui.styles import BAD
from probe_tui.tui.widgets.bottom import Question, remember

if TYPE_CHECKING:
    from probe_tui.core.engine.by_hand import HandPair

_EXAMPLES = (
    "test.T   test * 2   test[:, :64]   test.roll(1, 1)   golden.to(bf16)   golden[:, 1:] = test[:, :-1]"
)


def toggle_bookmark(app: Host) -> None:
    table = app.results.table
    is_set = app.trail.toggle_bookmark(table, app.require_row())
    app.select()
    count = counted(len(app.trail.bookmarks(table)), "bookmark")
    uses = ". P compares its golden with another row's test; the filter `bookmarked` lists all"
    app.bottom.say(f"Bookmarked{uses}" if is_set else f"Bookmark removed; {count} left")


def compare_with_bookmark(app: Host) -> None:
    from probe_tui.core.engine.by_hand import HandPair

    table, row = app.results.table, app.require_row()
    marked = app.trail.bookmarks(table)
    if not marked:
        raise ProbeError("First bookmark a row with Space, and then press P on the other")
    first = next((other for other in reversed(marked) if other != row), row)
    golden, test = _values(table, first, "golden"), _values(table, row, "test")
    is_apart = place(table, first) != place(table, row)
    names = [table.name[at] + f" ({place(table, at)})" * is_apart for at in (first, row)]
    pair = HandPair(golden, test, (names[0], names[1]), rows=(first, row), scale=float(table.scale[row]))
    show_hand_pair(app, pair, pair)


def ask_expression(app: Host) -> None:
    from probe_tui.core.engine.by_hand import HandPair
    from probe_tui.core.views.expressions import WORDS, apply_expression

    table, row, shown = app.results.table, app.require_row(), app.detail.hand_pair
    if shown is None:
        own = _values(table, row, "golden"), _values(table, row, "test")
        base = HandPair(*own, (table.name[row],) * 2, rows=(row,), scale=float(table.scale[row]))
    else:
        base = shown.base
    golden, test = _resolved(base.golden), _resolved(base.test)
    history = app.histories["expression"]

    def answer(text: str) -> None:
        if not (text := text.strip()):
            app.detail.drop_hand_pair()
            return
        first, second = apply_expression(text, golden, test)
        remember(history, text)
        show_hand_pair(app, base, replace(base, golden=first, test=second, layout=text))

    def complete(text: str) -> list[str]:
        word = re.split(r"\W", text)[-1]
        return [
            text + known[len(word) :] for known in WORDS if word and known.startswith(word) and known != word
        ]

    shapes = " and ".join(dict.fromkeys(str(list(array.shape)) for array in (golden, test)))
    text = "" if shown is None else shown.results.table.layout[0] * (not base.is_foreign)
    app.bottom.ask(Question("compare", f"Shape {shapes}. {_EXAMPLES}", answer, text, history, complete, True))


def show_hand_pair(app: Host, base: "HandPair", pair: "HandPair") -> None:
    """`base` is what a further expression starts from."""
    from probe_tui.core.engine.by_hand import compare_by_hand

    results = app.results
    if app.arrangement != "detail":
        app.arrange("split")
    if not app.detail.pane.shows_values:
        app.detail.switch(app.detail.diff)
    app.bottom.say("Comparing…")
    app.detail.compare(
        base,
        lambda: compare_by_hand(pair, results),
        app.bottom.hush,
        lambda problem: app.bottom.say(problem, BAD),
    )


def _values(table: Table, row: int, side: str) -> ArrayRef:
    """A row that only one run has stands for itself on either side."""
    pair = table.arrays(row)
    own, other = (pair.golden, pair.test) if side == "golden" else (pair.test, pair.golden)
    is_lone = not (table.golden.present[row] and table.test.present[row])
    if (array := own or (other if is_lone else None)) is None or pair.holds_signs:
        raise ProbeError(f"The dump holds no {side} values for {table.name[row]}")
    return array


def _resolved(array: ArrayRef) -> LazyArray:
    try:
        return array.resolve()
    except (OSError, DumpError) as error:
        raise ProbeError(f"The values cannot be read: {describe(error)}") from None
