"""The finding as Markdown, for a colleague or a bug report. Text from a dump never becomes markup."""

import re
from collections.abc import Iterator, Sequence

from probe_tui.core.phrases import number
from probe_tui.core.printable import printable
from probe_tui.core.query.cells import cell
from probe_tui.core.report.headline import headline
from probe_tui.core.report.logits import logits_of, logits_row
from probe_tui.core.report.reopening import reopening_command
from probe_tui.core.report.results import Results
from probe_tui.core.report.summary import counts_by_verdict
from probe_tui.core.report.wording import place
from probe_tui.core.table.columns import STATISTICS
from probe_tui.core.table.setup import run_labels
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.notices import LossNotice

_UNSET = "(unset)"
_SUSPECTS, _SETTINGS, _NOTICES = 3, 10, 5
_FIGURES = (
    "error",
    "budget",
    "input_error",
    "growth",
    "rel_l2",
    "max_abs",
    "worst_index",
    "cosine",
    "similarity",
)
_INDEX = re.compile(r"(\[[0-9,: ]*\])(?![(\[:])")  # no link, so it can stay readable
# An underscore inside a word is no markup, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")


def finding_markdown(results: Results, row: int | None, by_hand: Table | None = None) -> str:
    """With the figures of this row, those of a pair made from it, and the command that reopens it."""
    table = results.table
    sections = [
        [f"**{_text(headline(results))}**"],
        ["The comparison was not finished."] * (not results.progress.done),
        list(_suspects(results)),
        *([] if row is None else _row(table, row)),
        *([] if by_hand is None else [["Compared by hand:"], *_row(by_hand, 0)]),
        [f"In {_code(logits.name)}, {_text(logits.in_full)}."]
        if (logits := logits_of(table, logits_row(table)))
        else [],
        list(_context(results)),
    ]
    if command := reopening_command(results, row):
        fence = _ticks(command, 3)
        sections.append([f"{fence}sh", command, fence])
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _text(text: str) -> str:
    pieces = _INDEX.split(printable(text))
    pieces[::2] = [_MARKUP.sub(lambda found: f"\\{found[0]}", piece) for piece in pieces[::2]]
    return "".join(pieces)


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(text: str) -> str:
    ticks, space = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def _suspects(results: Results) -> Iterator[str]:
    table = results.table
    for index, suspect in enumerate(results.suspects[: _SUSPECTS * bool(results.tally.failing)], 1):
        where, site = place(table, suspect.row), table.call_site[suspect.row]
        line = f"{index}. {_code(suspect.title)}{f' ({where})' * bool(where)}: {_text(suspect.reason)}"
        yield line + f" Called at {_code(site)}." * bool(site)


def _row(table: Table, row: int) -> list[list[str]]:
    def shown(column: str) -> str:
        value = cell(table, column, row)
        return _text(value) if isinstance(value, str) else number(value, 6 if column == "cosine" else 4)

    where, names = place(table, row), dict.fromkeys(filter(None, (table.name[row], table.test_name[row])))
    title = f"{' against '.join(map(_code, names))}{f' ({where})' * bool(where)}: {shown('verdict')}"
    remarks = "".join(f"; {text}" for text in map(shown, ("note", "layout")) if text)
    if table.scalar[row]:
        return [[f"{title}{remarks}."]]
    figures = [name for name in _FIGURES if shown(name)]
    own = ("shape", "dtype", *STATISTICS, "nan", "inf")
    by_side = [name for name in own if any(shown(f"{side.name}_{name}") for side in table.sides)]
    sides = [
        [side.label or "run", *(shown(f"{side.name}_{name}") for name in by_side)] for side in table.sides
    ]
    return [
        [f"{title}{remarks}."],
        _table(figures, [list(map(shown, figures))]) * bool(figures),
        _table(["", *by_side], sides) * bool(by_side),
    ]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]


def _context(results: Results) -> Iterator[str]:
    for label, run in zip(run_labels(len(results.runs)), results.runs, strict=True):
        yield f"- {label or 'run'}: {_code(str(run.path))} ({_text(run.format)})"
    counts = ", ".join(f"{count:,} {name}" for name, count in counts_by_verdict(results).items() if count)
    yield f"- {results.tally.failing:,} of {results.tally.total:,} rows fail; {counts}"
    changed = [setting for setting in results.settings if setting.changed]
    for setting in changed[:_SETTINGS]:
        yield f"- changed {_text(f'{setting.name}: {setting.golden or _UNSET} → {setting.test or _UNSET}')}"
    losses = [notice for notice in results.notices if isinstance(notice, LossNotice)]
    yield from (f"- notice: {_text(notice)}" for notice in losses[:_NOTICES])
    if more := len(changed[_SETTINGS:]) + len(losses[_NOTICES:]):
        yield f"- and {more:,} more changed settings and notices"
