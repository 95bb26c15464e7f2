"""The report, as text for people and as JSON for programs."""

import math
import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from probe_tui.core.phrases import counted
from probe_tui.core.printable import printable
from probe_tui.core.query.cells import cell
from probe_tui.core.query.ratios import abnormal_ops
from probe_tui.core.query.selection import Scope
from probe_tui.core.query.tally import Tally
from probe_tui.core.report.curves import record_option, text_plots, what_to_record
from probe_tui.core.report.headline import headline
from probe_tui.core.report.logits import logits_of, logits_row
from probe_tui.core.report.results import Results
from probe_tui.core.report.wording import SYMBOLS, place
from probe_tui.core.table.columns import ROW_COLUMNS, SIDES, Verdict, label
from probe_tui.core.table.setup import run_labels
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.notices import LossNotice

MAX_NOTICES = 20
MAX_MATRIX_LINES = 40
MAX_MATRIX_COLUMNS = 10
_ONE_SIDED = (Verdict.FINITE, Verdict.UNCHECKED, Verdict.UNREADABLE, Verdict.NONFINITE)
_TWO_SIDED = tuple(verdict for verdict in Verdict if verdict not in (Verdict.PENDING, Verdict.FINITE))


def counts_by_verdict(results: Results) -> dict[str, int]:
    """Every verdict that this kind of comparison can give, zeros included."""
    verdicts = _ONE_SIDED if len(results.table.sides) == 1 else _TWO_SIDED
    return {label(verdict): results.tally.of(verdict) for verdict in verdicts}


def json_report(results: Results) -> dict[str, Any]:
    suspects = [_json_row(results.table, s.row) | {"reason": s.reason} for s in results.suspects]
    first, logits = results.first_difference, logits_of(results.table, logits_row(results.table))
    return {
        "status": "fail" if results.tally.failing else "pass",
        "summary": headline(results),
        **dict(zip_longest(SIDES, (str(run.path) for run in results.runs))),
        "counts": counts_by_verdict(results),
        "failing": results.tally.failing,
        "suspects": suspects,
        "first_difference": None if first is None else _json_row(results.table, first),
        "logits": logits and {name: _strict(value) for name, value in logits._asdict().items()},
        "changed_settings": {s.name: [s.golden, s.test] for s in results.settings if s.changed},
        "abnormal_ops": _marked_ops(results.table),
        "notices": list(results.notices),
        **({"record_steps": record_option(results)} if results.table.setup.has_curves else {}),
    }


def _json_row(table: Table, row: int) -> dict[str, Any]:
    return {name: _strict(cell(table, name, row)) for name in ROW_COLUMNS}


