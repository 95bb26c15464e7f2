"""Names a fault that lies between the backward pass and the next step's weights."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probe_tui.core.flow.weights import slot_key, weight_name
from probe_tui.core.measure.updates import EXPLAINED
from probe_tui.core.phrases import counted, number
from probe_tui.core.report.gradients import describe_gradients
from probe_tui.core.report.wording import against, percent, times_golden
from probe_tui.core.table.columns import Figure, UpdateBasis
from probe_tui.core.table.table import Side, Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part, Role

_SETTING_NAMES = {
    "lr": "learning rate",
    "betas.0": "beta1",
    "betas.1": "beta2",
    "weight_decay": "weight decay",
}
_NORM = re.compile(r"norm|(?:^|[._])(?:ln|bn|gn)(?:[._\d]|$)", re.IGNORECASE)
_TIED = 1e-3  # where only decay moves a weight, a factor explains it just as well
_STILL = 0.05  # of golden's update


class Finding(NamedTuple):
    known_as: str
    brief: str
    reason: str


def describe_update(table: Table, row: int) -> Finding:
    found = Finding(*_WORDINGS.get(Part(table.part[row]), _update)(table, row))
    if table.part[row] in (Part.SETTING, Part.STATE, Part.AFTER) and (other := _other_class(table, row)):
        return Finding("the optimizer", other, f"{other}; {found.reason}")
    return found


def _other_class(table: Table, row: int) -> str:
    """Unless one is named after the other, as AdamW and FusedAdam are after Adam."""
    rows = np.flatnonzero((table.part == Part.ALGORITHM) & (table.call == table.parent[row]))
    rows = rows[table.block[rows] == table.block[row]]
    ours, theirs = (side.text[rows[0]].strip("'\"") if len(rows) else "" for side in table.sides)
    is_kin = any(first.rstrip("W") in second for first, second in ((ours, theirs), (theirs, ours)))
    return "" if is_kin else f"{theirs} in place of {ours}"


def _alike(table: Table, row: int, chosen: Array) -> Array:
    """One failing row for each weight that is wrong in the same way in this step."""
    rows = table.in_order(chosen & table.failing & (table.step == table.step[row]))
    first: Array = rows[np.sort(np.unique(table.name.codes[rows], return_index=True)[1])]
    return first


def _which(table: Table, rows: Array) -> str:
    """Such as "norm weights and biases". Empty if they are all weights."""
    updated = table.name.codes[(table.part == Part.AFTER) & (table.step == table.step[rows[0]])]
    if len(rows) == 1 and len(np.unique(updated)) != 1:
        return weight_name(table, int(rows[0]))
    if len(rows) >= len(np.unique(updated)) > 0:
        return ""
    kinds = dict.fromkeys(_kind(table, row) for row in rows.tolist())
    if "matrices" in kinds and len(kinds) > 1:
        return f"{weight_name(table, int(rows[0]))} and {counted(len(rows) - 1, 'more weight')}"
    return " and ".join(kinds)


def _kind(table: Table, row: int) -> str:
    name = weight_name(table, row)
    if name.endswith("bias"):
        return "biases"
    same_call = table.rows_of_call(int(table.call[row]), near=row)
    weight = same_call[table.role[same_call] == Role.PARAMETER][-1] if table.part[row] else row
    if "," in (table.golden.shape[weight] or table.test.shape[weight]):
        return "matrices"
    classes = table.op.take(np.flatnonzero(table.module.codes == table.module.codes[row])[:1]).tolist()
    return "norm weights" if any(map(_NORM.search, (name, *classes))) else "vectors"


def _setting(table: Table, row: int) -> tuple[str, str, str]:
    key = slot_key(table, row).partition(".")[2]
    same = (table.part == Part.SETTING) & table.name.map(lambda name: name.endswith(f".{key}"))
    which, name = _which(table, _alike(table, row, same)), _SETTING_NAMES.get(key, key)
    ours, theirs = (float(side.max[row]) for side in table.sides)
    values = f"{table.test.text[row]} against {table.golden.text[row]}"
    values = (
        against(theirs, ours) if table.golden.dtype[row] in ("float", "int") and theirs == theirs else values
    )
    brief = f"{name} {values}" + f" for {which}" * bool(which)
    if key == "decoupled_weight_decay":
        ways = ("Adam", "AdamW") if ours else ("AdamW", "Adam")
        brief = f"{ways[0]} in place of {ways[1]}: weight decay is {'not ' * bool(ours)}decoupled"
    elif key == "weight_decay" and 0 in (ours, theirs):
        brief = f"{'no ' * bool(ours)}weight decay" + f" on {which}" * bool(which) + f" ({values})"
    reason = f"the test's optimizer has another setting than golden's: {brief} at step {table.step[row]}"
    return "the optimizer", brief, reason + _schedule_shift(table, row) * (key == "lr")


def _schedule_shift(table: Table, row: int) -> str:
    rows = table.in_order((table.name.codes == table.name.codes[row]) & (table.rank == table.rank[row]))
    rows = rows[table.step[rows] >= table.step[row] - 1]
    ours, theirs, start = (
        table.golden.max[rows],
        table.test.max[rows],
        int(table.step[rows[0]] < table.step[row]),
    )
    for words, first, second in (
        ("ahead of", ours[start + 1 :], theirs[start:-1]),
        ("behind", ours[:-1], theirs[1:]),
    ):
        if len(first) > 1 and np.allclose(first, second, rtol=1e-6, atol=0):
            return f". Its schedule is one step {words} golden's"
    return ""


def _state(table: Table, row: int) -> tuple[str, str, str]:
    key, step = slot_key(table, row).partition(".")[2], table.step[row]
    which = _which(
        table,
        _alike(
            table, row, (table.part == Part.STATE) & table.name.map(lambda name: name.endswith(f".{key}"))
        ),
    )
    of_which = f" of {which}" * bool(which)
    for side, other in (table.sides[::-1], table.sides):
        if other.magnitude(row) > 0 and not side.magnitude(row) > 0:
            whose = "" if side is table.test else "golden's "
            reason = f"the {side.name} run has none{of_which}, as after a resume that did not load it"
            return "the optimizer", f"{whose}state lost", f"{whose}state lost at step {step}: {reason}"
    if table.numel[row] == 1 and table.budget[row] == 0:
        brief = f"its count of steps is {against(float(table.test.max[row]), float(table.golden.max[row]))}"
        return "the optimizer", brief, f"{brief}{of_which}, as after a resume or a skipped update"
    brief = f"its state {key}{of_which} is {percent(table.error[row])} off"
    return "the optimizer", brief, f"{brief}, although the gradients that it was given agree"


def _missing(table: Table, row: int) -> tuple[str, str, str]:
    side: Side = table.test if table.golden.present[row] else table.golden
    is_here = side.present & (table.step == table.step[row])
    if (is_here & (table.part == Part.SKIPPED)).any():
        brief = f"the {side.name} run skips this step"
        return "the optimizer", brief, f"{brief}, since its loss scaler found a gradient that overflowed"
    if not (is_here & (table.part == Part.AFTER)).any():
        brief = f"the {side.name} run skips this step"
        return "the optimizer", brief, f"{brief}: it makes no update, and the other run does"
    which = _which(table, _alike(table, row, (table.part == Part.AFTER) & ~side.present))
    brief = f"{which} not updated in the {side.name} run"
    has_gradient = (
        is_here & table.gradient & (table.module.codes == table.module.codes[row]) & (table.part == 0)
    )
    has_gradient &= table.name.map(
        lambda name: name.endswith(f".{weight_name(table, row).rpartition('.')[2]}")
    )
    cause = (
        "it has a gradient, but is left out of the optimizer"
        if has_gradient.any()
        else "it is frozen, or left out of the optimizer"
    )
    return "the optimizer", brief, f"{brief}: {cause}"


def _update(table: Table, row: int) -> tuple[str, str, str]:
    if not (table.golden.present[row] and table.test.present[row]):
        return _missing(table, row)
    name, step = weight_name(table, row), table.step[row] - (table.part[row] != Part.AFTER)
    rows = _alike(table, row, (table.figure == Figure.UPDATE) & (table.error > table.budget))
    more = f". The same goes for {counted(len(rows) - 1, 'more weight')}" * (len(rows) > 1)
    factor, by_decay = float(table.update_factor[row]), float(table.update_by_decay[row])
    is_factor = not table.update_by_slope[row] < EXPLAINED and math.isfinite(factor)
    if _ranks_disagree(table, row):
        brief, cause = (
            "its gradient is not reduced across ranks",
            "the test's ranks then hold different weights",
        )
    elif (
        is_factor and abs(factor) < _STILL and not table.update_largest[row] > _STILL * table.update_size[row]
    ):
        brief, cause = (
            "it is not updated",
            "it is frozen or left out of the optimizer, or the step was skipped",
        )
    elif abs(by_decay) >= EXPLAINED and abs(by_decay) > table.update_by_slope[row] - _TIED:
        which = _which(table, rows) if len(rows) else name
        brief = f"{'more' if by_decay < 0 else 'less'} weight decay on {which}"
        cause = "what it gains or loses is a multiple of the weight itself"
    elif is_factor:
        brief, cause = (
            f"it is {times_golden(factor)}",
            "the learning rate may differ, or how the gradients are scaled",
        )
    else:
        brief = (
            f"it is {percent(table.error[row])} off"
            if math.isfinite(table.error[row])
            else "only the test makes it"
        )
        cause = "look at the optimizer's settings and state, and at zeroing and clipping the gradients"
    evidence = "its gradients agree"
    if table.update_basis[row] == UpdateBasis.REPLAYED:
        evidence, cause = (
            "its settings, state and gradient do not give that",
            "the optimizer computes something else",
        )
    reason = f"the update of {name} at step {step} is wrong ({brief}), although {evidence}: {cause}{more}"
    return f"the update of {name}", brief, reason


def _ranks_disagree(table: Table, row: int) -> bool:
    rows = np.flatnonzero((table.name.codes == table.name.codes[row]) & (table.step == table.step[row]))
    ours, theirs = (len(np.unique(side.norm[rows])) for side in table.sides)
    return bool(table.replicas_differ[row] or ours == 1 < theirs)


def _max_norm(table: Table, row: int) -> tuple[str, str, str]:
    brief = f"gradients clipped to {against(float(table.test.max[row]), float(table.golden.max[row]))}"
    return "clipping", brief, f"{brief}: that is the largest total norm which each run lets through"


def _buffer(table: Table, row: int) -> tuple[str, str, str]:
    size = f"error {number(float(table.error[row]), 2)}" if table.error[row] > 0 else "another shape"
    brief = f"its buffer {slot_key(table, row)}: {table.explanation[row] or size}"
    return table.module[row] or "the model", brief, f"its calls agree, yet the step leaves {brief}"


_WORDINGS: dict[Part, Callable[[Table, int], tuple[str, str, str]]] = {
    Part.SETTING: _setting,
    Part.STATE: _state,
    Part.GRADIENT: describe_gradients,
    Part.TOTAL_NORM: describe_gradients,
    Part.MAX_NORM: _max_norm,
    Part.BUFFER: _buffer,
}
