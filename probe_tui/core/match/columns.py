"""Turns a pairing into columns, and lists the arrays that are still to be read."""

import math
from itertools import chain
from typing import Any

import numpy as np

from probe_tui.core.match.pairing import Pair, Pairing
from probe_tui.core.measure.arrays import format_shape
from probe_tui.core.measure.rows import Unread
from probe_tui.core.measure.scalars import measure_scalars
from probe_tui.core.measure.shares import Signs, distribution_error
from probe_tui.core.measure.statistics import statistics_errors
from probe_tui.core.options import Tolerance
from probe_tui.core.table.batch import ArrayPair, Batch, Part, Update, pack_arrays, updates_from
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.core.views.keyed import keyed_refs
from probe_tui.parsers.model.slots import ROUNDS_TO_BF16, ROUNDS_TO_FP16, Call, Slot, Stats

_ABSENT = Slot("", "", "")
_NO_CALL = Call("", "", "")
_NO_STATS = Stats()
_AUTOCAST = ROUNDS_TO_FP16 | ROUNDS_TO_BF16  # counts from either side
# Plain integers: looking up an enum's member, and converting it, costs more than the rest of a row's triage.
_PENDING, _MEASURED, _SHAPE, _UNREADABLE = map(int, State)
_NONE, _STATISTICS, _CHECKSUM, _SIGNS, _, _VALUES = map(int, Evidence)


class PartBuilder:
    """Keeps the columns that repeated steps have in common."""

    def __init__(self, tolerance: Tolerance | None) -> None:
        self._tolerance = tolerance
        self._last: tuple[object, Batch] | None = None

    def build(self, pairing: Pairing) -> tuple[Part, list[Update], list[Unread]]:
        """The block's columns, the figures of its scalars, and its unread arrays."""
        pairs = pairing.pairs
        goldens, tests = [p.golden or _ABSENT for p in pairs], [p.test or _ABSENT for p in pairs]
        if self._last is None or pairing.outline is None or self._last[0] is not pairing.outline:
            self._last = pairing.outline, _outline_columns(pairing, goldens, tests)
        shared = self._last[1]
        batch = Batch(shared.size, dict(shared.columns), dict(shared.words))
        _put_figures(batch, pairing, goldens, tests)
        _put_recorded_errors(batch, self._tolerance)
        part = Part(batch, len(pairing.calls))
        unread: list[Unread] = []
        if pairing.outline is None:
            _add_distribution_errors(batch, goldens, tests)
            unread = _list_arrays(part, pairs, goldens, tests)
        updates = _measure_scalars(batch, pairs, self._tolerance)
        batch.drop_defaults()
        return part, updates, unread


def _outline_columns(pairing: Pairing, goldens: list[Slot], tests: list[Slot]) -> Batch:
    pairs, flat = pairing.pairs, pairing.flat
    batch = Batch(len(pairs))
    firsts = [p.golden or p.test or _ABSENT for p in pairs]
    _put_places(batch, pairing, firsts, tests)
    _put_calls(batch, pairing)
    for side, records in zip(SIDES, (goldens, tests), strict=True):
        _put_side(batch, side, records, flat)
    findings = [_triage(pair, flat) for pair in pairs]
    batch.put("state", [finding[0] for finding in findings])
    batch.put("evidence", [finding[1] for finding in findings])
    batch.put("remark", [finding[2] or pair.note for finding, pair in zip(findings, pairs, strict=True)])
    batch.put("arbitrary", [record.excuse != "" for record in firsts])
    batch.put("excused", batch.columns["arbitrary"] | np.array([pair.excused for pair in pairs]))
    batch.put("scalar", [record.scalar is not None for record in firsts])
    batch.drop_defaults()
    return batch


def _put_figures(batch: Batch, pairing: Pairing, goldens: list[Slot], tests: list[Slot]) -> None:
    for name, value in (("step", pairing.step), ("rank", pairing.rank), ("stage", pairing.stage)):
        if value is not None:
            batch.put(name, np.full(batch.size, value))
    batch.put("scale", [pair.scale for pair in pairing.pairs])
    for side, records in zip(SIDES, (goldens, tests), strict=True):
        batch.put(f"{side}_line", [record.line for record in records])
        if any(record.stats for record in records):
            flat = chain.from_iterable([record.stats or _NO_STATS for record in records])
            figures = np.fromiter(flat, np.float64, len(records) * len(_NO_STATS)).reshape(len(records), -1)
            for name, values in zip(Stats._fields, figures.T.copy(), strict=True):
                batch.put(f"{side}_{name}", values)


