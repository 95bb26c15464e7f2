"""Follows a failing row of a trace back to where its error came in."""

import numpy as np

from probe_tui.core.judge.blame import Blame, Lead
from probe_tui.core.judge.copies import fingerprints
from probe_tui.core.judge.growth import Growth
from probe_tui.core.table.columns import Verdict
from probe_tui.parsers.model.calls import HOUSEKEEPING, MODULE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_UNPAIRED = (Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST)
_DOUBT = 2
_DOUBT_OF_FORWARD = 20


class Backtracker:
    """One block, from its first row up to `stop`."""

    def __init__(self, growth: Growth, start: int, stop: int) -> None:
        self.growth, self.table, self.start, self.stop = growth, growth.table, start, stop

    def origin(self, row: int) -> Lead:
        """Size made `row` fail; growth decides which of the calls up to it is to blame."""
        growth, table = self.growth, self.table
        call = int(growth.call_of[row])
        if table.verdict[row] in _UNPAIRED:
            return Lead(row, Blame.EXTRA_CALL, row)
        if (arriving := self._arriving_gradient(call)) > row:
            return self.origin(arriving)
        if given := self.given_fault(row):
            return given
        if extra := self._unpaired_maker(row):
            return extra
        calls = np.unique(growth.call_of[self.start : row + 1])
        calls = calls[(calls >= 0) & (growth.worst_output[calls] >= 0)]
        if table.role[row] == Role.INPUT:
            calls = calls[calls != call]
        # Softmax and norms multiply healthy error too, so a call that passes needs more growth to be blamed.
        # A forward fault that no forward row shows is less likely still.
        outputs = growth.worst_output[calls]
        doubt = np.where(table.gradient[outputs] == table.gradient[row], _DOUBT, _DOUBT_OF_FORWARD)
        scores = growth.factor[calls] / np.where(growth.output_fails[calls], 1, doubt)
        best = call_lead(growth, int(calls[scores.argmax()])) if len(calls) else None
        if table.role[row] != Role.INPUT:
            return best or call_lead(growth, call)
        arrival = self._arrival(row)
        return best if best is not None and scores.max() >= arrival.growth else arrival

    def given_fault(self, row: int) -> Lead | None:
        """A differing argument or weight is its own source."""
        role = self.table.role[row]
        if role == Role.ARGUMENT:
            return Lead(row, Blame.ARGUMENT, self._damage_done(row))
        if role == Role.OUTPUT:
            return None
        rows = np.arange(self.start, self.stop)
        weights = rows[(self.table.role[rows] == Role.PARAMETER) & self.table.failing[rows]]
        copies = weights[fingerprints(self.table, weights) == fingerprints(self.table, np.array([row]))]
        if role == Role.PARAMETER or len(copies):
            return Lead(
                row,
                Blame.WEIGHT,
                self._damage_done(row),
                alias=row if role == Role.PARAMETER else int(copies[0]),
            )
        return None

    def _arriving_gradient(self, call: int) -> int:
        """The failing row that a weight's gradient was made from, which a dump may list after it; or -1."""
        growth = self.growth
        if not growth.traits[call] & PARAMETER_GRADIENTS or growth.forward[call] < 0:
            return -1
        rows = growth.worst_input[(growth.forward == growth.forward[call]) & (growth.worst_input >= 0)]
        rows = rows[self.table.failing[rows] & (growth.damage[rows] > 0)]
        return int(rows[0]) if len(rows) else -1

    def _damage_done(self, row: int) -> int:
        output = int(self.growth.worst_output[self.growth.call_of[row]])
        return output if output >= 0 else row

    def _arrival(self, row: int) -> Lead:
        """A failing input: made by an unrecorded op of the module around it, or brought in from outside."""
        growth = self.growth
        earlier = growth.damage[self.start : row]
        if self.table.gradient[row]:  # nothing in a backward pass is made from a weight's gradient
            earlier = earlier[self.table.traits[self.start : row] & PARAMETER_GRADIENTS == 0]
        before = float(earlier.max(initial=0))
        factor = growth.damage[row] / max(before, self.table.eps[row] / 4, 1e-12)
        lead = Lead(row, Blame.INPUT, self._damage_done(row), factor, before)
        call, seen = int(growth.call_of[row]), set()
        while (
            (parent := int(growth.parent[call])) >= 0 and parent not in seen and self._was_handed(parent, row)
        ):
            seen.add(call := parent)
        if parent < 0 or parent in seen or growth.worst_output[parent] < 0:
            return lead
        if not growth.made[parent] and self.table.verdict[growth.worst_output[parent]] == Verdict.IDENTICAL:
            return lead  # whatever went wrong inside it, its result shows none of that
        module = call_lead(growth, parent)
        module.growth, module.alias = max(module.growth, factor), row
        # In a module without submodules, an op's later inputs are the module's own weights.
        is_leaf = not (growth.traits[growth.parent == parent] & MODULE).any()
        return lead if is_leaf and row > growth.first_row[call] else module

    def _was_handed(self, module: int, row: int) -> bool:
        """Whether the module's own inputs were already about as wrong."""
        worst = self.growth.worst_input[module]
        return bool(
            worst >= 0
            and self.table.role[worst] == Role.INPUT
            and 2 * self.growth.damage[worst] >= self.growth.damage[row]
        )

    def _unpaired_maker(self, row: int) -> Lead | None:
        """A call that only one run makes, between agreement and disagreement."""
        growth, table = self.growth, self.table
        rows = np.arange(self.start, row)
        outputs = rows[table.role[rows] == Role.OUTPUT]
        unpaired = np.isin(table.verdict[outputs], _UNPAIRED)
        makers = outputs[unpaired & (table.traits[outputs] & HOUSEKEEPING == 0)]
        for side in (table.test, table.golden) if table.role[row] == Role.INPUT else ():
            figures = (table.numel, side.min, side.max)
            same = digest(makers, *figures) == digest(np.array([row]), *figures)
            if (same := same & side.present[makers] & ~np.isnan(side.max[makers])).any():
                return self._extra(makers[same], outputs[~unpaired], makers)
        if growth.has_inputs[growth.call_of[row]] and table.role[row] != Role.INPUT:
            return None
        since = outputs[~unpaired].max(initial=-1)
        return self._extra(makers[makers > since], outputs[~unpaired], makers)

    def _extra(self, matches: Array, paired: Array, makers: Array) -> Lead | None:
        if not len(matches):
            return None
        row = int(matches[0])
        neighbours = makers[
            (makers > paired[paired < row].max(initial=-1))
            & (makers < paired[paired > row].min(initial=self.stop))
        ]
        return Lead(row, Blame.EXTRA_CALL, row, others=len(np.unique(self.growth.call_of[neighbours])) - 1)


def call_lead(growth: Growth, call: int) -> Lead:
    row = int(growth.worst_output[call])
    return Lead(row, Blame.CALL, row, float(growth.factor[call]), float(growth.given[call]))
