"""Puts a lead into plain words."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.judge.allowance import LIMIT
from probe_tui.core.judge.blame import MAX_SUSPECTS, Blame, Diagnosis, Lead
from probe_tui.core.judge.op_table import PRODUCTS, op_kind
from probe_tui.core.judge.precision import PRECISIONS
from probe_tui.core.judge.ranking import ranked_weights
from probe_tui.core.phrases import counted, number, times
from probe_tui.core.query.cells import cell
from probe_tui.core.query.notes import name_nonfinite
from probe_tui.core.report.gradients import undivided_loss
from probe_tui.core.report.replays import describe_replay
from probe_tui.core.report.replicas import describe_disagreement
from probe_tui.core.report.unpaired import renamed_twin
from probe_tui.core.report.updates import describe_update
from probe_tui.core.report.wording import FIGURE_NAMES
from probe_tui.core.table.columns import Evidence, Figure, Order, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.calls import COLLECTIVE, MODULE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.signatures import argument_name
from probe_tui.parsers.model.slots import Part, Role

_TF32 = "that is the size of TF32 rounding: if a run used it, pass --precision tf32"
_FIGURES = {Figure.SLOPE: " in golden's own direction"} | {
    figure: f" in its {name}" for figure, name in FIGURE_NAMES.items() if name.startswith("worst")
}
_ORDERS = {
    Order.NONE: "in no known order",
    Order.FILE: "in no known order",
    Order.NUMBERS: "whose order within the layer is unknown",
    Order.UNKNOWN: "whose order is unknown",
}


@dataclass(frozen=True)
class Suspect:
    row: int
    focus: int  # the row that shows the damage best
    is_source: bool
    title: str  # the call or the tensor, as the dump names it
    known_as: str  # as the user does
    brief: str  # a few words, for the first line
    reason: str


def list_suspects(diagnosis: Diagnosis) -> tuple[Suspect, ...]:
    leads = [*diagnosis.sources, *diagnosis.runners_up][:MAX_SUSPECTS]
    with np.errstate(all="ignore"):  # a norm can be zero or unknown
        return tuple(
            _suspect(diagnosis.table, lead, at < len(diagnosis.sources)) for at, lead in enumerate(leads)
        )


def _suspect(table: Table, lead: Lead, is_source: bool) -> Suspect:
    title = table.call_name[lead.row] or table.name[lead.row]
    if lead.blame == Blame.REPLAY:
        return Suspect(lead.row, lead.focus, is_source, title, title, *_replayed(table, lead.row))
    if lead.blame == Blame.UPDATE:
        known_as, brief, reason = describe_update(table, lead.row)
        return Suspect(lead.row, lead.focus, is_source, title, known_as, brief, _sentence(reason))
    brief, reason = _WORDINGS[lead.blame](table, lead)
    if is_source and (undivided := undivided_loss(table, lead.row)):
        brief, reason = undivided, f"{undivided}: {reason}"
    if is_source and table.gradient[lead.row] and (skipping := _skipping(table, lead.row)):
        brief, reason = f"{brief}; {skipping}", f"{reason}. So {skipping}, and the runs part here"
    known_as = _known_as(table, lead) or title
    if not table.failing[lead.row] and not is_source:
        reason += f", which is within {table.setup.tolerance or 'rounding'}"
    if table.is_port[lead.row] and table.test_name[lead.row] not in ("", table.name[lead.row]):
        reason += f". In the test that is {table.test_name[lead.row]}"
    if lead.repeats:
        reason += f". The same shows in {counted(lead.repeats, 'more place')}"
    if lead.blame in (Blame.MISSING, Blame.UNREADABLE):
        known_as = title = table.name[lead.row]
    if is_source and _looks_like_tf32(table, lead):
        brief += f"; {_TF32}"
        reason += f". {_TF32[0].upper()}{_TF32[1:]}"
    # A projection mixes the heads, so only its input may show which one is wrong.
    is_clearer = lead.blame == Blame.CALL and lead.alias >= 0 and table.location[lead.alias]
    focus = lead.alias if is_clearer and not table.location[lead.focus] else lead.focus
    return Suspect(lead.row, focus, is_source, title, known_as, brief, _sentence(reason))


def _sentence(words: str) -> str:
    """A weight's name keeps its case."""
    return (words if "." in words.partition(" ")[0] else words[0].upper() + words[1:]) + "."