def _strict(value: Any) -> Any:
    """JSON has no infinity."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def text_report(results: Results) -> str:
    sections = (
        [headline(results)],
        [*_runs(results), _counts(results)],
        _matrix(results),
        _suspects(results),
        *((*text_plots(results), what_to_record(results)) if results.table.setup.has_curves else ()),
        _first_difference(results),
        _logits(results.table),
        _changed_settings(results),
        _abnormal_ops(results),
        _notices(results.notices),
        [f"FAIL: {counted(results.tally.failing, 'failing row')}" if results.tally.failing else "PASS"],
    )
    texts = ("\n".join(printable(line).rstrip() for line in section) for section in sections)
    return "\n\n".join(filter(None, texts))


def _runs(results: Results) -> Iterator[str]:
    labels = run_labels(len(results.runs))
    return (
        f"{label or 'run':<8}{run.path} ({run.format})"
        for label, run in zip(labels, results.runs, strict=True)
    )


def _counts(results: Results) -> str:
    shown = [v for v in reversed(Verdict) if results.tally.of(v) or v == Verdict.UNCHECKED]
    counts = "   ".join(f"{SYMBOLS[v]} {results.tally.of(v):,} {label(v)}" for v in shown)
    return f"{'rows':<8}{results.tally.total:,}:   {counts}"


def _matrix(results: Results) -> Iterator[str]:
    """A line for each step and rank, a column for each category."""
    tallies = results.tallies
    places = [scope for scope in tallies if scope.rank is not None and scope.category is None]
    if not places:
        return
    codes = results.table.category.codes[results.table.order]
    firsts = np.sort(np.unique(codes, return_index=True)[1])[:MAX_MATRIX_COLUMNS]
    categories = [results.table.category.values[code] for code in codes[firsts].tolist()]
    shown = places
    if len(places) > MAX_MATRIX_LINES:
        shown = ([scope for scope in places if tallies[scope].failing] or places)[:MAX_MATRIX_LINES]
    grid = [["step", "rank", *categories]]
    for scope in shown:
        numbers = (str(n) if n is not None and n >= 0 else "" for n in (scope.step, scope.rank))
        grid.append(
            [*numbers, *(_matrix_cell(tallies.get(Scope(scope.step, scope.rank, c))) for c in categories)]
        )
    columns = [column for column in zip(*grid, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for line in zip(*columns, strict=True):
        yield "   ".join(text.ljust(width) for text, width in zip(line, widths, strict=True))
    if hidden := len(places) - len(shown):
        failing = sum(bool(tallies[s].failing) for s in places) - sum(bool(tallies[s].failing) for s in shown)
        yield f"and {hidden:,} more, of which {failing:,} fail"


def _matrix_cell(tally: Tally | None) -> str:
    if tally is None:
        return ""
    return f"{SYMBOLS[tally.worst]} " + (
        f"{tally.failing}/{tally.total}" if tally.failing else str(tally.total)
    )


def _suspects(results: Results) -> Iterator[str]:
    table = results.table
    if results.suspects:
        yield "Suspects" if results.tally.failing else "Where the error grows most"
    for index, suspect in enumerate(results.suspects, 1):
        where = place(table, suspect.row)
        yield f"{index:>3}. {where}{': ' * bool(where)}{suspect.title}{' (source)' * suspect.is_source}"
        yield from (
            f"     {line}"
            for line in textwrap.wrap(suspect.reason, 94, break_long_words=False, break_on_hyphens=False)
        )
        if site := _site(table, suspect.row):
            yield f"     at {site}"


def _site(table: Table, row: int) -> str:
    """The line of code, or else where in the dump the row stands."""
    if site := table.call_site[row]:
        stack = table.test.stack[row] or table.golden.stack[row]
        return stack.partition("\n")[0] if stack.startswith(site) else site
    return str(cell(table, "test_source", row) or cell(table, "golden_source", row))


def _first_difference(results: Results) -> Iterator[str]:
    if (row := results.first_difference) is not None:
        where = place(results.table, row)
        yield f"First row that differs at all: {where}{': ' * bool(where)}{results.table.name[row]}"


def _logits(table: Table) -> list[str]:
    logits = logits_of(table, logits_row(table))
    return (
        textwrap.wrap(f"Logits, {logits.name}: {logits.in_full}", 98, subsequent_indent="  ")
        if logits
        else []
    )


def _changed_settings(results: Results) -> Iterator[str]:
    changed = [setting for setting in results.settings if setting.changed]
    if changed:
        yield "Changed settings"
    for setting in changed[:MAX_NOTICES]:
        yield f"  {setting.name}: {setting.golden or '(unset)'} → {setting.test or '(unset)'}"
    if len(changed) > MAX_NOTICES:
        yield f"  and {len(changed) - MAX_NOTICES:,} more; see --view settings"


def _marked_ops(table: Table) -> list[str]:
    return [] if table.setup.has_curves else abnormal_ops(table)


def _abnormal_ops(results: Results) -> list[str]:
    ops = ", ".join(_marked_ops(results.table))
    return (
        ["Ops with marked rows (--view ratio)", *(f"  {line}" for line in textwrap.wrap(ops, 96))]
        if ops
        else []
    )


def _notices(notices: tuple[str, ...]) -> Iterator[str]:
    if notices:
        yield "Notices"
    losses_first = sorted(notices, key=lambda notice: not isinstance(notice, LossNotice))
    yield from (f"  - {notice}" for notice in losses_first[:MAX_NOTICES])
    if len(notices) > MAX_NOTICES:
        yield f"  and {len(notices) - MAX_NOTICES:,} more; --json lists them all"
