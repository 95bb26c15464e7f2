"""Puts a lead into plain words."""

import numpy as np

from probe_tui.core.judge.blame import Blame, Lead, Suspect
from probe_tui.core.query.cells import cell
from probe_tui.core.query.notes import name_nonfinite, remark
from probe_tui.core.report.wording import counted, number
from probe_tui.core.table.columns import Evidence, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.slots import COLLECTIVE, Role


def to_suspect(table: Table, lead: Lead, is_source: bool) -> Suspect:
    brief, reason = _WORDINGS[lead.blame](table, lead)
    if not table["failing"][lead.row] and not is_source:
        reason += f", which is within {table.tolerance or 'rounding'}"
    if lead.repeats:
        reason += f". The same shows in {counted(lead.repeats, 'more place')}"
    title = table.text("call_name", lead.row) or table.text("name", lead.row)
    if lead.blame in (Blame.MISSING, Blame.UNREADABLE):
        title = table.text("name", lead.row)
    return Suspect(lead.row, lead.focus, is_source, title, brief, reason[0].upper() + reason[1:] + ".")


def _times(growth: float) -> str:
    return f"{growth:.1f}" if growth < 10 else f"{float(f'{growth:.2g}'):,.0f}"


def _slot(table: Table, row: int) -> str:
    """Such as "input 4"."""
    name, call = table.text("name", row), table.text("call_name", row)
    if not (call and name.startswith(f"{call}.")):
        return "it"
    return name[len(call) + 1 :].replace("kwargs.", "").replace("parameters.", "").replace(".", " ", 1)


def _what_differs(table: Table, row: int) -> str:
    note, error = str(cell(table, "note", row)), float(table["error"][row])
    if (
        table["verdict"][row] in (Verdict.DIFFERS, Verdict.CLOSE)
        and not table["explanation"][row]
        and error > 0
    ):
        if table["checksum_differs"][row]:
            return f"the checksums differ, and the statistics by {number(error, 2)}"
        size = f"error {number(error, 2)}"
        if table["budget"][row] == 0 and table["n_diff"][row] > 0:
            size = counted(int(table["n_diff"][row]), "unequal element")
        return f"{size}; {note}" if note else size
    return note or str(cell(table, "verdict", row))


def _call(table: Table, lead: Lead) -> tuple[str, str]:
    row = lead.row
    rows = table.rows_of_call(int(table["call"][row]), near=row)
    inputs = rows[np.isin(table["role"][rows], (Role.INPUT, Role.ARGUMENT))]
    before = "its inputs" if len(inputs) or table["forward"][row] >= 0 else "all rows before it"
    side = "test" if table["test_spoilt"][row] else "golden"
    if table["failing"][row] and table[f"{side}_spoilt"][row]:
        made = name_nonfinite(table[f"{side}_nonfinite"][row])
        whose = "" if table.single else f" in the {side} run"
        brief = table.text("explanation", row) or f"the first {made}"
        return brief, f"{before} are finite, yet it gives {made}{whose}" + f": {brief}" * bool(
            table["explanation"][row]
        )
    brief = _what_differs(table, row)
    if (lead.before or not table["failing"][row]) and table["error"][row] > 0:
        given = f"are off by {number(lead.before, 2)} at most" if lead.before else "agree"
        reason = f"the error grows {_times(lead.growth)} times here: {before} {given}, and its result has "
        note = cell(table, "note", row)
        reason += f"error {number(float(table['error'][row]), 2)}" + f" ({note})" * bool(note)
    else:
        reason = f"{before} agree, yet its result differs ({brief})"
    is_lone = table["golden_present"][inputs] != table["test_present"][inputs]
    is_argument = table["role"][inputs] == Role.ARGUMENT
    # A result that was paired with another op's says so in its remark. Their arguments are bound to differ.
    is_other_op = is_lone.all() and table["remark"][row] > 0
    lone = inputs[is_lone & is_argument & (not is_other_op)]
    for argument in lone[:2].tolist():
        side = "test" if table["test_present"][argument] else "golden"
        passed = (
            f"only the {side} run passes {_slot(table, argument)} = {table.text(f'{side}_text', argument)}"
        )
        brief, reason = passed, f"{reason}; {passed}"
    if lead.alias >= 0:
        site = table.text("call_site", lead.alias).rpartition("/")[2]
        first = f"{table.text('name', lead.alias)} ({_what_differs(table, lead.alias)})"
        reason += f". Inside it, that first shows in {first}" + f", at {site}" * bool(site)
    if lead.others:
        reason += f". So do the gradients of {lead.others:,} more modules, as if not zeroed or not averaged"
    if table["evidence"][row] == Evidence.STATISTICS and table["failing"][row] and len(inputs):
        reason += ". Statistics would hide an input whose elements were moved"
    if table["traits"][row] & COLLECTIVE:
        reason += ". It also takes input from any rank that was not compared"
    return brief, reason


