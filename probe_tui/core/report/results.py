"""Everything that is known at one moment of a scan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from probe_tui.core.flow.copies import distinct_failing
from probe_tui.core.flow.producers import Flow, trace_flow
from probe_tui.core.judge.blame import Diagnosis
from probe_tui.core.options import Options
from probe_tui.core.query.curves import count_curves
from probe_tui.core.query.naming import find_named
from probe_tui.core.query.selection import Scope
from probe_tui.core.query.settings import Setting
from probe_tui.core.query.tally import Tally, count_modules, count_rows, count_scopes
from probe_tui.core.report.curve_reasons import curve_suspects, why_no_curve_is_judged
from probe_tui.core.report.progress import Progress
from probe_tui.core.report.reasons import Suspect, list_suspects
from probe_tui.core.report.replays import what_was_not_replayed
from probe_tui.core.report.replicas import why_no_replicas
from probe_tui.core.table.columns import Doubt
from probe_tui.core.table.setup import Task
from probe_tui.core.table.table import Measurements, Table, read_only
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.model.slots import Role


@dataclass(frozen=True, eq=False)
class Results:
    runs: tuple[Run, ...]
    options: Options
    diagnosis: Diagnosis
    notices: tuple[str, ...]
    progress: Progress
    settings: tuple[Setting, ...]

    @property
    def table(self) -> Table:
        return self.diagnosis.table

    @property
    def dumps(self) -> tuple[Run, ...]:
        """Everything that must not be written into."""
        return self.options.dumps(self.runs)

    def with_explanations(self, later: Measurements) -> "Results":
        """From a later snapshot of the same rows, which need not be judged again."""
        return replace(self, diagnosis=replace(self.diagnosis, table=self.table.with_explanations(later)))

    @cached_property
    def suspects(self) -> tuple[Suspect, ...]:
        return (curve_suspects if self.table.setup.has_curves else list_suspects)(self.diagnosis)

    def row_named(self, name: str) -> int | None:
        return find_named(self.table, name, [suspect.focus for suspect in self.suspects])

    @cached_property
    def answer_row(self) -> int | None:
        """The row that the first line is about; in a plain pass, that where the error grows most."""
        far = None if self.tally.failing else self.table.first_in_order(self.table.doubt == Doubt.FAR)
        return self.suspects[0].focus if far is None and self.suspects else far

    def most_telling(self, rows: Array) -> int | None:
        """Of these rows: the best suspect's, else the first that fails, else the first."""
        shown = [row for row in (self.answer_row, *(s.focus for s in self.suspects)) if (rows == row).any()]
        return shown[0] if shown else int(rows[self.table.failing[rows].argmax()]) if len(rows) else None

    @cached_property
    def first_difference(self) -> int | None:
        """The first row that differs at all. A replay has none, since rounding differs in every call."""
        table = self.table
        differs = (table.n_diff > 0) | (table.error > 0) | table.checksum_differs | table.nonfinite_differs
        return None if table.setup.reference else table.first_in_order(differs & ~table.excused)

    @cached_property
    def tally(self) -> Tally:
        return count_rows(self.table)

    @cached_property
    def why_inconclusive(self) -> str:
        """Empty if the verdicts say anything."""
        setup = self.table.setup
        why = why_no_curve_is_judged if setup.has_curves else _WHY_INCONCLUSIVE[setup.task]
        return "" if self.tally.failing else why(self.table)

    @cached_property
    def flows(self) -> Mapping[str, Flow]:
        """By side. Slow on a large table."""
        return self.diagnosis.flows or {side.name: trace_flow(self.table, side) for side in self.table.sides}

    @cached_property
    def tallies(self) -> Mapping[Scope, Tally]:
        return (count_curves if self.table.setup.has_curves else count_scopes)(self.table)

    @cached_property
    def module_tallies(self) -> Mapping[Scope, Tally]:
        return count_modules(self.table)

    @cached_property
    def distinct_failing(self) -> Array:
        table = self.table  # no point of a curve is a copy of another
        return read_only(table.in_order(table.failing) if table.setup.has_curves else distinct_failing(table))


def _nothing_judged(table: Table) -> str:
    """Equal arguments do not vouch for unchecked tensors."""
    telling = (table.role != Role.ARGUMENT) & (table.numel != 0)
    if count_rows(table, telling if telling.any() else None).judged:
        return ""
    if not len(table):
        return "no tensors found"
    return (
        "no tensor could be judged: there are no values or statistics, nor checksums of one kind on "
        "both sides. Dump with values or statistics turned on"
    )


_WHY_INCONCLUSIVE = {
    Task.COMPARE: _nothing_judged,
    Task.EXAMINE: _nothing_judged,
    Task.REPLICAS: why_no_replicas,
    Task.REPLAY: what_was_not_replayed,
}