def _measure_scalars(batch: Batch, pairs: list[Pair], tolerance: Tolerance | None) -> list[Update]:
    """The same few values recur in every layer, so each pair of them is measured once."""
    rows_of: dict[tuple[Any, ...], list[int]] = {}
    for row in np.flatnonzero(batch.get("scalar") & (batch.get("state") != State.UNREADABLE)).tolist():
        golden, test = (pairs[row].golden or _ABSENT).scalar, (pairs[row].test or _ABSENT).scalar
        rows_of.setdefault((golden, test, type(golden), type(test)), []).append(row)
    groups = list(rows_of.values())
    distinct = {
        at: measure_scalars(pairs[g[0]].golden, pairs[g[0]].test, tolerance) for at, g in enumerate(groups)
    }
    updates = []
    for update in updates_from(distinct):
        repeats = np.repeat(np.arange(len(update.rows)), [len(groups[at]) for at in update.rows])
        updates.append(Update([row for at in update.rows for row in groups[at]], update.batch.take(repeats)))
    return updates


def _list_arrays(part: Part, pairs: list[Pair], goldens: list[Slot], tests: list[Slot]) -> list[Unread]:
    if not any(record.array or record.signs for records in (goldens, tests) for record in records):
        return []
    arrays = list(map(_arrays, goldens, tests))
    part.pages = pack_arrays(arrays)
    unread = []
    errors = part.batch.get("error")
    for row in np.flatnonzero(part.batch.get("state") == State.PENDING).tolist():
        pair, sources = pairs[row], (goldens[row].source, tests[row].source)
        elements = math.prod((pair.golden or tests[row]).shape or ())
        unread.append(Unread(row, *arrays[row], sources, elements, pair.scale, pair.note, float(errors[row])))
    return unread


def _arrays(golden: Slot, test: Slot) -> ArrayPair:
    if golden.keys is not None or test.keys is not None:
        return keyed_refs(golden, test)
    if golden.array is None and test.array is None:
        return golden.signs and Signs(golden.signs), test.signs and Signs(test.signs)
    return golden.array, test.array


def _put_places(batch: Batch, pairing: Pairing, firsts: list[Slot], tests: list[Slot]) -> None:
    for name in ("ordered", "replicated", "starting"):
        if getattr(pairing, name):
            batch.put(name, np.ones(batch.size))
    names, test_names = [record.name for record in firsts], [record.name for record in tests]
    batch.put("name", names)
    if test_names == names:  # then they are coded, and travel, once
        batch.columns["test_name"], batch.words["test_name"] = batch.columns["name"], batch.words["name"]
    else:
        batch.put("test_name", test_names)
    batch.put("category", [record.category for record in firsts])
    batch.put("role", np.frombuffer(bytes([record.role for record in firsts]), np.uint8))
    batch.put("gradient", [record.gradient for record in firsts])
    numel = {shape: _numel(record) for shape, record in {r.shape: r for r in firsts}.items()}
    batch.put("numel", [numel[record.shape] if record.scalar is None else 1 for record in firsts])
    if any(pair.hidden_level for pair in pairing.pairs):
        batch.put("hidden_level", [pair.hidden_level for pair in pairing.pairs])


def _numel(record: Slot) -> float:
    return math.nan if record.shape is None else math.prod(record.shape, start=1.0)


def _put_calls(batch: Batch, pairing: Pairing) -> None:
    if not pairing.calls:
        return
    batch.put("call", [pair.call for pair in pairing.pairs])
    # One more entry at the end of each list serves the rows whose call is -1.
    calls = [*(call.golden or call.test or _NO_CALL for call in pairing.calls), _NO_CALL]
    goldens = [*(call.golden or _NO_CALL for call in pairing.calls), _NO_CALL]
    tests = [*(call.test or _NO_CALL for call in pairing.calls), _NO_CALL]
    by_call: dict[str, list[Any]] = {
        "call_name": [call.name for call in calls],
        "op": [call.op for call in calls],
        "module": [call.module for call in calls],
        "traits": [call.traits | test.traits & _AUTOCAST for test, call in zip(tests, calls, strict=True)],
        # The test run's code is what the user will go and fix.
        "call_site": [test.site or call.site for test, call in zip(tests, calls, strict=True)],
        "golden_stack": [call.stack for call in goldens],
        "test_stack": [call.stack for call in tests],
        "parent": [*(call.parent for call in pairing.calls), -1],
        "forward": [*(call.forward for call in pairing.calls), -1],
    }
    for name, values in by_call.items():
        batch.put(name, values)
        batch.columns[name] = batch.columns[name][batch.columns["call"]]


