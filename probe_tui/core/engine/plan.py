"""Decides which sources of the two runs meet, from directory entries alone."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from probe_tui.core.engine.choices import AXES, nothing_chosen
from probe_tui.core.match.ranks.counts import counts_can_join
from probe_tui.core.options import Options
from probe_tui.core.phrases import format_numbers
from probe_tui.core.table.setup import run_labels
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.notices import FirstLineNotice, SamePathNotice, labelled
from probe_tui.parsers.model.runs import Run, Source

_Placed = dict[str, list[list[Any]]]  # by side: [step, rank, source], the numbers open to correction


class SourcePair(NamedTuple):
    """The sources that one job reads and pairs."""

    step: int | None
    rank: int | None
    golden: list[Source]
    test: list[Source]


@dataclass
class Plan:
    source_pairs: list[SourcePair] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    places: set[tuple[int | None, int | None]] = field(default_factory=set)  # all there are to choose from

    @property
    def chosen(self) -> list[tuple[int | None, int | None]]:
        """The steps and ranks that will be read, in order."""
        return list(dict.fromkeys(sources[:2] for sources in self.source_pairs))


def make_plan(golden: Run, test: Run | None, options: Options) -> Plan:
    if options.replicas:
        return _plan_replicas(golden, test, options)
    plan = Plan()
    runs = {"golden": golden} if test is None else {"golden": golden, "test": test}
    for label, run in zip(run_labels(len(runs)), runs.values(), strict=True):
        plan.notices += [labelled(label, notice) for notice in run.notices]
    placed: _Placed = {side: [[s.step, s.rank, s] for s in run.sources] for side, run in runs.items()}
    if test is not None:
        if golden.path.resolve() == test.path.resolve() and golden.inner_name == test.inner_name:
            plan.notices.append(SamePathNotice("golden and test are the same path, so they cannot differ"))
        for axis in range(len(AXES)):
            _reconcile(axis, golden, test, placed, plan.notices)
        _drop_steps_before_resume(runs, placed, plan.notices)
        _pool_ranks(placed, options.ranks is None, golden.joins_ranks or test.joins_ranks)
        if options.steps is None:
            _pool_passes(runs, placed)

    source_pairs: dict[tuple[int | None, int | None, int], SourcePair] = {}
    for side, entries in placed.items():
        for step, rank, source in entries:
            if (pair := source_pairs.get(key := (step, rank, source.stage))) is None:
                if not options.wants(step, rank):
                    continue
                pair = source_pairs[key] = SourcePair(step, rank, [], [])
            (pair.golden if side == "golden" else pair.test).append(source)
    if options.steps is not None or options.ranks is not None:
        plan.places = {(step, rank) for entries in placed.values() for step, rank, _ in entries}
    if not source_pairs:
        raise nothing_chosen(plan.places)
    in_order = sorted(source_pairs, key=lambda key: (key[0] or 0, key[2], key[1] or 0))
    plan.source_pairs = [source_pairs[key] for key in in_order]
    return plan


def _plan_replicas(run: Run, second: Run | None, options: Options) -> Plan:
    """All ranks of a step go to one job. As its test it gets the first step, which shows the shards."""
    if second is not None:
        raise ProbeError("--replicas holds the ranks of one run against each other; give only that run")
    plan = Plan(notices=list(run.notices), places={(source.step, source.rank) for source in run.sources})
    ranks = {source.rank for source in run.sources if source.rank is not None}
    chosen = {rank for rank in ranks if options.wants(None, rank)}
    if len(ranks) < 2:
        has = f"only rank {min(ranks)}" if ranks else "no ranks"
        raise ProbeError(f"--replicas needs two ranks or more, but {run.path} has {has}")
    if len(chosen) < 2:
        raise ProbeError(f"--replicas needs two ranks or more; give --rank more of {format_numbers(ranks)}")
    groups: dict[tuple[int | None, int], list[Source]] = {}
    for source in sorted(run.sources, key=lambda source: (source.step or 0, source.stage)):
        if source.rank in chosen:
            groups.setdefault((source.step, source.stage), []).append(source)
    firsts: dict[int | None, list[Source]] = {}  # by stage. Sources without a step follow each other
    for (step, stage), sources in groups.items():
        first = firsts.setdefault(None if step is None else stage, sources)
        if options.wants(step, None):
            # A job that drops its first steps still needs to see them.
            is_first = first is sources and (step is not None or options.steps is None)
            plan.source_pairs.append(SourcePair(step, None, sources, [] if is_first else first))
    if not plan.source_pairs:
        raise nothing_chosen(plan.places)
    return plan


def _reconcile(axis: int, golden: Run, test: Run, placed: _Placed, notices: list[str]) -> None:
    """Make sense of paths that were given at different depths, or that pick different steps or ranks."""
    name = AXES[axis]
    picked = {"golden": getattr(golden, name), "test": getattr(test, name)}
    found = {side: {entry[axis] for entry in entries} for side, entries in placed.items()}
    if found["golden"] == found["test"]:
        return
    lone = all(len(numbers) == 1 for numbers in found.values())
    unnumbered = any(None in numbers for numbers in found.values()) and golden.format != test.format
    if lone and (unnumbered or None not in picked.values()):
        (golden_number,), (test_number,) = found["golden"], found["test"]
        for entries in placed.values():
            for entry in entries:
                entry[axis] = test_number if golden_number is None else golden_number
        if not unnumbered:
            notices.append(
                f"golden's {name} {golden_number} is compared with the test's {name} {test_number}"
            )
        return
    for side, other in (("golden", "test"), ("test", "golden")):
        if picked[side] is not None and picked[side] in found[other]:
            placed[other] = [entry for entry in placed[other] if entry[axis] in (picked[side], None)]
            notices.append(f"the {side} path holds {name} {picked[side]} alone, so only that is compared")


def _drop_steps_before_resume(runs: dict[str, Run], placed: _Placed, notices: list[str]) -> None:
    for side, other in (("golden", "test"), ("test", "golden")):
        start = runs[side].start_step
        kept = [entry for entry in placed[other] if entry[0] is None or entry[0] >= start]
        if 0 < len(kept) < len(placed[other]):
            placed[other] = kept
            notices.append(
                FirstLineNotice(f"the {side} run resumes at step {start}, so no earlier one is compared")
            )


def _pool_passes(runs: dict[str, Run], placed: _Placed) -> None:
    """A server's passes go to one job if the other run has a single step, which may hold all their tokens."""
    few, many = sorted(runs, key=lambda side: len({entry[0] for entry in placed[side]}))
    counts = [len({entry[0] for entry in placed[side]}) for side in (few, many)]
    if runs[many].steps_are_passes and counts[0] == 1 < counts[1]:
        for entry in placed[few] + placed[many]:
            entry[0] = None


def _pool_ranks(placed: _Placed, may_join: bool, may_declare: bool) -> None:
    """Where the runs have different rank counts, all ranks of a step go to one job, which may join them.

    So they do where one side reveals its ranks only when it is read, or may declare how they are joined.
    """
    ranks: dict[int, dict[str, set[int | None]]] = {}
    for side, entries in placed.items():
        for stage, rank in {(source.stage, rank) for _, rank, source in entries}:
            ranks.setdefault(stage, {side: set() for side in placed})[side].add(rank)
    pooled = {
        stage
        for stage, sides in ranks.items()
        if {None} in sides.values()
        or (may_join and may_declare and max(map(len, sides.values())) > 1)
        or (
            may_join
            and counts_can_join(*(sorted(numbers, key=lambda rank: rank or 0) for numbers in sides.values()))
        )
    }
    for entries in placed.values() if pooled else ():
        for entry in entries:
            entry[1] = None if entry[2].stage in pooled else entry[1]
