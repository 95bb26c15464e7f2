"""Turns one device's lines into a block a step."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from probe_tui.parsers.layouts.paddle.lines import Lines
from probe_tui.parsers.layouts.paddle.outline import Outline, outline_step, program_order
from probe_tui.parsers.layouts.paddle.sites import OpKind
from probe_tui.parsers.layouts.paddle.steps import eager_starts, is_static, static_starts
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import DAMAGED, Slot, Stats

_OUTLINES_KEPT = 8  # the first step, a usual one, one without an update, and a few batch sizes
_STEPS_NOTICE = "log names no steps: they are inferred from where the ops repeat"
_PARTIAL_NOTICE = (
    "holds only tensors with NaN, Inf or values beyond fp16, as below FLAGS_check_nan_inf_level=3. "
    "It has no steps, and a tensor that it lacks was fine; log with CHECK_ALL to compare runs"
)


def read_steps(lines: Lines, source: str, rank: int, stage: int) -> Iterator[Block]:
    sites, stats, numbers = lines.sites, lines.stats, lines.numbers
    figures = Stats(*stats.T)
    is_beyond_fp16 = np.maximum(figures.max, -figures.min) > FLOATS["float16"].largest
    partial = len(sites) > 0 and bool(np.all((figures.nonfinite != 0) | is_beyond_fp16))
    distinct = [sites.values[code] for code in np.flatnonzero(np.bincount(sites.codes)).tolist()]
    on_cpu = any(site.device is None for site in distinct)
    static = is_static(sites)
    pir = any(site.variable >= 0 for site in distinct) and static and not partial
    scaled = any(site.kind is OpKind.UNSCALE for site in distinct) and not partial
    starts = [0] if partial else static_starts(sites.tolist()) if static else eager_starts(sites)

    @lru_cache(maxsize=_OUTLINES_KEPT)
    def outline(codes: bytes) -> Outline:
        own = Coded(np.frombuffer(codes, sites.codes.dtype), sites.values).tolist()
        return outline_step(own, source, static and not pir, scaled)

    damaged = lines.damaged[::-1]
    for step, (start, stop) in enumerate(pairwise([*starts, len(sites)])):
        rows: Array | slice = slice(start, stop)
        if pir:
            rows = start + np.array(program_order(sites.take(np.arange(start, stop)).tolist()), np.intp)
        shared = outline(sites.codes[rows].tobytes())
        broken = []
        while damaged and (stop == len(sites) or damaged[-1][0] < numbers[stop]):
            line, cause = damaged.pop()
            broken.append(Slot(f"{source}:{line}", DAMAGED, source, line=line, problem=cause))
        notice = f"{source} {_PARTIAL_NOTICE}" if partial else _STEPS_NOTICE
        yield Block(
            None if partial or not distinct else step,
            rank,
            replace(shared.slots, stats=stats[rows], line=numbers[rows]),
            shared.calls,
            stage,
            notices=[notice] if step == 0 and distinct else [],
            outline=shared,
            flat=True,
            running_means=on_cpu,
        ).with_more(broken)
