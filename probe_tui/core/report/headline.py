"""The one line that answers the user's question."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from probe_tui.core.judge.blame import Blame
from probe_tui.core.phrases import counted
from probe_tui.core.report.closeness import blind_from, closeness
from probe_tui.core.report.curves import curve_headline
from probe_tui.core.report.findings import has_lone_keys
from probe_tui.core.report.logits import logits_of, logits_row
from probe_tui.core.report.pairing import how_paired
from probe_tui.core.report.reasons import Suspect
from probe_tui.core.report.replays import all_right, who_is_wrong
from probe_tui.core.report.replicas import all_agree, not_judged, where_ranks_part
from probe_tui.core.report.results import Results
from probe_tui.core.report.training import drift, rerouted_tokens
from probe_tui.core.report.wording import place
from probe_tui.core.table.columns import Evidence, Verdict, label
from probe_tui.core.table.setup import Task
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.notices import (
    FirstLineNotice,
    LittlePairsNotice,
    LossNotice,
    SamePathNotice,
    first_of,
)

_QUOTED = 2  # the last ones, since that on the files which were not read comes last
_NAMED_SETTINGS = 3


@lru_cache(maxsize=1)
def headline(results: Results) -> str:
    if results.table.setup.has_curves:
        return curve_headline(results, _caveats(results))
    return _HEADLINES[results.table.setup.task](results)


def _of_replay(results: Results) -> str:
    table, faults = results.table, results.diagnosis.faults
    if results.suspects:
        suspect = results.suspects[0]
        if not faults:
            return f"Unreadable: {suspect.brief}"
        more = f", and {counted(faults - 1, 'more call')}" * (faults > 1)
        return f"{who_is_wrong(table)} at {_located(table, suspect)}{more}"
    if not results.progress.done:
        line = "Replaying…"
    elif gap := results.why_inconclusive:
        line = gap[0].upper() + gap[1:]
    else:
        line = all_right(table)
    return "; ".join([line, *_caveats(results)])


def _of_replicas(results: Results) -> str:
    table, leads, faults = results.table, results.diagnosis.sources, results.diagnosis.faults
    if leads:
        return (
            where_ranks_part(table, leads[0], faults)
            if faults
            else f"Unreadable: {results.suspects[0].brief}"
        )
    if not results.progress.done:
        return "Nothing fails so far" if results.tally.judged else "Reading…"
    gap = results.why_inconclusive
    return "; ".join([gap[:1].upper() + gap[1:] or all_agree(table), *not_judged(table), *_caveats(results)])


def _of_runs(results: Results) -> str:
    table, tally = results.table, results.tally
    if tally.failing:
        return _where_it_starts(results)
    if not results.progress.done:
        return "Nothing fails so far" if tally.judged else "Reading…"
    if not len(table) and (lost := next((it for it in results.notices if isinstance(it, LossNotice)), None)):
        return f"Nothing could be judged: {lost}"
    if results.why_inconclusive:
        return "Nothing could be judged: the dumps hold no values, statistics or checksums that pair up"
    rows = counted(tally.judged, "row")
    lone = tally.of(Verdict.ONLY_GOLDEN) + tally.of(Verdict.ONLY_TEST)
    unjudged = {
        "in one run only": lone,
        "in another shape": tally.of(Verdict.SHAPE),
        "unchecked": tally.of(Verdict.UNCHECKED),
    }
    rest = "".join(f"; {part}" for part in how_paired(table))
    rest += "".join(f"; {count:,} {words}" for words, count in unjudged.items() if count)
    if tables := int(has_lone_keys(table).sum()):
        rest += f"; {counted(tables, 'table')} with keys in one run only"
    # A narrow screen cuts the end off, so what was not judged comes first.
    parts = (
        *blind_from(table),
        *rerouted_tokens(table),
        *_caveats(results),
        *closeness(table),
        *drift(table),
        *_logits(table),
    )
    rest += "".join(f"; {part}" for part in parts)
    if tally.of(Verdict.FINITE):
        return f"No NaN or Inf in {rows}{rest}"
    agreeing = np.isin(table.verdict, (Verdict.IDENTICAL, Verdict.CLOSE))
    tensors = agreeing & ~table.scalar
    kinds = np.unique(table.evidence[tensors if tensors.any() else agreeing])[::-1]
    evidence = " and ".join(label(Evidence(int(kind))).replace("sample", "printed samples") for kind in kinds)
    if tally.of(Verdict.CLOSE):
        claim = f"The runs agree within {table.setup.tolerance or 'rounding'}"
    elif tables or lone or tally.of(Verdict.SHAPE):
        claim = "The runs agree where they pair"
    elif (
        (table.layout.is_set | table.is_port).any()
        or tally.of(Verdict.UNCHECKED)
        or has_losses(results)
        or _changed_settings(results)
    ):
        claim = "What was compared is equal"
    else:
        claim = "The runs are identical"
    return f"{claim}: {rows}, judged by {evidence}{rest}"


def has_losses(results: Results) -> bool:
    """Whether something was damaged or left out."""
    return any(isinstance(notice, LossNotice) for notice in results.notices)


def _changed_settings(results: Results) -> list[str]:
    """Their names, first those that both runs state."""
    changed = [setting for setting in results.settings if setting.changed]
    return [s.name for s in sorted(changed, key=lambda s: s.golden is None or s.test is None)]


def _caveats(results: Results) -> Iterator[str]:
    """What makes a pass worth less than it seems."""
    quoted = [notice for notice in results.notices if isinstance(notice, FirstLineNotice)][-_QUOTED:]
    yield from quoted
    if changed := _changed_settings(results):
        yield f"{counted(len(changed), 'changed setting')}: {first_of(changed, _NAMED_SETTINGS)}"
    if any(isinstance(notice, SamePathNotice) for notice in results.notices):
        yield "both are the same path"
    if losses := sum(isinstance(notice, LossNotice) for notice in results.notices) - len(quoted):
        yield f"{counted(losses, 'notice')} of damaged or left-out data"


def _where_it_starts(results: Results) -> str:
    table, faults = results.table, results.diagnosis.faults
    if unpaired := [notice for notice in results.notices if isinstance(notice, LittlePairsNotice)]:
        return f"Little pairs up: {unpaired[0]}"
    suspect = results.suspects[0]
    start = "Starts" if results.progress.done else "So far, starts"
    if table.verdict[suspect.row] == Verdict.UNREADABLE:
        return f"Unreadable: {suspect.brief}"
    more = f", and in {counted(faults - 1, 'more place')}" * (faults > 1)
    if damaged := results.tally.of(Verdict.UNREADABLE):
        more += f"; {damaged:,} unreadable"
    where = place(table, suspect.row)
    line = f"{start} at {suspect.known_as}: {suspect.brief}" + f" ({where})" * bool(where)
    if (lead := results.diagnosis.sources[0]).blame == Blame.RANKED:
        many = f"{lead.others + 1:,} weights differ by noise, as after quantisation"
        line = f"{many}; most at {suspect.known_as}: {suspect.brief}"
    return "; ".join([line + more, *_logits(table, suspect.row), *how_paired(table)])


def _logits(table: Table, fault: int | None = None) -> list[str]:
    """Those of a step before the fault say nothing about it."""
    row = logits_row(table)
    if (
        row is not None
        and fault is not None
        and table.step[row] < table.step[fault] + bool(table.part[fault])
    ):
        return []
    return [logits.brief] if (logits := logits_of(table, row)) else []


def _located(table: Table, suspect: Suspect) -> str:
    where = place(table, suspect.row)
    return f"{where}{': ' * bool(where)}{suspect.title} ({suspect.brief})"


_HEADLINES = {
    Task.COMPARE: _of_runs,
    Task.EXAMINE: _of_runs,
    Task.REPLAY: _of_replay,
    Task.REPLICAS: _of_replicas,
}