def _argument(table: Table, lead: Lead) -> tuple[str, str]:
    brief = f"{_slot(table, lead.row)}: {cell(table, 'note', lead.row) or cell(table, 'verdict', lead.row)}"
    return brief, f"it is called with another argument ({brief}){_effect(table, lead)}"


def _effect(table: Table, lead: Lead) -> str:
    if lead.focus == lead.row or table.single or table["verdict"][lead.focus] == Verdict.PENDING:
        return ""
    return f", and its output {'fails' if table['failing'][lead.focus] else 'passes'}"


def _weight(table: Table, lead: Lead) -> tuple[str, str]:
    name = ".".join(filter(None, (table.text("module", lead.alias), _slot(table, lead.alias))))
    brief = f"{name}: {_what_differs(table, lead.row)}"
    reason = f"it uses a weight that differs ({brief}){_effect(table, lead)}"
    if table.single:
        reason = f"it uses a weight that is not finite ({brief})"
    if lead.others:
        reason += f". So do {counted(lead.others, 'other weight')}"
    earlier = table["step"] < table["step"][lead.row]
    if earlier.any() and not (earlier & table["failing"]).any():
        reason += ". Nothing failed in the step before: look at the optimizer"
        if table["verdict"][lead.row] == Verdict.DIFFERS and "noise" not in table:
            reason += ". A healthy Adam also magnifies the rounding of gradients near zero; --noise tells"
    elif lead.others and not earlier.any():
        reason += ": the runs do not start from the same model"
    return brief, reason


def _input(table: Table, lead: Lead) -> tuple[str, str]:
    brief = f"{_slot(table, lead.row)}: {_what_differs(table, lead.row)}"
    return (
        brief,
        f"no recorded call made this input ({brief}): it is data, a weight, or from an op not dumped",
    )


def _extra_call(table: Table, lead: Lead) -> tuple[str, str]:
    side = "test" if table["test_present"][lead.row] else "golden"
    brief = f"only the {side} run makes this call"
    if table[f"{side}_spoilt"][lead.row]:
        made = f"it gives the first {name_nonfinite(table[f'{side}_nonfinite'][lead.row])}"
        return f"{made}; {brief}", f"{brief}, and {made}"
    more = f" and {lead.others:,} beside it" * bool(lead.others)
    return brief, f"{brief}{more}; the runs agree before it and differ after it"


def _tensor(table: Table, lead: Lead) -> tuple[str, str]:
    brief = _what_differs(table, lead.row)
    if lead.others:
        return (
            brief,
            f"the first of {lead.others + 1:,} failing tensors, in no known order ({brief})",
        )
    return brief, f"nothing that it could come from fails ({brief})"


def _missing(table: Table, lead: Lead) -> tuple[str, str]:
    row = lead.row
    lacking = "golden" if table["test_present"][row] else "test"
    brief = table.text("remark", row) or f"the {lacking} run lacks it"
    for axis in ("rank", "step"):
        if table[axis][row] >= 0 and not table[f"{lacking}_present"][table[axis] == table[axis][row]].any():
            brief = f"the {lacking} run has no {axis} {table[axis][row]}"
    return brief, brief + f"; {counted(lead.others, 'more row')} without a partner" * bool(lead.others)


def _unreadable(table: Table, lead: Lead) -> tuple[str, str]:
    brief = remark(table, lead.row)
    return brief, f"it cannot be read: {brief}"


_WORDINGS = {
    Blame.CALL: _call,
    Blame.ARGUMENT: _argument,
    Blame.WEIGHT: _weight,
    Blame.INPUT: _input,
    Blame.EXTRA_CALL: _extra_call,
    Blame.TENSOR: _tensor,
    Blame.MISSING: _missing,
    Blame.UNREADABLE: _unreadable,
}
