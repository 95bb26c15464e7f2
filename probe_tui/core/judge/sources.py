"""Finds one source for each fault, going through the blocks in cause order."""

from collections.abc import Hashable

import numpy as np

from probe_tui.core.judge.blame import Blame, Lead
from probe_tui.core.judge.copies import fingerprints
from probe_tui.core.judge.growth import Growth
from probe_tui.core.judge.origins import Backtracker, call_lead
from probe_tui.core.judge.running import largest_before
from probe_tui.core.table.columns import Evidence, Verdict
from probe_tui.parsers.model.calls import COLLECTIVE, PARAMETER_GRADIENTS, UPDATES
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

FEW = 5  # more tensors than this that differ side by side are one fault, not many
_FEW_MODULES = 2
# After a first fault, a call is a second only if it multiplies the error by this much.
_SECOND_GROWTH_FROM_CLEAN = 30
_SECOND_GROWTH_FROM_FAILING = 100
_MAX_FOLLOWED = 200  # leads followed in detail; the cost must not grow with the damage


class SourceFinder:
    def __init__(self, growth: Growth) -> None:
        self.growth, self.table = growth, growth.table
        table = self.table
        self.leads: dict[Hashable, Lead] = {}
        self.unrelated = np.zeros(len(table), bool)  # failing rows that are neither source nor inherited
        self._unreadable = table.verdict == Verdict.UNREADABLE
        self._wrong = table.failing & ~self._unreadable & (growth.damage > 0)
        self._absent = table.failing & ~self._unreadable & ~self._wrong
        self._seen: set[tuple[int, int]] = set()  # step and fingerprint of failing tensors
        self._followed = 0
        self._onset = -1  # the first wrong row

    def find(self) -> list[Lead]:
        table = self.table
        rows = table.in_order(self._wrong)
        firsts = rows[np.sort(np.unique(table.block[rows], return_index=True)[1])]
        if len(firsts):
            self._onset = int(firsts[0])
            self._follow_first_failures(firsts[table.step[firsts] == table.step[self._onset]])
            self._find_given_faults(rows)
            self._find_second_faults()
        self._find_absences(firsts)
        self._drop_unupdated_weights()
        self.unrelated |= self._unreadable
        for row in self._one_of_each(table.in_order(self._unreadable), table.remark.codes):
            self._add(("unreadable", row), Lead(row, Blame.UNREADABLE, row))
        # A damaged file says nothing about the model, so it comes last.
        return sorted(
            self.leads.values(),
            key=lambda lead: (
                lead.blame == Blame.UNREADABLE,
                self._is_absorbed(lead),
                table.position[lead.row],
            ),
        )

    def _is_absorbed(self, lead: Lead) -> bool:
        """An infinity that a later op, such as tanh, took away again before another fault came in."""
        table = self.table
        if table.verdict[lead.row] != Verdict.NONFINITE:
            return False
        later = [
            other.row
            for other in self.leads.values()
            if other.row > lead.row and table.block[other.row] == table.block[lead.row]
        ]
        if not later or self.growth.call_of[min(later)] < 0:
            return False
        between = np.arange(lead.row, self.growth.first_row[self.growth.call_of[min(later)]])
        outputs = between[table.role[between] == Role.OUTPUT]
        return bool(len(outputs) and not table.failing[outputs[-1]])

    def _trace(self, row: int) -> Backtracker:
        self._followed += 1
        return Backtracker(self.growth, *self.table.block_span(row))

    def _add(self, key: Hashable, lead: Lead) -> None:
        known = self.leads.setdefault(key, lead)
        known.repeats += known.row != lead.row and known.focus != lead.focus

    def _add_traced(self, lead: Lead) -> None:
        """The same line of code, or the same wrong value, is one fault wherever it shows."""
        table, row = self.table, lead.row
        key: Hashable
        if lead.blame == Blame.ARGUMENT:
            if any(o.blame == Blame.ARGUMENT and o.focus == lead.focus for o in self.leads.values()):
                return  # a second argument of the same call
            key = (table.golden.text.codes[row], table.test.text.codes[row], "argument")
        elif lead.blame == Blame.WEIGHT:
            key = table.name.codes[lead.alias]
        elif table.call[row] >= 0:
            call = self.growth.call_of[row]
            forward = self.growth.first_row[
                call if self.growth.forward[call] < 0 else self.growth.forward[call]
            ]
            site = table.call_site.codes[forward]
            key = (
                (table.op.codes[forward], site, "site") if site else (table.call_name.codes[forward], "call")
            )
        else:
            key = table.name.codes[row]
        self._add(key, lead)

    def _follow_first_failures(self, firsts: Array) -> None:
        """The first failing row of each block of the first failing step."""
        table = self.table
        for row in firsts.tolist():
            start, stop = self.table.block_span(row)
            wrong = start + np.flatnonzero(self._wrong[start:stop])
            prints = fingerprints(table, wrong).tolist()
            step = int(table.step[row])
            later_stage = table.stage[row] > table.stage[self._onset] and not table.starting[row]
            passed_on = (step, prints[0]) in self._seen or (self._seen and table.traits[row] & COLLECTIVE)
            if not (later_stage or passed_on or self._followed > _MAX_FOLLOWED):
                if self.growth.call_of[row] >= 0:
                    self._add_traced(self._trace(row).origin(row))
                else:
                    self._add_set(wrong)
            self._seen.update((step, digest) for digest in prints)

    def _add_set(self, wrong: Array) -> None:
        """Nothing says which tensor of a set was made from which."""
        self.unrelated[wrong] = True
        for row in wrong.tolist() if len(wrong) <= FEW else wrong[:1].tolist():
            lead = Lead(row, Blame.TENSOR, row, others=len(wrong) - 1 if len(wrong) > FEW else 0)
            self._add(self.table.name.codes[row], lead)

    def _find_given_faults(self, wrong: Array) -> None:
        """Arguments and starting weights are made by no call, so each wrong one is a fault of its own."""
        table = self.table
        role = table.role[wrong]
        # A number that was read out of a wrong tensor, or a size after a wrong shape, is inherited.
        leaks = wrong[(table.verdict[wrong] == Verdict.SHAPE) | (table.scalar[wrong] & (role == Role.OUTPUT))]
        before_leak = table.position[wrong] < (table.position[leaks[0]] if len(leaks) else len(table))
        for row in self._one_of_each(
            wrong[(role == Role.ARGUMENT) & before_leak], table.golden.text.codes, table.test.text.codes
        )[:FEW]:
            self._add_given(row)
        weights = wrong[(role == Role.PARAMETER) & (table.step[wrong] == table.step[self._onset])]
        weights = weights[np.sort(np.unique(fingerprints(table, weights), return_index=True)[1])]
        weights = np.array(self._one_of_each(weights, table.name.codes), np.int64)
        if len(weights) <= FEW:
            for row in weights.tolist():
                self._add_given(row)
        elif known := next((lead for lead in self.leads.values() if lead.blame == Blame.WEIGHT), None):
            known.others = len(weights) - 1

    def _add_given(self, row: int) -> None:
        if lead := self._trace(row).given_fault(row):
            self._add_traced(lead)

    def _find_second_faults(self) -> None:
        growth, table = self.growth, self.table
        needed = np.where(growth.input_fails, _SECOND_GROWTH_FROM_FAILING, _SECOND_GROWTH_FROM_CLEAN)
        calls = np.flatnonzero(growth.output_fails & growth.has_inputs & (growth.factor >= needed))
        rows = growth.worst_output[calls]
        # A comparison, a kink's gradient or an overflow can make much of any error at all.
        smooth = (table.verdict[rows] == Verdict.DIFFERS) & (table.budget[rows] > 0)
        smooth &= ~table.gradient[rows] & (table.numel[rows] > 1)
        spotless = growth.given[calls] == 0
        # Statistics can agree by chance, so there the inputs may be as wrong as anything before them.
        earlier = largest_before(growth.damage, table.block)[growth.first_row[calls]]
        sure = (table.evidence[rows] != Evidence.STATISTICS) | (
            growth.made[calls] >= _SECOND_GROWTH_FROM_CLEAN * earlier
        )
        calls = calls[
            self._wrong[rows] & sure & (smooth | spotless) & (growth.traits[calls] & COLLECTIVE == 0)
        ]
        calls = calls[np.argsort(table.position[growth.worst_output[calls]])]
        # The gradients of many weights go wrong together, as when they are not zeroed.
        of_weights = calls[growth.traits[calls] & PARAMETER_GRADIENTS > 0]
        modules = len(np.unique(table.call_name.codes[growth.first_row[of_weights]]))
        if modules > _FEW_MODULES:
            calls = calls[~np.isin(calls, of_weights[1:])]
        explained = self._enclosing_calls()
        for call in calls[:_MAX_FOLLOWED].tolist():
            name = table.call_name.codes[growth.first_row[call]]
            if name not in explained and not self._came_from_another_rank(int(growth.worst_output[call])):
                self._add_traced(call_lead(growth, call))
                explained = self._enclosing_calls() | {name}
        for lead in self.leads.values() if modules > _FEW_MODULES else ():
            if growth.call_of[lead.row] == of_weights[0]:
                lead.others = modules - 1

    def _enclosing_calls(self) -> set[int]:
        """By name, so that the same calls count on other ranks and in later steps."""
        names = set()
        for lead in self.leads.values():
            call, seen = int(self.growth.call_of[lead.row]), set()
            while call >= 0 and call not in seen and self.growth.first_row[call] >= 0:
                seen.add(call)
                names.add(int(self.table.call_name.codes[self.growth.first_row[call]]))
                call = int(self.growth.parent[call])
        return names

    def _came_from_another_rank(self, row: int) -> bool:
        """A result that several ranks share was made from all their inputs, by an unrecorded collective."""
        table = self.table
        peers = np.flatnonzero((table.name.codes == table.name.codes[row]) & (table.step == table.step[row]))
        shared = peers[fingerprints(table, peers) == fingerprints(table, np.array([row]))]
        return bool(self.growth.input_fails[self.growth.call_of[shared[shared != row]]].any())

    def _find_absences(self, firsts: Array) -> None:
        """A missing step, rank or tensor is a source, unless its trace had already gone wrong."""
        table = self.table
        rows = table.in_order(self._absent)
        first_wrong = np.full(int(table.block.max(initial=0)) + 1, len(table))
        starts = np.array([*firsts, *(lead.row for lead in self.leads.values())], np.int64)
        np.minimum.at(first_wrong, table.block[starts], starts)
        rows = rows[(table.call[rows] < 0) | (rows < first_wrong[table.block[rows]])]
        self.unrelated[rows] = True
        for row in self._one_of_each(rows, table.verdict):
            count = int(np.count_nonzero(table.verdict[rows] == table.verdict[row]))
            self._add(("absent", row), Lead(row, Blame.MISSING, row, others=count - 1))

    def _drop_unupdated_weights(self) -> None:
        """After a step in which one run lacks a gradient or an update, weights are bound to differ."""
        table = self.table
        lost = self._absent & (table.traits & (PARAMETER_GRADIENTS | UPDATES) > 0)
        if lost.any():
            lost &= np.isin(table.block, table.block[table.golden.present & table.test.present])
        if lost.any():
            step = table.step[lost].min()
            for key, lead in list(self.leads.items()):
                if lead.blame == Blame.WEIGHT and table.step[lead.row] > step:
                    del self.leads[key]

    def _one_of_each(self, rows: Array, *columns: Array) -> list[int]:
        """The first row for each combination of values."""
        keys = np.zeros(len(rows), np.int64)
        for column in columns:
            keys = (keys << 32) + column[rows]
        return list(rows[np.sort(np.unique(keys, return_index=True)[1])][:_MAX_FOLLOWED].tolist())