def _skipping(table: Table, row: int) -> str:
    is_skipped = (table.part == Part.SKIPPED) & (table.step == table.step[row])
    side = next((side for side in table.sides if (is_skipped & side.present).any()), None)
    return "" if side is None else f"the {side.label} run's loss scaler skips this update".replace("  ", " ")


def _known_as(table: Table, lead: Lead) -> str:
    """The module's path. The op too, if the module makes several calls."""
    row = lead.alias if lead.blame == Blame.WEIGHT else lead.row
    name = table.module[row]
    if not name:
        return ""
    start, stop = table.block_span(row)
    is_inside = (table.module.codes[start:stop] == table.module.codes[row]) & ~table.gradient[start:stop]
    is_inside &= table.traits[start:stop] & MODULE == 0
    if not table.traits[row] & MODULE and len(np.unique(table.call[start:stop][is_inside])) > 1:
        name += f" ({table.op[row].rpartition('.')[2].strip('_')})"
    if table.traits[row] & PARAMETER_GRADIENTS:
        return f"the gradient of {name}.{table.name[row].rpartition('.')[2]}"
    return f"{name} backward" if table.gradient[row] else name


def _looks_like_tf32(table: Table, lead: Lead) -> bool:
    """GPUs round the factors of an fp32 convolution, and if asked those of any product, to 10 bits."""
    row = lead.row
    if lead.blame != Blame.CALL or table.verdict[row] != Verdict.DIFFERS or table.setup.tolerance:
        return False
    has_direction = abs(table.slope[row]) > table.median_error[row] / 2 or table.location[row]
    return bool(
        op_kind(table.op[row]).rule in PRODUCTS
        and table.eps[row] == PRECISIONS["fp32"].eps
        and table.measured_error[row] <= LIMIT * PRECISIONS["fp16"].eps
        and not has_direction
        and table.step[row] == table.step.min()  # or else it would have shown before
    )


def _slot(table: Table, row: int) -> str:
    """Such as "eps", or "input 4" where the op's parameters are not known."""
    name, call = table.name[row], table.call_name[row]
    if not (call and name.startswith(f"{call}.")):
        return "it"
    key = name[len(call) + 1 :]
    if not table.gradient[row] and key != "input.0" and (known := argument_name(table.op[row], key)):
        return known
    return key.replace("kwargs.", "").replace("parameters.", "").replace(".", " ", 1)


def _what_differs(table: Table, row: int) -> str:
    note, error = str(cell(table, "note", row)), float(table.error[row])
    if (
        table.verdict[row] in (Verdict.DIFFERS, Verdict.CLOSE)
        and not table.explanation.codes[row]
        and error > 0
    ):
        if table.checksum_differs[row]:
            return f"the checksums differ, and the statistics by {number(error, 2)}"
        size = f"error {number(error, 2)}"
        if table.budget[row] == 0 and table.n_diff[row] > 0:
            size = counted(int(table.n_diff[row]), "unequal element")
        return f"{size}; {note}" if note else size
    return note or str(cell(table, "verdict", row))


