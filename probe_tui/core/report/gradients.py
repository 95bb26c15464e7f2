"""Says why the optimizer gets other gradients than golden's, although the backward pass agrees."""

import math

import numpy as np

from probe_tui.core.flow.weights import weight_name
from probe_tui.core.judge.update_leads import turning
from probe_tui.core.phrases import number
from probe_tui.core.report.wording import percent, times_golden
from probe_tui.core.table.table import Side, Table
from probe_tui.parsers.model.calls import PARAMETER_GRADIENTS
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part

_SAME_FACTOR = 0.05
_UNCHANGED = 1e-3


def describe_gradients(table: Table, row: int) -> tuple[str, str, str]:
    """What the user knows it as, a few words, and the reason."""
    in_step = table.step == table.step[row]
    received = np.flatnonzero(
        in_step & (table.part == Part.GRADIENT) & table.golden.present & table.test.present
    )
    zeroed = np.flatnonzero(in_step & (table.part == Part.ZEROED))
    for side, other in (table.sides[::-1], table.sides):
        if (side.max[zeroed] == 0).any() and not (other.max[zeroed] == 0).any():
            brief = "gradients not zeroed" + " in golden" * (side is table.golden)
            return "the optimizer", brief, f"{brief}: the backward pass added to those of the step before"
    unreduced = received[_ranks_disagree(table, received) & table.failing[received]]
    factors = table.test.norm[received] / table.golden.norm[received]
    is_one = table.part[row] == Part.GRADIENT and not _is_shared(table, row, factors)
    if len(unreduced):
        # Each rank then clips by another norm, which changes all its gradients a little.
        turned = unreduced[~(turning(table, unreduced) <= 1) & (table.error > table.visible)[unreduced]]
        count = len(np.unique(table.name.codes[turned]))
        brief = f"the gradient of {weight_name(table, row)}" if is_one and count <= 1 else "gradients"
        brief += " not reduced across ranks"
        return "the optimizer", brief, f"{brief}: each of the test's ranks gives the optimizer another one"
    if is_one:
        brief = table.explanation[row] or f"it is {percent(table.error[row])} off"
        reason = f"the backward pass made the right gradient, but the optimizer gets another ({brief})"
        return f"the gradient of {weight_name(table, row)}", brief, reason
    factor = float(table.test.norm[row] / table.golden.norm[row])
    brief, cause = _cause_of_factor(table, row, in_step, factor)
    what = "their total norm is" if table.part[row] == Part.TOTAL_NORM else "the optimizer gets them"
    return "the optimizer", brief, f"{brief}: {what} {times_golden(factor)}" + f". {cause}" * bool(cause)


def _ranks_disagree(table: Table, rows: Array) -> Array:
    """Where golden's do not."""
    _, first, group = np.unique(table.name.codes[rows], return_index=True, return_inverse=True)
    ours, theirs = (
        np.isin(group, group[side.norm[rows] != side.norm[rows[first]][group]]) for side in table.sides
    )
    disagree: Array = table.replicas_differ[rows] | theirs & ~ours
    return disagree


def _is_shared(table: Table, row: int, factors: Array) -> bool:
    """Whether its error is a factor that most gradients have."""
    factor = table.test.norm[row] / table.golden.norm[row]
    is_apart = abs(factor - np.nanmedian(factors)) > table.visible[row] * max(factor, 1)
    return not (is_apart or turning(table, row) > 1)


def _cause_of_factor(table: Table, row: int, in_step: Array, factor: float) -> tuple[str, str]:
    scales = table.test.max[in_step & (table.part == Part.LOSS_SCALE) & table.test.present]
    if any(scale > 1 and math.isclose(factor, scale, rel_tol=_SAME_FACTOR) for scale in scales):
        if table.part[row] == Part.TOTAL_NORM:
            return "gradients clipped before unscaling", "That is the loss scale, so call `unscale_` first"
        return "gradients not unscaled", "That is the loss scale"
    ours, theirs = (_clipping(table, side, in_step) for side in table.sides)
    if table.part[row] == Part.GRADIENT and ours != theirs:
        if theirs == 1 and math.isclose(factor * ours, 1, rel_tol=_SAME_FACTOR):
            return "gradients not clipped", f"Golden clips them by a factor of {number(ours, 2)}"
        if ours == 1 and math.isclose(factor, theirs, rel_tol=_SAME_FACTOR):
            return "gradients clipped, and golden's are not", ""
    ranks = max(table.joined_ranks[in_step].max(), len(np.unique(table.rank[in_step])))
    passes = table.micro_batches[in_step].max()
    causes = [
        words
        for count, words in (
            (passes, f"loss not divided by the {passes} micro-batches"),
            (ranks, f"gradients summed across the {ranks} ranks, not averaged"),
        )
        if count > 1 and math.isclose(factor, count, rel_tol=_SAME_FACTOR)
    ]
    if causes:
        return ", or ".join(causes), ""
    return (
        f"gradients are {times_golden(factor)}",
        "The backward pass agrees, so look at what scales or clips them",
    )


def _clipping(table: Table, side: Side, in_step: Array) -> float:
    """The factor by which a run scales its gradients down: as recorded, or else as their norms show."""
    limit, norm = (
        side.max[in_step & side.present & (table.part == part)] for part in (Part.MAX_NORM, Part.TOTAL_NORM)
    )
    if len(limit) and len(norm):
        return float(np.fmin(limit[0] / norm[0], 1))
    if (
        in_step & (table.part == Part.MAX_NORM)
    ).any():  # the other run's call was seen, so this one's would be
        return 1.0
    made = np.flatnonzero(in_step & side.present & (table.traits & PARAMETER_GRADIENTS > 0))
    scale = table.scale[made] if side is table.test else 1
    given = side.norm[in_step & side.present & (table.part == Part.GRADIENT)]
    factor = float(np.linalg.norm(given) / np.linalg.norm(side.norm[made] / scale)) if len(made) else 1.0
    return factor if factor < 1 - _UNCHANGED else 1.0


def undivided_loss(table: Table, row: int) -> str:
    """If a gradient, like most in its step, is as many times too large as there are micro-batches."""
    if not (table.gradient[row] and (passes := int(table.micro_batches[row])) > 1):
        return ""
    rows = np.append(np.flatnonzero(table.gradient & (table.block == table.block[row])), row)
    factors = table.test.norm[rows] / table.scale[rows] / table.golden.norm[rows]
    is_undivided = np.isclose(factors, passes, rtol=_SAME_FACTOR)
    return f"loss not divided by the {passes} micro-batches" * bool(
        is_undivided[-1] and is_undivided.mean() > 0.5
    )
