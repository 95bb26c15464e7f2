"""Checks each answer against the runs' own numbers, without probe-tui. A complaint is "" if it holds."""

import torch
from plan import STEPS, Pair
from training import Trace

# The least relative change that counts as a fault's effect. fp32 rounding is a thousand times smaller.
LEAST_EFFECT = 1e-4


def changes(first: Trace, second: Trace) -> list[float]:
    """For each step, the largest relative change of the gradients, the update or the optimizer's state."""

    def change(part: str, step: int) -> float:
        a, b = (getattr(trace, part)[step].double() for trace in (first, second))
        return float((a - b).norm() / a.norm().clamp_min(1e-30))

    parts = ("gradients", "updates", "momenta", "variances")
    return [max(change(part, step) for part in parts) for step in range(STEPS)]


def doubt_healthy(pair: Pair, golden: list[Trace], test: list[Trace]) -> str:
    """Each side has a trace for each rank."""
    options = pair.golden.options | pair.test.options
    expected, losses = (torch.tensor([rank.losses for rank in side]).mean(0) for side in (golden, test))
    gap = float(((losses - expected) / expected).abs().max())
    if not gap < (3e-2 if options & {"bf16", "fp16", "bf16weights"} else 1e-4):
        return f"the losses differ by {gap:.1e}"
    if "unclipped" not in options and sum(golden[0].clipped) < STEPS / 2:
        return "clipping seldom bites"
    scales = test[0].scales
    if "fp16" in pair.test.options and (scales != sorted(scales) or scales[0] == scales[-1]):
        return f"the loss scale does not just grow: {scales}"
    are_cut_alike = len(golden) == len(test) and golden[0].updates[0].shape == test[0].updates[0].shape
    if are_cut_alike and not any(changes(golden[0], test[0])):
        return "the runs have the same bits"
    return ""


def doubt_fault(start: int, healthy: Trace, faulty: Trace) -> str:
    """`healthy` is the same run without the fault, so the two have the same bits until it starts."""
    effects = changes(healthy, faulty)
    if any(effects[:start]):
        return f"the run changes before step {start}: {effects[:start]}"
    if not effects[start] > LEAST_EFFECT:
        return f"step {start} changes by only {effects[start]:.1e}"
    return ""
