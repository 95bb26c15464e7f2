"""The call behind one row of the explorer: finding it in each run, and replaying it there."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from dataclasses import dataclass
from typing import TypeVar

from probe_tui.core.engine.plan import make_plan
from probe_tui.core.engine.pool import local_pool
from probe_tui.core.engine.scan import Scan
from probe_tui.core.judge.verdicts import judge_replay
from probe_tui.core.options import Options
from probe_tui.core.query.notes import remark
from probe_tui.core.replay.check import check
from probe_tui.core.replay.location import CallLocation
from probe_tui.core.replay.prepare import Unreplayable
from probe_tui.core.report.replays import describe_replay
from probe_tui.core.table.batch import Batch, BlockRows
from probe_tui.core.table.columns import SIDES, Evidence, Verdict
from probe_tui.core.table.schema import MATCH, MEASURE
from probe_tui.core.table.setup import Setup, Task, run_labels
from probe_tui.core.table.store import Store
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.worker.process import last_line
from probe_tui.parsers.worker.serve import WorkerError

T = TypeVar("T")
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Outcome:
    side: str
    wrong: bool | None  # None if it could not be judged
    detail: str


def locate(scan: Scan, table: Table, row: int) -> list[CallLocation]:
    if table.call[row] < 0 or table.gradient[row]:
        raise ProbeError("Only a forward call can be replayed, and this row belongs to none")
    if table.traits[row] & MODULE:
        raise ProbeError("A module cannot be replayed; select one of the ops inside it")
    step, rank = int(table.step[row]), int(table.rank[row])
    plan = make_plan(scan.golden, scan.test, scan.options)
    nearby = [it for it in plan.source_pairs if it.step in (None, step) and it.rank in (None, rank)]
    found = []
    runs = zip(
        run_labels(len(scan.runs)), (table.golden, table.test), (table.name, table.test_name), strict=False
    )
    for label, side, names in runs:
        is_ours = not table.setup.replayed_runs or table.category[row] == label
        if is_ours and side.present[row]:
            sources = [
                source
                for pair in nearby
                for source in getattr(pair, side.name)
                if pair.rank is not None or source.rank in (None, max(rank, 0))
            ]
            found.append(CallLocation(label or "run", sources, names[row]))
    return found


def replay_sides(sides: list[CallLocation], options: Options) -> list[Outcome]:
    return [_replay(side, options) for side in sides]


def _replay(side: CallLocation, options: Options) -> Outcome:
    try:
        measured = check(side.prepared(), options.tolerance)
    except Unreplayable as error:
        return Outcome(side.side, None, f"not replayed: {error}")
    store = Store()
    for figures in measured:
        matched = Batch.from_rows(MATCH, [{"golden_present": True, "test_present": True}])
        store.append(
            BlockRows(matched, Batch.from_rows(MEASURE, [{"best_evidence": Evidence.VALUES} | figures]))
        )
    table = judge_replay(store.snapshot(Setup(Task.REPLAY)), options)
    row = max(range(len(table)), key=lambda row: (table.verdict[row], table.error[row]))
    if table.verdict[row] in (Verdict.UNCHECKED, Verdict.UNREADABLE):
        return Outcome(side.side, None, remark(table, row))
    return Outcome(side.side, bool(table.failing[row]), describe_replay(table, row))


def summarise(outcomes: list[Outcome]) -> Iterator[str]:
    """The answer, then a line for each side."""
    wrong = [outcome.side for outcome in outcomes if outcome.wrong]
    right = [outcome.side for outcome in outcomes if outcome.wrong is False]
    if len(wrong) == len(SIDES):
        yield "Both sides are wrong."
    elif len(right) == len(SIDES):
        yield "Both sides are right: any difference came in with the inputs or arguments."
    elif wrong or right:
        side = (wrong or right)[0]
        yield f"The {'call' if side == 'run' else f'{side} side'} is {'wrong' if wrong else 'right'}."
    else:
        yield "The call could not be replayed."
    for outcome in outcomes:
        verdict = {True: "wrong: ", False: "right: ", None: ""}[outcome.wrong]
        yield f"{outcome.side:<8}{verdict}{outcome.detail}"


def in_worker(work: Callable[[], T], options: Options, cancelled: Callable[[], bool]) -> T:
    """Importing torch, or parsing a large index, would stall the screen if it were done in this process."""
    if options.jobs == 0:
        return work()
    pool = local_pool(1)
    try:
        future = pool.submit(_catching, work)
        while not wait([future], _POLL_SECONDS).done:
            if cancelled():
                raise ProbeError("cancelled")
        outcome: T | ProbeError = future.result()
    except WorkerError as error:
        raise ProbeError(last_line(error)) from None
    finally:
        pool.shutdown()
    if isinstance(outcome, ProbeError):
        raise outcome
    return outcome


def _catching(work: Callable[[], T]) -> T | ProbeError:
    try:
        return work()
    except ProbeError as error:
        return error
