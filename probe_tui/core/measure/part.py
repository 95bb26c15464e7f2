"""Turns a pairing into columns, and lists the arrays that are still to be read."""

import math
from typing import Any

import numpy as np

from probe_tui.core.measure.arrays import Figures, format_shape
from probe_tui.core.measure.keyed import keyed_refs
from probe_tui.core.measure.rows import Unread
from probe_tui.core.measure.scalars import measure_scalars
from probe_tui.core.measure.shares import Signs, distribution_error
from probe_tui.core.measure.statistics import statistics_errors
from probe_tui.core.options import Tolerance
from probe_tui.core.pair import Pair, Pairing
from probe_tui.core.table.batch import ArrayPair, Batch, Part, Update, pack_arrays, updates_from
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.parsers.records import Call, Record, Stats

_ABSENT = Record("", "", "")
_NO_CALL = Call("", "", "")
_NO_STATS = Stats()


def build_part(pairing: Pairing, tolerance: Tolerance | None) -> tuple[Part, list[Update], list[Unread]]:
    """The block's columns, the figures of its scalars, and its unread arrays."""
    pairs = pairing.pairs
    batch = Batch(len(pairs))
    goldens, tests = [p.golden or _ABSENT for p in pairs], [p.test or _ABSENT for p in pairs]
    firsts = [p.golden or p.test or _ABSENT for p in pairs]
    _put_places(batch, pairing, firsts, tests)
    _put_calls(batch, pairing)
    for side, records in zip(SIDES, (goldens, tests), strict=True):
        _put_side(batch, side, records)
        if pairing.flat:
            batch.put(f"{side}_shape", [""] * batch.size)

    findings = [_triage(pair, pairing.flat) for pair in pairs]
    batch.put("state", [finding[0] for finding in findings])
    batch.put("evidence", [finding[1] for finding in findings])
    batch.put("remark", [finding[2] or pair.note for finding, pair in zip(findings, pairs, strict=True)])
    batch.put("excused", [p.excused or bool(r.excuse) for p, r in zip(pairs, firsts, strict=True)])
    batch.put("arbitrary", [bool(record.excuse) for record in firsts])
    batch.put("scalar", [record.scalar is not None for record in firsts])
    _put_recorded_errors(batch, tolerance)
    _add_distribution_errors(batch, goldens, tests)

    scalars: dict[int, Figures] = {}
    for row in np.flatnonzero(batch.get("scalar") & (batch.get("state") != State.UNREADABLE)).tolist():
        scalars[row] = measure_scalars(pairs[row].golden, pairs[row].test, tolerance)
    arrays = [_arrays(golden, test) for golden, test in zip(goldens, tests, strict=True)]
    unread = []
    errors = batch.get("error")
    for row in np.flatnonzero(batch.get("state") == State.PENDING).tolist():
        sources, elements = (goldens[row].source, tests[row].source), math.prod(firsts[row].shape or ())
        pair = pairs[row]
        unread.append(Unread(row, *arrays[row], sources, elements, pair.scale, pair.note, float(errors[row])))
    pages = pack_arrays(arrays) if any(a is not None or b is not None for a, b in arrays) else []
    return Part(batch, len(pairing.calls), pages), updates_from(scalars), unread


def _arrays(golden: Record, test: Record) -> ArrayPair:
    if golden.keys is not None or test.keys is not None:
        return keyed_refs(golden, test)
    if golden.array is None and test.array is None:
        return golden.signs and Signs(golden.signs), test.signs and Signs(test.signs)
    return golden.array, test.array


