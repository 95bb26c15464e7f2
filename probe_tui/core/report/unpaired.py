"""When little pairs up: why, the nearest names, and a rule for --map."""

import difflib
import re
from collections.abc import Iterator

import numpy as np

from probe_tui.core.phrases import format_numbers
from probe_tui.core.query.cells import cells
from probe_tui.core.table.table import Side, Table
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import LittlePairsNotice

_SAMPLE = 12
_CANDIDATES = 300
_MAX_NAMES = 20_000
_SAME_STATISTICS, _LIKE_STATISTICS = 0.01, 0.05  # bf16 moves them by less than either
_MOSTLY = 0.75  # of the pairs that a rule makes must look alike; a fault spoils some
_PARTS = re.compile(r"[./]|[^./]+")


def little_pairs(table: Table) -> bool:
    if not table.failing.any() or table.is_port.any():
        return False
    golden, test = table.golden.present, table.test.present
    return bool(2 * np.count_nonzero(golden & test) < min(np.count_nonzero(golden), np.count_nonzero(test)))


def misread_mappings(table: Table, renames: Renames) -> Iterator[str]:
    """The bytes of a short file fit many encodings. Only the dumps' names show that it was misread."""
    if not renames.non_ascii or all(side.present.all() for side in table.sides):
        return
    names = {*table.name.values, *table.test_name.values}
    known = "\n".join(name for name in names if name and not name.isascii())
    for path, words in renames.non_ascii.items():
        if not any(word in known for word in words):
            yield (LittlePairsNotice if little_pairs(table) else str)(
                f"mapping file {path} may be in another encoding than the dumps: "
                f"no name holds its {words[0]!r}. Save it as UTF-8"
            )


def explain_unpaired(table: Table, formats: list[str]) -> Iterator[str]:
    golden, test = table.golden.present, table.test.present
    paired = np.count_nonzero(golden & test)
    start = f"only {paired:,} of golden's {np.count_nonzero(golden):,} rows have a partner"
    if formats[0] != formats[1]:
        start += f" (golden is {formats[0]}, and the test {formats[1]})"
    for axis, numbers in (("step", table.step), ("rank", table.rank)):
        found = [set(np.unique(numbers[side]).tolist()) for side in (golden, test)]
        if not found[0] & found[1]:
            held = (f"{axis} {format_numbers(n)}" if -1 not in n else f"no {axis}s" for n in found)
            yield LittlePairsNotice(
                "{}: golden has {}, and the test {}. Give the paths of one {} each".format(start, *held, axis)
            )
            return
    lone = [table.in_order(mask)[:_MAX_NAMES] for mask in (golden & ~test, test & ~golden)]
    ours, theirs = (dict(zip(cells(table, "name", rows), rows.tolist(), strict=True)) for rows in lone)
    nearest = {name: _nearest(table, theirs[name], lone[0]) for name in _spread(list(theirs), _SAMPLE)}
    examples = "; ".join(f"{name} ~ {match}" for name, match in list(nearest.items())[:3])
    yield LittlePairsNotice(f"{start}: the names differ. The nearest, test ~ golden: {examples}")
    gains = {}
    for rule in dict.fromkeys(_rule(name, match) for name, match in nearest.items()):
        made = [(ours[new], row) for name, row in theirs.items() if (new := re.sub(*rule, name)) in ours]
        alike = _look_alike(table, *np.array(made, np.int64).reshape(-1, 2).T)
        gains[rule] = len(made) * (alike.sum() >= _MOSTLY * len(made))
    best = max(gains, key=gains.__getitem__, default=None)
    if best is not None and gains[best]:
        yield f"a --map file with the line `{best[0]} -> {best[1]}` would pair {gains[best]:,} more names"


def renamed_twin(table: Table, row: int) -> int | None:
    """A row that only the other run has, and whose statistics are this one's."""
    start, stop = table.block_span(row)
    own, other = table.sides if table.golden.present[row] else table.sides[::-1]
    rows = start + np.flatnonzero(~own.present[start:stop] & (table.numel[start:stop] == table.numel[row]))
    if not own.min[row] < own.max[row]:  # constants are alike by chance
        return None
    rows = rows[_gap(own, np.full(len(rows), row), other, rows) < _SAME_STATISTICS]
    return int(rows[0]) if len(rows) else None


def _gap(first: Side, ours: Array, second: Side, theirs: Array) -> Array:
    """Between the statistics of two sides' rows, relative to their magnitude. NaN where they are unknown."""
    with np.errstate(all="ignore"):
        gaps = [
            np.abs(getattr(first, it)[ours] - getattr(second, it)[theirs]) for it in ("min", "max", "mean")
        ]
        norms = np.abs(first.norm[ours] / second.norm[theirs] - 1)
        gap: Array = np.fmax(np.fmax.reduce(gaps) / first.magnitude(ours), norms)
    return gap


def _look_alike(table: Table, golden: Array, test: Array) -> Array:
    """Whether these could be the same tensors, as far as the dumps tell."""
    is_other = (_gap(table.golden, golden, table.test, test) > _LIKE_STATISTICS) | (
        np.abs(table.numel[golden] - table.numel[test]) > 0
    )
    alike: Array = ~is_other
    return alike


def _spread(names: list[str], count: int) -> list[str]:
    return names[:: max(1, len(names) // count)][:count]


def _nearest(table: Table, row: int, golden: Array) -> str:
    """Among those with like statistics and the same numbers in their name, if there are any."""
    name, alike = table.name[row], _look_alike(table, golden, np.full(len(golden), row))
    pool = cells(table, "name", golden[alike] if alike.any() else golden)
    numbers = re.findall(r"[0-9]+", name)
    pool = [other for other in pool if re.findall(r"[0-9]+", other) == numbers] or pool
    found: str = difflib.get_close_matches(name, _spread(pool, _CANDIDATES), 1, 0)[0]
    return found


def _rule(test: str, golden: str) -> tuple[str, str]:
    """Replaces the words between what the two names share at either end. Numbers are carried over."""
    ours, theirs = _PARTS.findall(test), _PARTS.findall(golden)
    head = 0
    while ours and theirs and ours[-1] == theirs[-1]:
        del ours[-1], theirs[-1]
    while head < min(len(ours), len(theirs)) and ours[head] == theirs[head]:
        head += 1
    if head == len(ours):  # a pure insertion needs something to hold on to
        head = max(0, head - 2)
    pattern, replacement = re.escape("".join(ours[head:])), "".join(theirs[head:]).replace("\\", "\\\\")
    numbers = re.findall(r"[0-9]+", pattern)
    if numbers == re.findall(r"[0-9]+", replacement):
        groups = iter(range(1, len(numbers) + 1))
        pattern = re.sub(r"[0-9]+", r"(\\d+)", pattern)
        replacement = re.sub(r"[0-9]+", lambda _: rf"\g<{next(groups)}>", replacement)
    return ("^" if head == 0 else "") + pattern, replacement