def _call(table: Table, lead: Lead) -> tuple[str, str]:
    row = lead.row
    rows = table.rows_of_call(int(table.call[row]), near=row)
    inputs = rows[np.isin(table.role[rows], (Role.INPUT, Role.ARGUMENT))]
    before = "its inputs" if len(inputs) or table.forward[row] >= 0 else "all rows before it"
    side = table.test if table.test.has_unexpected_nonfinite[row] else table.golden
    if table.failing[row] and side.has_unexpected_nonfinite[row]:
        made = name_nonfinite(side.nonfinite[row])
        whose = f" in the {side.label} run" if side.label else ""
        brief = table.explanation[row] or f"the first {made}"
        return brief, f"{before} are finite, yet it gives {made}{whose}" + f": {brief}" * bool(
            table.explanation.codes[row]
        )
    brief, error, given = _what_differs(table, row), float(table.error[row]), float(table.input_error[row])
    # With an alias, the error that the row was handed is that of the fault inside its own module.
    if (
        lead.alias < 0
        and (given > 0 or not table.failing[row])
        and error > 0
        and not table.checksum_differs[row]
    ):
        inputs_are = f"are off by {number(given, 2)} at most, and its result"
        inputs_are = inputs_are if given > 0 else "agree, and its result is off"
        note, figure = cell(table, "note", row), _FIGURES.get(Figure(table.figure[row]), "")
        reason = f"the error grows {times(float(table.growth[row]))} times here: {before} {inputs_are} "
        reason += f"by {number(error, 2)}{figure}" + f" ({note})" * bool(note)
        if 0 < given < error and brief.startswith("error "):
            brief = brief.replace("error ", f"error {number(given, 2)} → ", 1)
    else:
        reason = f"{before} agree, yet its result differs ({brief})"
    if lead.alias >= 0:
        taker = table.module[lead.alias].removeprefix(f"{table.module[row]}.") or table.op[lead.alias]
        brief = f"{_what_differs(table, lead.alias)}, where it enters {taker}"
    is_lone = table.golden.present[inputs] != table.test.present[inputs]
    is_argument = table.role[inputs] == Role.ARGUMENT
    # Those of another op, or of another implementation, are bound to differ.
    lone = inputs[
        is_lone & is_argument & ~(table.other_op[row] | table.is_port[row] | table.of_two_tools[row])
    ]
    weights = rows[(table.role[rows] == Role.PARAMETER) & ~table.test.present[rows] & table.is_port[row]]
    for weight in weights[:2].tolist():
        lacks = f"no tensor of the test pairs with its {_slot(table, weight)}"
        brief, reason = f"{brief}; {lacks}", f"{reason}; {lacks}"
    for argument in lone[:2].tolist():
        side = table.test if table.test.present[argument] else table.golden
        passed = f"only the {side.name} run passes {_slot(table, argument)} = {side.text[argument]}"
        brief, reason = passed, f"{reason}; {passed}"
    if lead.alias >= 0:
        site = table.call_site[lead.alias].rpartition("/")[2]
        first = f"{table.name[lead.alias]} ({_what_differs(table, lead.alias)})"
        reason += f". Inside it, that first shows in {first}" + f", at {site}" * bool(site)
    if lead.others:
        reason += f". So do the gradients of {lead.others:,} more modules, as if not zeroed or not averaged"
    if table.evidence[row] == Evidence.STATISTICS and table.failing[row] and len(inputs):
        reason += ". Statistics would hide an input whose elements were moved"
    if table.traits[row] & COLLECTIVE:
        reason += ". It also takes input from any rank that was not compared"
    return brief, reason


def _argument(table: Table, lead: Lead) -> tuple[str, str]:
    brief = f"{_slot(table, lead.row)} {cell(table, 'note', lead.row) or cell(table, 'verdict', lead.row)}"
    return brief, f"it is called with another argument ({brief}){_effect(table, lead)}"


def _effect(table: Table, lead: Lead) -> str:
    if lead.focus == lead.row or len(table.sides) == 1 or table.verdict[lead.focus] == Verdict.PENDING:
        return ""
    return f", and its output {'fails' if table.failing[lead.focus] else 'passes'}"


def _weight(table: Table, lead: Lead) -> tuple[str, str]:
    brief = f"its {_slot(table, lead.alias)}: {_what_differs(table, lead.row)}"
    named = ".".join(filter(None, (table.module[lead.alias], brief.removeprefix("its "))))
    reason = f"it uses a weight that differs ({named}){_effect(table, lead)}"
    if len(table.sides) == 1:
        reason = f"it uses a weight that is not finite ({named})"
    if lead.others:
        reason += f". So do {counted(lead.others, 'other weight')}"
    earlier = table.step < table.step[lead.row]
    if earlier.any() and not (earlier & table.failing).any():
        is_updated = (earlier & (table.part == Part.AFTER) & (table.step == table.step[lead.row] - 1)).any()
        reason += ". Nothing failed in the step before: look at "
        reason += (
            "what changes it after the update, such as loading a checkpoint"
            if is_updated
            else "the optimizer"
        )
    elif table.step[lead.row] > 0 and not earlier.any():
        reason += f": the runs had parted before step {table.step[lead.row]}, so compare earlier steps"
    elif lead.others and not earlier.any():
        reason += ": the runs do not start from the same model"
    return brief, reason


