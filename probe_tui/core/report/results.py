"""Everything that is known at one moment of a scan."""

from dataclasses import dataclass
from functools import cached_property

from probe_tui.core.judge.blame import Diagnosis
from probe_tui.core.judge.copies import distinct_failing
from probe_tui.core.query.selection import Scope
from probe_tui.core.query.settings import Setting
from probe_tui.core.query.tally import Tally, count_modules, count_rows, count_scopes
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


@dataclass(frozen=True)
class Progress:
    sources_read: int
    sources: int
    rows_measured: int
    rows: int  # grows as sources are read
    done: bool = False

    @property
    def fraction(self) -> float:
        """An estimate, which takes unread sources to be like those that were read."""
        return self.sources_read / self.sources * (self.rows_measured / self.rows if self.rows else 1.0)


@dataclass(frozen=True, eq=False)
class Results:
    table: Table
    diagnosis: Diagnosis
    notices: tuple[str, ...]
    progress: Progress
    settings: tuple[Setting, ...]

    @cached_property
    def tally(self) -> Tally:
        return count_rows(self.table)

    @cached_property
    def conclusive(self) -> bool:
        """Whether the verdicts say anything. Equal arguments do not vouch for unchecked tensors."""
        if self.tally.failing or not self.tally.judged:
            return bool(self.tally.failing)
        if self.table.replayed:
            from probe_tui.core.report.replays import what_was_not_replayed

            return not what_was_not_replayed(self.table)
        telling = (self.table["role"] != Role.ARGUMENT) & (self.table["numel"] != 0)
        return not telling.any() or count_rows(self.table, telling).judged > 0

    @cached_property
    def tallies(self) -> dict[Scope, Tally]:
        return count_scopes(self.table)

    @cached_property
    def module_tallies(self) -> dict[Scope, Tally]:
        return count_modules(self.table)

    @cached_property
    def distinct_failing(self) -> Array:
        return distinct_failing(self.table)
