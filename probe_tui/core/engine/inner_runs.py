"""A dump that holds several runs: its first is golden, and its last the test."""

from dataclasses import replace

from probe_tui.parsers.model.notices import FirstLineNotice
from probe_tui.parsers.model.runs import Run


def choose_sides(golden: Run, test: Run | None) -> tuple[Run, Run | None]:
    if test is None and golden.inner:
        test = golden
    if test is None:
        return golden, None
    leaves_none_out = len(golden.inner) == 2 and golden.path.resolve() == test.path.resolve()
    return _choose(golden, 0, leaves_none_out), _choose(test, -1, leaves_none_out)


def as_test(run: Run) -> Run:
    return _choose(run, -1, leaves_none_out=False)


def _choose(run: Run, at: int, leaves_none_out: bool) -> Run:
    if not run.inner:
        return run
    chosen, kind = run.inner[at], str if leaves_none_out else FirstLineNotice
    side = "last" if at else "first"
    notice = f"is the {side} of {len(run.inner)} runs in {run.path.name}"
    return replace(
        run,
        sources=chosen.sources,
        inner=(),
        inner_name=side,
        notices=[*run.notices, kind(f"{notice}: {chosen.name}")],
    )
