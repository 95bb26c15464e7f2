"""Turns one device's lines into a block a step."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from probe_tui.parsers.layouts.paddle.lines import Lines
from probe_tui.parsers.layouts.paddle.outline import Outline, outline_step, program_order
from probe_tui.parsers.layouts.paddle.sites import OpKind, Site
from probe_tui.parsers.layouts.paddle.steps import eager_starts, is_static, static_starts
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.slots import DAMAGED, Slot, Stats

_OUTLINES_KEPT = 8  # the first step, a usual one, one without an update, and a few batch sizes
_STEPS_NOTICE = "log names no steps: they are inferred from where the ops repeat"
_PARTIAL_NOTICE = (
    "holds only tensors with NaN, Inf or values beyond fp16, as below FLAGS_check_nan_inf_level=3. "
    "It has no steps, and a tensor that it lacks was fine; log with CHECK_ALL to compare runs"
)


def read_steps(lines: Lines, source: str, rank: int, stage: int) -> Iterator[Block]:
    sites, stats, numbers = lines.sites, lines.stats(), np.array(lines.numbers, np.int32)
    figures = Stats(*stats.T)
    is_beyond_fp16 = np.maximum(figures.max, -figures.min) > FLOATS["float16"].largest
    partial = bool(sites) and bool(np.all((figures.nonfinite != 0) | is_beyond_fp16))
    distinct = set(sites)
    on_cpu = any(site.device is None for site in distinct)
    static = is_static(sites)
    pir = any(site.variable >= 0 for site in distinct) and static and not partial
    scaled = any(site.kind is OpKind.UNSCALE for site in distinct) and not partial
    starts = [0] if partial else static_starts(sites) if static else eager_starts(sites)

    @lru_cache(maxsize=_OUTLINES_KEPT)
    def outline(step_sites: tuple[Site, ...]) -> Outline:
        return outline_step(step_sites, source, static and not pir, scaled)

    damaged = lines.damaged[::-1]
    for step, (start, stop) in enumerate(pairwise([*starts, len(sites)])):
        own, rows = sites[start:stop], np.arange(start, stop)
        if pir:
            order = program_order(own)
            own, rows = [own[i] for i in order], rows[order]
        shared = outline(tuple(own))
        broken = []
        while damaged and (stop == len(sites) or damaged[-1][0] < numbers[stop]):
            line, cause = damaged.pop()
            broken.append(Slot(f"{source}:{line}", DAMAGED, source, line=line, problem=cause))
        notice = f"{source} {_PARTIAL_NOTICE}" if partial else _STEPS_NOTICE
        yield Block(
            None if partial or not sites else step,
            rank,
            replace(shared.slots, stats=stats[rows], line=numbers[rows]),
            shared.calls,
            stage,
            notices=[notice] if step == 0 and sites else [],
            outline=shared,
            flat=True,
            running_means=on_cpu,
        ).with_more(broken)
