"""Finding rows by the names that the screen shows, and a row by the name that `--at` gives."""

import fnmatch
import re
from collections.abc import Callable, Sequence

import numpy as np

from probe_tui.core.printable import printable
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.coded import Coded

ABBREVIATIONS = {
    "forward": "fwd",
    "backward": "bwd",
    "input": "in",
    "output": "out",
    "kwargs": "kw",
    "parameters": "param",
    "parameters_grad": "grad",
}
_IN_FULL = {short: word for word, short in ABBREVIATIONS.items()}
_PLACE = re.compile(
    r"(?:step:([0-9]{1,18}) +)?(?:rank:([0-9]{1,18}) +)?(?:category:(\S+) +)?"
    r"(?:nth:([1-9][0-9]{0,8}) +)?(.*)",
    re.DOTALL,
)


def as_displayed(term: str) -> Callable[[str], bool] | None:
    """Tells the names in which the term stands in short, or as a module. None if it can be neither."""
    term = term.lower()
    if "*" in term:
        term = re.sub(r"(?<![a-z])[fb]wd(?![a-z])", lambda word: _IN_FULL[word[0]], term)
        find = re.compile(fnmatch.translate(f"*.{term.strip('.').replace('[', '[[]')}.*")).match
        return lambda name: find(f".{name.lower()}.") is not None
    words = term.split(".")
    if not _IN_FULL.keys() & words:
        return None
    pattern = r"\.".join(
        f"(?:{_IN_FULL[word]}|{word})" if word in _IN_FULL else re.escape(word) for word in words
    )
    # A module's name counts its calls after the direction, and an op's name before it.
    search = re.compile(re.sub(r"(wd\)\\\.)", r"\1(?:[0-9]+\\.)?", pattern), re.IGNORECASE).search
    return lambda name: search(name) is not None


def find_named(table: Table, text: str, preferred: Sequence[int] = ()) -> int | None:
    """`step:1 rank:0 NAME` picks a place too. Of several rows: a preferred one, else the first that fails."""
    found = _PLACE.fullmatch(text)
    assert found is not None
    step, rank, category, nth, name = found.groups()
    inside = np.ones(len(table), bool) if category is None else table.category.map(category.__eq__)
    for column, number in ((table.step, step), (table.rank, rank)):
        inside &= number is None or column == int(number)
    ways: list[tuple[Coded[str], Callable[[str], bool]]] = [
        (table.name, name.__eq__),
        (table.test_name, name.__eq__),
        (table.module, name.__eq__),
        (table.name, lambda other: name == printable(other)),
        (table.name, lambda other: name.lower() in other.lower()),
    ]
    for texts, matches in ways if name else ():
        if (mask := inside & texts.map(matches)).any():
            if nth is not None:
                return next(iter(table.in_order(mask)[int(nth) - 1 :][:1].tolist()), None)
            row = next((row for row in preferred if mask[row]), table.first_in_order(mask & table.failing))
            return table.first_in_order(mask) if row is None else row
    return None


def name_to_find(table: Table, row: int) -> str:
    """The shortest text with which `find_named` gives this row."""
    twins = np.flatnonzero(table.name.codes == table.name.codes[row])
    terms = []
    for axis, column in (("step", table.step), ("rank", table.rank)):
        if column[row] >= 0 and (column[twins] != column[row]).any():
            terms.append(f"{axis}:{column[row]}")
            twins = twins[column[twins] == column[row]]
    if (table.category.codes[twins] != table.category.codes[row]).any():
        terms.append(f"category:{table.category[row]}")
        twins = twins[table.category.codes[twins] == table.category.codes[row]]
    # An op that only one run makes can have the name that another has in golden.
    if len(twins) > 1:
        terms.append(f"nth:{1 + np.count_nonzero(table.position[twins] < table.position[row])}")
    return " ".join([*terms, table.name[row]])