def _put_places(batch: Batch, pairing: Pairing, firsts: list[Record], tests: list[Record]) -> None:
    for name, value in (("step", pairing.step), ("rank", pairing.rank), ("stage", pairing.stage)):
        if value is not None:
            batch.put(name, np.full(batch.size, value))
    for name in ("ordered", "replicated", "starting"):
        if getattr(pairing, name):
            batch.put(name, np.ones(batch.size))
    batch.put("name", [record.name for record in firsts])
    batch.put("test_name", [record.name for record in tests])
    batch.put("category", [record.category for record in firsts])
    batch.put("role", [int(record.role) for record in firsts])
    batch.put("gradient", [record.gradient for record in firsts])
    batch.put("numel", [_numel(record) for record in firsts])
    if any(pair.hidden_level for pair in pairing.pairs):
        batch.put("hidden_level", [pair.hidden_level for pair in pairing.pairs])
    if any(pair.scale != 1 for pair in pairing.pairs):
        batch.put("scale", [pair.scale for pair in pairing.pairs])


def _numel(record: Record) -> float:
    if record.shape is not None:
        return math.prod(record.shape, start=1.0)
    return 1 if record.scalar is not None else math.nan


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
        "traits": [call.traits for call in calls],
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


def _put_side(batch: Batch, side: str, records: list[Record]) -> None:
    batch.put(f"{side}_present", [record is not _ABSENT for record in records])
    batch.put(f"{side}_shape", [format_shape(record.shape) for record in records])
    batch.put(f"{side}_dtype", [record.dtype for record in records])
    batch.put(f"{side}_text", [record.checksum for record in records])
    batch.put(f"{side}_line", [record.line for record in records])
    sources = {source: source.rpartition("/") for source in {record.source for record in records}}
    folders = {source: folder + slash for source, (folder, slash, _) in sources.items()}
    batch.put(f"{side}_folder", [folders[record.source] for record in records])
    batch.put(f"{side}_file", [sources[record.source][2] for record in records])
    if any(record.stats for record in records):
        columns = zip(*[record.stats or _NO_STATS for record in records], strict=True)
        for name, values in zip(Stats._fields, columns, strict=True):
            batch.put(f"{side}_{name}", values)


def _triage(pair: Pair, flat: bool) -> tuple[int, int, str]:
    """A row's state, the best evidence that all its sides have, and a remark."""
    golden, test = pair.golden, pair.test
    for side, record in (("golden", golden), ("test", test)):
        if record is not None and record.problem:
            place = f"{record.source}:{record.line}" if record.line else record.source
            return State.UNREADABLE, Evidence.NONE, f"{side} {place}: {record.problem}"
    a, b = golden or test, test or golden
    assert a is not None and b is not None
    if a.scalar is not None or b.scalar is not None:
        if a.scalar is None or b.scalar is None:
            return State.SHAPE, Evidence.NONE, "a tensor on one side and a plain value on the other"
        return State.MEASURED, Evidence.VALUES, a.excuse if a.scalar != b.scalar else ""
    if a.array is not None and b.array is not None:
        return State.PENDING, Evidence.VALUES, a.excuse
    if a.shape != b.shape and a.shape is not None and b.shape is not None:
        return State.SHAPE, Evidence.NONE, f"{a.shape[0]:,} → {b.shape[0]:,} elements" if flat else a.excuse
    if a.signs is not None and b.signs is not None and a is not b:
        return State.PENDING, Evidence.SIGNS, a.excuse
    # Checksums of another length or dtype are incomparable, not different.
    comparable = a.dtype == b.dtype and len(a.checksum) == len(b.checksum)
    if a.checksum and comparable and golden is not None and test is not None:
        return State.MEASURED, Evidence.CHECKSUM, a.excuse
    if a.stats is not None and b.stats is not None:
        return State.MEASURED, Evidence.STATISTICS, a.excuse
    return State.MEASURED, Evidence.VALUES if a.shape and 0 in a.shape else Evidence.NONE, a.excuse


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


def _add_distribution_errors(batch: Batch, goldens: list[Record], tests: list[Record]) -> None:
    for row in [row for row, record in enumerate(goldens) if record.distribution]:
        if "error" in batch.columns and tests[row].distribution:
            error = distribution_error(
                goldens[row].distribution, tests[row].distribution, _numel(goldens[row])
            )
            for name in ("error", "drift"):
                batch.columns[name][row] = np.fmax(batch.columns[name][row], error)