def _put_side(batch: Batch, side: str, records: list[Slot], flat: bool) -> None:
    batch.put(f"{side}_present", [record is not _ABSENT for record in records])
    if not flat:
        batch.put(f"{side}_shape", [record.shape for record in records])
        batch.words[f"{side}_shape"] = list(map(format_shape, batch.words[f"{side}_shape"]))
    batch.put(f"{side}_dtype", [record.dtype for record in records])
    batch.put(f"{side}_text", [record.checksum for record in records])
    batch.put(f"{side}_file", [record.source for record in records])
    sources, by_row = (
        [source.rpartition("/") for source in batch.words[f"{side}_file"]],
        batch.columns[f"{side}_file"],
    )
    for name, texts in (("folder", [s[0] + s[1] for s in sources]), ("file", [s[2] for s in sources])):
        batch.put(f"{side}_{name}", texts)
        batch.columns[f"{side}_{name}"] = batch.columns[f"{side}_{name}"][by_row]


def _triage(pair: Pair, flat: bool) -> tuple[int, int, str]:
    """A row's state, the best evidence that all its sides have, and a remark."""
    a, b = pair.golden or pair.test, pair.test or pair.golden
    assert a is not None and b is not None
    if a.problem or b.problem:
        record = a if a.problem else b
        place = f"{record.source}:{record.line}" if record.line else record.source
        return (
            _UNREADABLE,
            _NONE,
            f"{'golden' if record is pair.golden else 'test'} {place}: {record.problem}",
        )
    if a.scalar is not None or b.scalar is not None:
        if a.scalar is None or b.scalar is None:
            return _SHAPE, _NONE, "a tensor on one side and a plain value on the other"
        return _MEASURED, _VALUES, a.excuse if a.scalar != b.scalar else ""
    if a.array is not None and b.array is not None:
        return _PENDING, _VALUES, a.excuse
    if a.shape != b.shape and a.shape is not None and b.shape is not None:
        return _SHAPE, _NONE, f"{a.shape[0]:,} → {b.shape[0]:,} elements" if flat else a.excuse
    if a.signs is not None and b.signs is not None and a is not b:
        return _PENDING, _SIGNS, a.excuse
    # Checksums of another length or dtype are incomparable, not different.
    if a.checksum and a is not b and a.dtype == b.dtype and len(a.checksum) == len(b.checksum):
        return _MEASURED, _CHECKSUM, a.excuse
    if a.stats is not None and b.stats is not None:
        return _MEASURED, _STATISTICS, a.excuse
    return _MEASURED, _VALUES if a.shape and 0 in a.shape else _NONE, a.excuse


def _put_recorded_errors(batch: Batch, tolerance: Tolerance | None) -> None:
    paired = batch.get("golden_present") & batch.get("test_present") & (batch.get("state") == State.MEASURED)
    evidence = batch.get("evidence")
    recorded = paired & ((evidence == Evidence.STATISTICS) | (evidence == Evidence.CHECKSUM))
    recorded |= evidence == Evidence.SIGNS
    if recorded.any():
        for name, values in statistics_errors(batch, tolerance).items():
            batch.put(name, np.where(recorded, values, batch.get(name)))
    if (checksums := paired & (evidence == Evidence.CHECKSUM)).any():
        golden, test = (np.array(batch.words[f"{s}_text"], object)[batch.get(f"{s}_text")] for s in SIDES)
        batch.put("checksum_differs", checksums & (golden != test))
    if (empty := paired & (batch.get("numel") == 0)).any():
        batch.put("n_diff", np.where(empty, 0, np.nan))
        batch.put("error", np.where(empty, 0, batch.get("error")))


def _add_distribution_errors(batch: Batch, goldens: list[Slot], tests: list[Slot]) -> None:
    for row in [row for row, record in enumerate(goldens) if record.distribution]:
        if "error" in batch.columns and tests[row].distribution:
            error = distribution_error(
                goldens[row].distribution, tests[row].distribution, _numel(goldens[row])
            )
            for name in ("error", "drift"):
                batch.columns[name][row] = np.fmax(batch.columns[name][row], error)
