"""The sentences of `--replicas`."""

from collections.abc import Iterator

import numpy as np

from probe_tui.core.judge.blame import Lead
from probe_tui.core.match.replicas.rows import ALONE, RUNNING, SHARDED
from probe_tui.core.phrases import counted, format_numbers, number
from probe_tui.core.query.cells import cell
from probe_tui.core.table.columns import Doubt, Evidence, Verdict, label
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import first_of

_NAMED = 3
_MAY_BE_SHARDED = "may be a shard that starts equal on all ranks, as a bias of zeros does"


def describe_disagreement(table: Table, lead: Lead) -> tuple[str, str]:
    """A few words, and the whole reason."""
    row = lead.row
    same_weight = table.name.codes == table.name.codes[row]
    beside = (
        same_weight & (table.step == table.step[row]) & (table.reference_rank == table.reference_rank[row])
    )
    odd = table.rank[beside & table.failing].tolist()
    usual = [int(table.reference_rank[row]), *table.rank[beside & ~table.failing].tolist()]
    brief = f"{_ranks(odd)} differ{'s' * (len(odd) == 1)} from {_ranks(usual)}"
    reason = f"{brief} ({_difference(table, row)})"
    if len(usual) <= len(odd):
        reason += ". No majority tells which is wrong"
    earlier = table.step[same_weight & (table.step < table.step[row]) & (table.verdict <= Verdict.CLOSE)]
    if len(earlier):
        reason += f". They agreed at step {earlier.max()}: see whether its gradient is reduced across ranks"
    elif table.step[row] >= 0:
        reason += ". They may have parted before this step"
    return brief, reason


def _ranks(ranks: list[int]) -> str:
    return f"rank{'s' * (len(set(ranks)) > 1)} {format_numbers(ranks)}"


def _difference(table: Table, row: int) -> str:
    parts = [str(cell(table, "note", row))]
    if table.n_diff[row] > 0 and table.max_abs[row] > 0:
        size = number(float(table.max_abs[row]), 2)
        parts.insert(
            0, f"{int(table.n_diff[row]):,} of {counted(int(table.numel[row]), 'element')}, by up to {size}"
        )
    elif table.evidence[row] == Evidence.STATISTICS and table.verdict[row] == Verdict.DIFFERS:
        parts.insert(0, "in its statistics")
    return "; ".join(filter(None, parts))


def where_ranks_part(table: Table, lead: Lead, weights: int) -> str:
    """The first line of a failure. `weights` is the number of those that fail."""
    step = f" at step {table.step[lead.row]}" * bool(table.step[lead.row] >= 0)
    line = f"The ranks part{step} in {table.name[lead.row]}: {describe_disagreement(table, lead)[0]}"
    line += f"; {counted(weights - 1, 'more weight')} too" * (weights > 1)
    damaged = np.count_nonzero(table.verdict == Verdict.UNREADABLE)
    return line + f"; {damaged:,} unreadable" * bool(damaged)


def all_agree(table: Table) -> str:
    """The first line of a pass."""
    agrees = np.isin(table.verdict, (Verdict.IDENTICAL, Verdict.CLOSE))
    ranks = np.union1d(table.rank[agrees], table.reference_rank[agrees]).tolist()
    steps = np.unique(table.step[agrees & (table.step >= 0)])
    evidence = " and ".join(label(Evidence(int(kind))) for kind in np.unique(table.evidence[agrees])[::-1])
    within = f" within {table.setup.tolerance}" * bool(table.setup.tolerance)
    line = f"{_ranks(ranks).capitalize()} agree{within} in {counted(_agreeing_weights(table), 'weight')}"
    return line + f" at {counted(len(steps), 'step')}" * bool(len(steps)) + f", judged by {evidence}"


def not_judged(table: Table) -> Iterator[str]:
    """For the first line."""
    if names := _names(table, _unjudged(table)):
        yield f"{len(names):,} not judged, such as {names[0]}"


def why_not_judged(table: Table) -> Iterator[str]:
    """A notice for each cause."""
    unchecked = _unjudged(table)
    causes = {words: table.remark.map(words.__eq__) for words in (SHARDED, ALONE, RUNNING)}
    causes[_MAY_BE_SHARDED] = table.doubt == Doubt.SHARD
    for words, rows in causes.items():
        if names := _names(table, unchecked & rows):
            yield f"{counted(len(names), 'weight')} not judged ({first_of(names, _NAMED)}): {words}"


def why_no_replicas(table: Table) -> str:
    """Empty if any weight was judged."""
    if _agreeing_weights(table):
        return ""
    if not len(table):
        return "the run holds no weights; dump the modules with their parameters, or give checkpoints"
    if table.remark.map(SHARDED.__eq__).any():
        return (
            "no weight could be judged: the ranks differ in them from the first step on. "
            "Either they are sharded, or the ranks did not start from one model"
        )
    return "no weight could be judged: no two ranks hold values or statistics of the same one"


def _agreeing_weights(table: Table) -> int:
    """One that was equal only while it was all zeros does not count."""
    agrees = np.isin(table.verdict, (Verdict.IDENTICAL, Verdict.CLOSE))
    return len(np.setdiff1d(table.name.codes[agrees], table.name.codes[_unjudged(table)]))


def _unjudged(table: Table) -> Array:
    """The unchecked rows of each weight's last step. Replicas that have parted do not meet again."""
    last = np.full(len(table.name.values), -1)
    np.maximum.at(last, table.name.codes, table.step)
    rows: Array = (table.verdict == Verdict.UNCHECKED) & (table.step == last[table.name.codes])
    return rows


def _names(table: Table, chosen: Array) -> list[str]:
    return list(dict.fromkeys(table.name.take(table.in_order(chosen)).tolist()))
