"""Pairs records by name, or by the key that stands in for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from probe_tui.core.match.pairing import Pair
from probe_tui.parsers.model.slots import Slot


def key_of(record: Slot) -> str:
    return record.name if record.key is None else record.key


def pair_records(
    golden: Sequence[Slot], test: Sequence[Slot], key: Callable[[Slot], str] = key_of
) -> list[Pair]:
    """In golden's order, and then what only the test run has."""
    waiting: dict[str, list[Slot]] = {}
    for record in reversed(test):
        waiting.setdefault(key(record), []).append(record)
    pairs = []
    for record in golden:
        candidates = waiting.get(key(record))
        pairs.append(
            Pair(record, candidates.pop()) if candidates else Pair(record, None, excused=record.optional)
        )
    left_over = {id(record) for records in waiting.values() for record in records}
    return pairs + [Pair(None, record, excused=record.optional) for record in test if id(record) in left_over]


def spread_damage(pairs: list[Pair]) -> list[Pair]:
    """A damaged file hides what it held: those tensors are unreadable, not missing."""
    for damaged_side, other_side in (("golden", "test"), ("test", "golden")):
        damaged = {
            key_of(record): record
            for pair in pairs
            if getattr(pair, other_side) is None and _stands_for_many(record := getattr(pair, damaged_side))
        }
        if not damaged:
            continue
        used = set()
        for pair in pairs:
            if getattr(pair, damaged_side) is None:
                hidden: Slot = getattr(pair, other_side)
                prefix = next((p for p in damaged if p == "/" or f"{key_of(hidden)}/".startswith(p)), None)
                if prefix is not None:
                    stand_in = replace(damaged[prefix], name=hidden.name, category=hidden.category)
                    setattr(pair, damaged_side, stand_in)
                    used.add(id(damaged[prefix]))
        pairs = [pair for pair in pairs if id(getattr(pair, damaged_side)) not in used]
    return pairs


def _stands_for_many(record: Slot) -> bool:
    return bool(record.problem) and key_of(record).endswith("/")
