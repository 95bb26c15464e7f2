"""Turns the rows where error comes in into one lead for each fault."""

from collections.abc import Hashable, Iterator

import numpy as np

from probe_tui.core.flow.copies import tensor_keys
from probe_tui.core.judge.allowance import CHANCE
from probe_tui.core.judge.blame import Blame, Lead
from probe_tui.core.judge.update_leads import is_of_update, update_leads
from probe_tui.core.judge.verdicts import Judgement
from probe_tui.core.table.columns import PairedBy, Verdict
from probe_tui.parsers.model.calls import CLIPS, COMPILED, HOUSEKEEPING, MODULE, OPTIMIZES
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_FEW = 5  # more tensors than this that differ side by side are one fault, not many
_FEW_MODULES = 2  # likewise, of modules whose weights have wrong gradients
_PURE_FACTOR = 0.9  # the share of an error that is slope
_MAX_FOLLOWED = 200  # the cost must not grow with the damage


class LeadFinder:
    def __init__(self, judgement: Judgement) -> None:
        self.table, self.growth, (_, self.is_source, _, self.flows) = judgement
        self.inputs, self.damage = self.growth.inputs, self.growth.levels.anywhere
        outputs = self.inputs.outputs
        self.worst_output = self.inputs.of_call(
            self.damage + 1e5 * self.table.failing + 1e6 * self.is_source, outputs
        )

    def leads(self) -> list[Lead]:
        """In cause order."""
        table, leads = self.table, list[Lead]()
        of_update = is_of_update(table)
        # The optimizer's own ops come first, but say less than its update does.
        is_op = table.traits & (OPTIMIZES | CLIPS) > 0
        is_op &= np.isin(table.step, table.step[self.is_source & of_update])
        updates = update_leads(table, table.in_order(self.is_source & of_update))
        rows = table.in_order(self.is_source & (table.call >= 0) & ~of_update & ~is_op)
        # The same call in another step, or on another rank, is followed only once.
        _, firsts, counts = np.unique(table.name.codes[rows], return_index=True, return_counts=True)
        known: dict[Hashable, Lead] = {}
        for at in np.argsort(firsts)[:_MAX_FOLLOWED].tolist():
            lead = self._lead(int(rows[firsts[at]]))
            keys = list(self._keys(lead))
            first = next((known[key] for key in keys if key in known), lead)
            leads += [lead] * (first is lead)
            first.repeats += int(counts[at]) - (
                first is lead or first.focus == lead.focus or keys[0] in known
            )
            known |= dict.fromkeys(keys, first)
        leads = _merged(leads, [lead for lead in leads if lead.blame == Blame.WEIGHT], _FEW)
        leads = _merged(leads, [lead for lead in leads if self.inputs.of_weights[lead.row]], _FEW_MODULES)
        return sorted([*leads, *updates, *self._of_sets()], key=self._start)

    def _start(self, lead: Lead) -> int:
        table = self.table
        if table.call[lead.row] < 0 and not table.ordered[lead.row]:  # a set's leads are in order already
            return self._block_start(lead.row)
        return int(table.position[lead.alias if lead.blame == Blame.CALL and lead.alias >= 0 else lead.row])

    def _block_start(self, row: int) -> int:
        return int(self.table.position[row - self.table.place[row]])

    def _keys(self, lead: Lead) -> Iterator[Hashable]:
        """One call, one line of code or one wrong value is one fault, wherever it shows."""
        table, row = self.table, lead.row
        if lead.blame == Blame.WEIGHT:
            yield table.name.codes[lead.alias], "weight"
            return
        yield (table.module.codes[row] or -table.call_name.codes[row]), table.gradient[row], "call"
        if lead.blame == Blame.ARGUMENT:
            yield table.golden.text.codes[row], table.test.text.codes[row], "argument"
        elif site := table.call_site.codes[row]:
            yield table.op.codes[row], site, table.gradient[row], "site"

    def _lead(self, row: int) -> Lead:
        table = self.table
        output = int(self.worst_output[table.call[row]])
        focus = output if output >= 0 else row
        if not (table.golden.present[row] and table.test.present[row]) and len(table.sides) > 1:
            return Lead(row, Blame.EXTRA_CALL, row)
        if table.role[row] == Role.ARGUMENT:
            return Lead(row, Blame.ARGUMENT, focus)
        span = np.arange(*table.block_span(row))
        if table.role[row] != Role.OUTPUT:
            weights = np.append(span[(table.role[span] == Role.PARAMETER) & table.failing[span]], row)
            keys = tensor_keys(table, weights)
            if table.role[alias := int(weights[keys == keys[-1]][0])] == Role.PARAMETER:
                return Lead(row, Blame.WEIGHT, focus, alias=alias)
        if extra := self._unpaired_maker(row, span):
            return extra
        return (
            Lead(row, Blame.CALL, row) if table.role[row] == Role.OUTPUT else self._arrival(row, focus, span)
        )

    def _arrival(self, row: int, focus: int, span: Array) -> Lead:
        """A failing input: made by an unrecorded op of the module around it, or brought in from outside."""
        table, lead, at = self.table, Lead(row, Blame.INPUT, focus), row
        while (parent := int(table.parent[at])) >= 0 and len(rows := span[table.call[span] == parent]):
            if rows[0] <= at:  # a parent ends after its children, so this dump's links are damaged
                return lead
            handed = self.damage[rows[table.role[rows] == Role.INPUT]]
            if CHANCE * handed.max(initial=0) < self.damage[row]:
                output = int(self.worst_output[parent])
                if output < 0 or table.verdict[output] == Verdict.IDENTICAL:
                    return lead  # whatever went wrong inside it, its result shows none of that
                # In a module without submodules, an op's later inputs are the module's own weights.
                is_leaf = not (table.traits[span[table.parent[span] == parent]] & MODULE).any()
                is_later = table.call[row - 1] == table.call[row] and row > span[0]
                return lead if is_leaf and is_later else Lead(output, Blame.CALL, output, alias=row)
            at = int(rows[0])
        return lead

    def _unpaired_maker(self, row: int, span: Array) -> Lead | None:
        """A call that only one run makes, between agreement and disagreement."""
        table = self.table
        if table.is_port[row] or table.of_two_tools[row] or (table.traits[span] & COMPILED).any():
            return None  # a run has many calls of its own
        outputs = span[(table.role[span] == Role.OUTPUT) & (span < row)]
        is_lone = np.isin(table.verdict[outputs], (Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST))
        is_work = (table.traits[outputs] & HOUSEKEEPING == 0) & ~table.arbitrary[outputs]
        makers, paired = outputs[is_lone & is_work], outputs[~is_lone]
        producers = [flow.producer[row] for flow in self.flows[::-1] if flow.producer[row] in makers]
        if not producers and table.role[row] == Role.OUTPUT and self.inputs.shows_inputs[row]:
            return None
        until = producers[0] if producers and self.inputs.shows_inputs[row] else row
        makers = makers[(makers > paired[paired < until].max(initial=-1)) & (makers <= until)]
        if not len(makers):
            return None
        first = int(until if until != row else makers[0])
        return Lead(first, Blame.EXTRA_CALL, first, others=len(np.unique(table.call[makers])) - 1)

    def _of_sets(self) -> Iterator[Lead]:
        """Where the order does not tell, the likeliest comes first."""
        table, turn, levels = self.table, self.growth.sets.turn, self.growth.levels
        rows = table.in_order(self.is_source & (table.call < 0))
        # An error is largest and plainest where it starts: a factor, say, and not yet noise.
        is_factor = np.abs(table.slope[rows]) > _PURE_FACTOR * levels.typical[rows]
        # A module rather than the parent that returns its result.
        depth = table.name.take(rows).compacted().map(len, int)
        is_doubtful = table.is_guess[rows] & (table.paired_by[rows] == PairedBy.ORDER)
        evidence = (
            -depth,
            -self.damage[rows],
            ~is_factor,
            is_doubtful,
            table.verdict[rows] != Verdict.NONFINITE,
        )
        rows, named = rows[np.lexsort((*evidence, turn[rows], table.block[rows]))], dict[int, Lead]()
        groups = np.split(rows, np.flatnonzero(np.diff(table.block[rows]) | np.diff(turn[rows])) + 1)
        groups = sorted(filter(len, groups), key=lambda group: self._block_start(group[0]))
        for group in groups[:_MAX_FOLLOWED]:
            are_apart = turn[group[0]] < 0 and len(group) <= _FEW
            for row in group[: len(group) if are_apart else 1].tolist():
                blame = Blame.CALL if turn[row] >= 0 and len(group) == 1 else Blame.TENSOR
                lead = Lead(row, blame, row, others=0 if are_apart else len(group) - 1)
                if (first := named.setdefault(int(table.name.codes[row]), lead)) is lead:
                    yield lead
                else:
                    first.repeats += 1


def _merged(leads: list[Lead], alike: list[Lead], most: int) -> list[Lead]:
    """Many weights, or the gradients of many, go wrong together: another checkpoint, or no zeroing."""
    if len(alike) <= most:
        return leads
    alike[0].others = len(alike) - 1
    return [lead for lead in leads if lead is alike[0] or not any(lead is other for other in alike)]