def _input(table: Table, lead: Lead) -> tuple[str, str]:
    slot = _slot(table, lead.row)  # another tool's names do not start with their call's
    brief = f"{'input' if slot == 'it' else slot}: {_what_differs(table, lead.row)}"
    return (
        brief,
        f"no recorded call made this input ({brief}): it is data, a weight, or from an op not dumped",
    )


def _extra_call(table: Table, lead: Lead) -> tuple[str, str]:
    side = table.test if table.test.present[lead.row] else table.golden
    brief = f"only the {side.name} run makes this call"
    if side.has_unexpected_nonfinite[lead.row]:
        made = f"it gives the first {name_nonfinite(side.nonfinite[lead.row])}"
        return f"{made}; {brief}", f"{brief}, and {made}"
    more = f" and {lead.others:,} beside it" * bool(lead.others)
    return brief, f"{brief}{more}; the runs agree before it and differ after it"


def _tensor(table: Table, lead: Lead) -> tuple[str, str]:
    brief = _what_differs(table, lead.row)
    if not lead.others:
        return brief, f"nothing that it could come from fails ({brief})"
    among = (
        f"the likeliest of {lead.others + 1:,} failing tensors {_ORDERS[Order(table.set_order[lead.row])]}"
    )
    return f"{brief}; {among}", f"{among} ({brief})"


def _ranked(table: Table, lead: Lead) -> tuple[str, str]:
    rows = ranked_weights(table)
    error, usual = (number(float(it), 2) for it in (table.rel_l2[lead.row], np.median(table.rel_l2[rows])))
    place = int(np.flatnonzero(rows == lead.row)[0]) + 1
    return (
        f"error {error}, against a median of {usual}",
        f"its error of {error} ranks {place} of {len(rows):,} weights that differ; the median is {usual}",
    )


def _layout(table: Table, lead: Lead) -> tuple[str, str]:
    brief = f"{table.remark[lead.row]} ({table.layout[lead.row]})"
    if lead.others:
        brief += f", like {counted(lead.others, 'more tensor')}"
    return brief, f"{brief}. In that layout the values agree. If it is intended, pass --pair values"


def _build_up(table: Table, lead: Lead) -> tuple[str, str]:
    brief = "rounding has built up too far to judge the rest of the forward pass"
    return (
        brief,
        f"no call up to here is at fault, but {brief}. Compare in a higher precision, or give --noise",
    )


def _missing(table: Table, lead: Lead) -> tuple[str, str]:
    row = lead.row
    lacking = table.golden if table.test.present[row] else table.test
    brief = table.remark[row] or f"the {lacking.name} run lacks it"
    for axis, numbers in (("rank", table.rank), ("step", table.step)):
        if numbers[row] >= 0 and not lacking.present[numbers == numbers[row]].any():
            brief = f"the {lacking.name} run has no {axis} {numbers[row]}"
    if (twin := renamed_twin(table, row)) is not None:
        has = "the test's" if lacking is table.test else "golden's"
        brief += f"; {has} {table.name[twin]} has the same statistics, so it may have been renamed"
    return brief, brief + f"; {counted(lead.others, 'more row')} without a partner" * bool(lead.others)


def _unreadable(table: Table, lead: Lead) -> tuple[str, str]:
    brief = table.remark[lead.row]
    return brief, f"it cannot be read: {brief}"


def _replayed(table: Table, row: int) -> tuple[str, str]:
    note, run = str(cell(table, "note", row)), table.category[row]
    if table.verdict[row] == Verdict.UNREADABLE:
        return note, note
    brief = describe_replay(table, row)
    whose = f"The {run} run's" if run in table.setup.replayed_runs else "Its"
    return (
        brief,
        f"{whose} output is not what its own inputs give in float64: {brief}."
        + f" Note: {note}." * bool(note),
    )


_WORDINGS = {
    Blame.CALL: _call,
    Blame.ARGUMENT: _argument,
    Blame.WEIGHT: _weight,
    Blame.INPUT: _input,
    Blame.EXTRA_CALL: _extra_call,
    Blame.TENSOR: _tensor,
    Blame.RANKED: _ranked,
    Blame.LAYOUT: _layout,
    Blame.BUILD_UP: _build_up,
    Blame.MISSING: _missing,
    Blame.UNREADABLE: _unreadable,
    Blame.REPLICA: describe_disagreement,
}
