"""Turns one device's lines into a block a step."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from probe_tui.parsers.layouts.paddle.lines import Lines
from probe_tui.parsers.layouts.paddle.outline import Outline, outline_step, program_order
from probe_tui.parsers.layouts.paddle.sites import Kind, Site
from probe_tui.parsers.layouts.paddle.steps import eager_starts, is_static, static_starts
from probe_tui.parsers.model.slots import DAMAGED, Block, Role, Slot

_FP16_MAX = 65504
_OUTLINES_KEPT = 8  # the first step, a usual one, one without an update, and a few batch sizes
_STEPS_NOTICE = "log names no steps: they are inferred from where the ops repeat"
_PARTIAL_NOTICE = (
    "holds only tensors with NaN, Inf or values beyond fp16, as below FLAGS_check_nan_inf_level=3. "
    "It has no steps, and a tensor that it lacks was fine; log with CHECK_ALL to compare runs"
)


def read_steps(lines: Lines, source: str, rank: int, stage: int) -> Iterator[Block]:
    sites = lines.sites
    each = (stats for at in range(len(sites)) for stats in lines.stats(at, at + 1))
    partial = bool(sites) and all(s.nonfinite or max(s.max, -s.min) > _FP16_MAX for s in each)
    distinct = set(sites)
    static = is_static(sites)
    pir = any(site.variable >= 0 for site in distinct) and static and not partial
    scaled = any(site.kind is Kind.UNSCALE for site in distinct) and not partial
    starts = [0] if partial else static_starts(sites) if static else eager_starts(sites)

    @lru_cache(maxsize=_OUTLINES_KEPT)
    def outline(step_sites: tuple[Site, ...]) -> Outline:
        return outline_step(step_sites, static and not pir, scaled)

    damaged = lines.damaged[::-1]
    for step, (start, stop) in enumerate(pairwise([*starts, len(sites)])):
        own, stats, numbers = sites[start:stop], lines.stats(start, stop), lines.numbers[start:stop].tolist()
        if pir:
            order = program_order(own)
            own, stats = [own[i] for i in order], [stats[i] for i in order]
            numbers = [numbers[i] for i in order]
        calls, categories, gradients = outline(tuple(own))
        output = Role.OUTPUT
        records = [
            # Keywords would double the cost of a line.
            Slot(call.name, category, source, "", site.shape, site.dtype, at, output, gradient, line, stat)
            for at, (call, category, gradient, site, line, stat) in enumerate(
                zip(calls, categories, gradients, own, numbers, stats, strict=True)
            )
        ]
        whole = len(records)
        while damaged and (stop == len(sites) or damaged[-1][0] < lines.numbers[stop]):
            line, cause = damaged.pop()
            records.append(Slot(f"{source}:{line}", DAMAGED, source, line=line, problem=cause))
        block = Block(None if partial or not sites else step, rank, records, calls, stage, flat=True)
        block.outline = calls if len(records) == whole else None
        if step == 0 and sites:
            block.notices.append(f"{source} {_PARTIAL_NOTICE}" if partial else _STEPS_NOTICE)
        yield block
