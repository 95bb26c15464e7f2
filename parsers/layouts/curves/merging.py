"""Makes one set of curves of the forms in which a folder holds a run."""

from dataclasses import replace

import numpy as np

from probe_tui.parsers.model.curves import Curve, Curves, Quantity
from probe_tui.parsers.model.notices import LossNotice

_SAME_WITHIN = 2e-3  # a log has four digits


def merge(forms: list[Curves], notices: list[str]) -> Curves:
    """Each curve comes from the form that goes furthest, since a checkpoint's state ends at its step."""
    if len(forms) == 1:
        return forms[0]
    first = next((form for form in forms if not form.counts_lines), forms[0])
    forms = [form.in_steps_of(first) for form in forms]
    for form in forms:
        if form.counts_lines > first.counts_lines:
            notices.append(f"{form.curves[0].source}: left out, since it has no steps")
    forms = [form for form in forms if form.counts_lines == first.counts_lines]
    forms.sort(key=lambda form: -max(int(curve.steps[-1]) for curve in form.curves))
    chosen: dict[str, Curve] = {}
    for form in forms:
        if unlike := next(
            (it for it in form.curves if it.key in chosen and _differ(it, chosen[it.key])), None
        ):
            problem = f"its {unlike.name} is not that of {chosen[unlike.key].source}"
            notices.append(
                LossNotice(f"{unlike.source}: left out, since {problem}; give one of them by itself")
            )
        else:
            chosen |= {curve.key: curve for curve in form.curves if curve.key not in chosen}
    used = list(dict.fromkeys(curve.source for curve in chosen.values()))
    notices.append(f"holds curves in {len(forms)} forms; those of {' and '.join(used)} are used")
    return replace(forms[0], curves=list(chosen.values()), scales_loss=any(it.scales_loss for it in forms))


def _differ(first: Curve, second: Curve) -> bool:
    if first.quantity == Quantity.OTHER:
        return False
    _, ours, theirs = np.intersect1d(first.steps, second.steps, assume_unique=True, return_indices=True)
    # Some writers round a loss to four decimals, and a learning rate to eight.
    least = 1e-8 if first.quantity == Quantity.RATE else 1e-4
    return not np.allclose(first.values[ours], second.values[theirs], _SAME_WITHIN, least, equal_nan=True)
