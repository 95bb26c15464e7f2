"""Lays a port out as rows: golden's slots in their order, and among them what only the test has."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from probe_tui.core.match.pairing import CallPairs, Found, Pairing, Pairs, indices_of
from probe_tui.core.match.ports.absences import Absences
from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.rules import write_rules
from probe_tui.core.match.ports.tensors import Side
from probe_tui.core.match.ports.wording import layout_words, name_suffix
from probe_tui.core.table.columns import PairedBy
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.slots import Role, Slot, Slots

_PAIRED_BY = {Ground.VALUE: PairedBy.VALUE, Ground.MAP: PairedBy.MAP, Ground.NAME: PairedBy.NAME}
_OTHER = "what follows agrees, so this name means something else in the test"
_GROUNDS = {
    Ground.SIBLINGS: "paired as in the other layers",
    Ground.MODULE: "paired through its module",
    Ground.ORDER: "paired by its place in the order",
}


@dataclass
class _Row:
    golden: Slot | None
    test: Slot | None
    found: Found = field(default_factory=lambda: Found(is_port=True))
    excused: bool = False
    note: str = ""


class PortRows:
    def __init__(
        self,
        matches: Matches,
        named: Mapping[int, int],
        absences: Absences,
        passes: Mapping[Side, Mapping[int, int]],
    ) -> None:
        """`named` maps golden's slots to those that their names pair them with."""
        self.matches, self.golden, self.test = matches, matches.golden, matches.test
        self._named, self._absences, self._passes = named, absences, passes
        self._rules = write_rules(matches)
        self._first_unused = 1 + max(int(side.block.slots.tensor.max()) for side in (self.golden, self.test))
        self._numbers: dict[object, int] = {}
        self._test_call: dict[int, int] = {}  # by golden's call
        self._first_use: dict[int, int] = {}  # by the test's slot: golden's
        for match in matches:
            ours, theirs = (part.side.slots[part.slots[0]] for part in (match.golden, match.test))
            if ours.role == theirs.role != Role.INPUT:
                self._test_call.setdefault(ours.call, theirs.call)
            if not match.golden.tensor.kind.is_weight:
                self._first_use.setdefault(match.test.slots[0], match.golden.slots[0])

    def pairing(self, by_name: Pairing) -> Pairing:
        for ours, theirs in zip(by_name.calls.golden.tolist(), by_name.calls.test.tolist(), strict=True):
            if ours >= 0 and theirs >= 0:
                self._test_call.setdefault(ours, theirs)
        lone, slots = self._lone_test_rows(), self.golden.slots
        rows, waiting = lone[-1], list[_Row]()
        for index, slot in enumerate(slots):
            rows += self._rows_of(index)
            waiting += lone[index]
            if slot.call < 0 or index + 1 == len(slots) or slots[index + 1].call != slot.call:
                rows += waiting  # only now, since a call's rows stand together
                waiting = []
        return self._assemble(rows)

    def _rows_of(self, index: int) -> Iterator[_Row]:
        slot, tensor = self.golden.slots[index], self.golden.tensor_of.get(index)
        if (partner := self._plain_partner(index)) is not None:
            # Two implementations take other flags. One that matters shows in the results.
            found = Found(PairedBy.NAME, is_port=True)
            yield _Row(slot, self.test.slots[partner], found, excused=slot.role == Role.ARGUMENT)
        elif tensor is None:
            yield self._lone(self.golden, index)
        else:
            sums = [match for match in self.matches.touching(tensor) if match.golden.is_sum]
            for match in [
                *sorted(self.matches.of(tensor), key=lambda match: match.golden.cut or ()),
                *(match for match in sums if match.golden.slots[0] == index),
            ]:
                yield self._paired(index, match)
            for gap in (
                self.matches.gaps(self.golden, tensor)
                if not any(index in m.golden.slots for m in sums)
                else ()
            ):
                yield self._lone(self.golden, index, gap)

    def _plain_partner(self, index: int) -> int | None:
        """Its namesake, where values do not decide: for plain values, and single tensors of another size."""
        partner = self._named.get(index)
        if partner is None:
            return None
        ours, theirs = self.golden.tensor_of.get(index), self.test.tensor_of.get(partner)
        if ours is None or theirs is None:
            return partner if ours is theirs else None
        is_left = not self.matches.touching(ours) and not self.matches.touching(theirs)
        is_single = not self.golden.block.is_trace and self.golden.layers[index].number is None
        return partner if is_left and (self.golden.is_checkpoint or is_single) else None

    def _paired(self, index: int, match: Match) -> _Row:
        golden, test = match.golden, match.test
        shape = golden.shape if self.golden.slots[index].shape else ()
        holders = test.slots[:1] if test.is_sum else test.tensor.slots
        call = self._test_call.get(self.golden.slots[index].call)
        in_call = (slot for slot in holders if self.test.slots[slot].call == call)
        is_named = self._named.get(index) in holders
        theirs = self._named[index] if is_named else next(in_call, test.slots[0])
        words = layout_words(match)
        for side, slot, label in ((self.golden, index, "golden's"), (self.test, theirs, "the test's")):
            if count := self._passes.get(side, {}).get(slot):
                words.insert(0, f"{label} {count} calls joined")
        by = _PAIRED_BY.get(match.ground, PairedBy.ORDER)
        is_guess = not (match.is_sound or match.is_certain)
        found = Found(
            PairedBy.NAME if is_named and by != PairedBy.MAP else by,
            ", ".join(words),
            self._rules[match],
            is_port=True,
            is_guess=is_guess,
            is_misfit=bool(match.fault),
        )
        note = match.fault or ("" if is_named or match.is_sound else _GROUNDS.get(match.ground, ""))
        ours = self._slot(index, golden, shape, name_suffix(golden))
        return _Row(
            ours,
            self._slot(theirs, test, shape),
            found,
            match.is_refuted,
            _OTHER if match.is_refuted else note,
        )

    def _slot(self, index: int, part: Part, shape: Shape, suffix: str = "") -> Slot:
        """The slot with the part in its array's place."""
        slot = part.side.slots[index]
        if not part.steps and not part.is_sum and shape == slot.shape:
            return slot
        if slot.tensor >= 0:  # the flow must not take two slices for one tensor
            unused = self._first_unused + len(self._numbers)
            slot = replace(slot, tensor=self._numbers.setdefault((part.tensors, part.steps, shape), unused))
        return replace(
            slot, name=slot.name + suffix, array=part.view(shape), shape=shape, stats=None, checksum=""
        )

    def _lone(self, side: Side, index: int, gap: Part | None = None) -> _Row:
        slot = self._slot(index, gap, gap.shape, name_suffix(gap)) if gap and gap.steps else side.slots[index]
        fails, note = self._absences.judge(side, index, gap)
        golden, test = (slot, None) if side is self.golden else (None, slot)
        return _Row(golden, test, excused=not fails, note=note)

    def _lone_test_rows(self) -> defaultdict[int, list[_Row]]:
        """By the golden slot after which they stand."""
        test, rows = self.test, defaultdict[int, list[_Row]](list)
        shown = {self._plain_partner(index) for index in self._named}
        after, call = -1, -1
        for index, slot in enumerate(test.slots):
            if slot.call < 0 or slot.call != call:
                place, call = after, slot.call
            after = self._first_use.get(index, after)
            tensor = test.tensor_of.get(index)
            if index in shown:
                continue
            if tensor is None:
                rows[place].append(self._lone(test, index))
            elif not any(
                match.test.is_sum and index in match.test.slots for match in self.matches.touching(tensor)
            ):
                for gap in self.matches.gaps(test, tensor):
                    rows[place].append(self._lone(test, index, gap))
        return rows

    def _assemble(self, rows: list[_Row]) -> Pairing:
        """The calls are golden's, and then those of the test that have a row of their own."""
        golden, test = self.golden.block, self.test.block
        count = len(golden.calls)
        own: dict[int, int] = {}
        calls = []
        for row in rows:
            call = (row.golden or row.test or Slot("", "", "")).call
            if row.golden is None:
                call = own.setdefault(call, count + len(own)) if call >= 0 and count else -1
            calls.append(call)
        pairs = Pairs.of(
            indices_of(np.array([row.golden is not None for row in rows])),
            indices_of(np.array([row.test is not None for row in rows])),
            np.array(calls),
            np.array([row.excused for row in rows]),
        )
        pairs.note[:], pairs.found[:] = [row.note for row in rows], [row.found for row in rows]
        nothing = np.full(len(own), -1)
        call_pairs = CallPairs(
            np.concatenate([np.arange(count), nothing]),
            np.array([*(self._test_call.get(call, -1) for call in range(count)), *own], np.int64),
            np.concatenate([golden.calls.parent, nothing]),
            np.concatenate([golden.calls.forward, nothing]),
        )
        return Pairing(
            replace(golden, slots=Slots.of([row.golden for row in rows if row.golden]), outline=None),
            replace(test, slots=Slots.of([row.test for row in rows if row.test]), outline=None),
            pairs,
            call_pairs,
        )
