"""When little pairs up: why, the nearest names, and a rule for --map."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from probe_tui.core.phrases import format_numbers
from probe_tui.core.query.cells import cells
from probe_tui.core.table.table import Table
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.notices import LittlePairsNotice

_SAMPLE = 12
_CANDIDATES = 300
_MAX_NAMES = 20_000
_PARTS = re.compile(r"[./]|[^./]+")


def little_pairs(table: Table) -> bool:
    if not table.failing.any():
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
        ours, theirs = (set(np.unique(numbers[side]).tolist()) for side in (golden, test))
        if not ours & theirs:
            held = (f"{axis} {format_numbers(n)}" if -1 not in n else f"no {axis}s" for n in (ours, theirs))
            yield LittlePairsNotice(
                "{}: golden has {}, and the test {}. Give the paths of one {} each".format(start, *held, axis)
            )
            return
    names, shapes = {}, {}
    for side, mask in (("golden", golden & ~test), ("test", test & ~golden)):
        rows = table.in_order(mask)[:_MAX_NAMES]
        shapes[side] = dict(zip(cells(table, "name", rows), cells(table, f"{side}_shape", rows), strict=True))
        names[side] = list(shapes[side])
    nearest = {
        name: _nearest(name, shapes["test"][name], shapes["golden"])
        for name in _spread(names["test"], _SAMPLE)
    }
    examples = "; ".join(f"{name} ~ {match}" for name, match in list(nearest.items())[:3])
    yield LittlePairsNotice(f"{start}: the names differ. The nearest, test ~ golden: {examples}")
    rules = Counter(_rule(name, match) for name, match in nearest.items())
    gains = {
        rule: sum(
            re.sub(*rule, name) in shapes["golden"] for name in names["test"] if name not in shapes["golden"]
        )
        for rule in rules
    }
    best = max(gains, key=gains.__getitem__, default=None)
    if best is not None and gains[best]:
        yield f"a --map file with the line `{best[0]} -> {best[1]}` would pair {gains[best]:,} more names"


def _spread(names: list[str], count: int) -> list[str]:
    return names[:: max(1, len(names) // count)][:count]


def _nearest(name: str, shape: str, golden: dict[str, str]) -> str:
    """Among those with the same shape and the same numbers in their name, if there are any."""
    numbers = re.findall(r"[0-9]+", name)
    pool = [other for other in golden if golden[other] == shape] or list(golden)
    pool = [other for other in pool if re.findall(r"[0-9]+", other) == numbers] or pool
    return difflib.get_close_matches(name, _spread(pool, _CANDIDATES), 1, 0)[0]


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
