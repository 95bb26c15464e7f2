"""The filter language: terms joined by spaces, all of which must hold. Parsed, never evaluated."""

import difflib
import fnmatch
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from probe_tui.core.options import Numbers
from probe_tui.core.query.cells import STORED_TEXTS, cells, is_text, numbers
from probe_tui.core.query.naming import as_displayed
from probe_tui.core.table.columns import COLUMNS, ENUMS, label
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.patterns import Pattern

Test = Callable[[Table], Array]

_TERM = re.compile(r"""(?:!?(?:\w+[:=])?/(?:\\.|[^/\\])*/(?=\s|$))|(?:"[^"]*"|[^\s"])+|\"""")
_COMPARISON = re.compile(r"([A-Za-z_]\w*)(>=|<=|!=|==|>|<|=|:)(.*)", re.DOTALL)
_ORDERINGS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le}
_TRUTH = {"true": True, "false": False}


class FilterError(ProbeError):
    """`start` and `end` locate the faulty term in the filter's text."""

    def __init__(self, message: str, start: int = 0, end: int = 0) -> None:
        super().__init__(message)
        self.start, self.end = start, end


@dataclass(frozen=True)
class Filter:
    text: str = ""
    tests: tuple[Test, ...] = ()

    def mask(self, table: Table) -> Array:
        mask = np.ones(len(table), bool)
        for test in self.tests:
            mask &= test(table)
        return mask


def parse_filter(text: str, bookmarked: Test | None = None) -> Filter:
    """Only the explorer has bookmarks. Elsewhere, that word is text like any other."""
    tests = []
    for term in _TERM.finditer(text):
        try:
            tests.append(_term(term[0], bookmarked))
        except ProbeError as error:
            raise FilterError(f"filter term {term[0]!r}: {error}", *term.span()) from None
    return Filter(text.strip(), tuple(tests))


def _term(term: str, bookmarked: Test | None) -> Test:
    body = term.lstrip("!")
    if not body:
        raise ProbeError("`!` needs a term after it")
    if body == '"':
        raise ProbeError("this quote is never closed")
    test = bookmarked if bookmarked and body == "bookmarked" else _positive_term(body)
    return _negate(test) if (len(term) - len(body)) % 2 else test


def _negate(test: Test) -> Test:
    return lambda table: ~test(table)


def _positive_term(term: str) -> Test:
    if term == "failing":
        return lambda table: table.failing
    if match := _COMPARISON.fullmatch(term):
        column, relation, value = match[1].lower(), match[2], match[3]
        test = _comparison(column, relation, value)
        return _negate(test) if relation == "!=" else test
    if term[0] in "<>=":
        raise ProbeError("write a comparison without spaces, such as rel_l2>1e-3")
    is_pattern = _is_regex(term) or ("*" in term and '"' not in term)
    needle = term.replace('"', "").lower()
    matches = _text_matcher(term) if is_pattern else lambda name: needle in name.lower()
    displayed = None if _is_regex(term) or '"' in term else as_displayed(term)

    def in_names(table: Table) -> Array:
        found = _in_names(table, matches)
        if displayed is None or found.any():
            return found
        return _in_names(table, displayed) | table.module.map(displayed)

    return in_names


def _in_names(table: Table, matches: Callable[[str], bool]) -> Array:
    golden, test = table.name, table.test_name
    if golden.values is not test.values:
        return golden.map(matches) | test.map(matches)
    is_match = np.fromiter(map(matches, golden.values), bool)
    found: Array = is_match[golden.codes] | is_match[test.codes]
    return found


def _comparison(column: str, relation: str, value: str) -> Test:
    if column not in COLUMNS:
        near = difflib.get_close_matches(column, COLUMNS, 3, 0.5)
        hint = f"did you mean {' or '.join(near)}?" if near else f"the columns are {', '.join(COLUMNS)}."
        raise ProbeError(f"no column {column}; {hint} To search names for this text, quote it")
    if relation in _ORDERINGS:
        if is_text(column) or column == "failing":
            raise ProbeError(f"{column} is not a number; write {column}:VALUE")
        bound, compare = _number(value), _ORDERINGS[relation]
        return lambda table: compare(numbers(table, column), bound)
    if not value:
        raise ProbeError(f'a value must follow; for an empty {column} write {column}:""')
    if column == "failing":
        if value.lower() not in _TRUTH:
            raise ProbeError("failing is true or false")
        return lambda table: table.failing == _TRUTH[value.lower()]
    if column in ENUMS:
        return _enum_test(column, value)
    return _text_test(column, value) if is_text(column) else _number_test(column, value)


def _number(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ProbeError(f"{text!r} is not a number" if text else "a number must follow") from None


def _number_test(column: str, value: str) -> Test:
    if value == '""':
        return lambda table: np.isnan(numbers(table, column))
    spans: list[tuple[float, float]]
    if column in ("step", "rank"):
        spans = list(Numbers.of(value).spans)
    else:
        spans = [(number, number) for number in map(_number, value.split(","))]

    def test(table: Table) -> Array:
        values = numbers(table, column)
        mask: Array = np.logical_or.reduce([(values >= low) & (values <= high) for low, high in spans])
        return mask

    return test


def _enum_test(column: str, value: str) -> Test:
    choices = {label(member): int(member) for member in ENUMS[column]}
    wanted = value.replace('"', "").lower().split(",")
    for word in wanted:
        if word not in choices:
            valid = (choice for choice in choices if choice not in ("", "pending"))
            raise ProbeError(f"no {column} {word!r}; choose from {', '.join(valid)}")
    return lambda table: np.isin(table.column(column), [choices[word] for word in wanted])


def _text_test(column: str, value: str) -> Test:
    matches = _text_matcher(value)
    if column in STORED_TEXTS:
        return lambda table: table.column(column).map(matches)
    return lambda table: np.fromiter(map(matches, cells(table, column, np.arange(len(table)))), bool)


def _is_regex(text: str) -> bool:
    return len(text) > 2 and text[0] == text[-1] == "/"


def _text_matcher(value: str) -> Callable[[str], bool]:
    """A regular expression searches. Otherwise one of the comma-separated wildcards must cover the text."""
    if _is_regex(value):
        try:
            # Remembered, since the explorer filters again whenever the tree's cursor moves.
            return cache(Pattern(value[1:-1], f"the regular expression {value}").is_in)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            raise ProbeError(f"bad regular expression: {error}") from None
    whole = '"' in value or value.startswith("[")  # a shape has commas of its own
    choices = [value.replace('"', "")] if whole else value.split(",")
    # Brackets are common in names, so they are no character class here.
    patterns = (fnmatch.translate(choice.replace("[", "[[]")) for choice in choices)
    find = re.compile("|".join(patterns), re.IGNORECASE).match
    return lambda text: find(text) is not None


def completions(text: str) -> list[str]:
    """The ways in which the last word could go on: a column's name, or one of its values."""
    match = re.search(r"(?:^|[\s!])(?:(\w+)[:=](?:\w+,)*)?(\w*)$", text)
    if match is None or not (match[1] or match[2]):
        return []
    if match[1]:
        ways = [label(member) for member in ENUMS.get(match[1], ()) if label(member) not in ("", "pending")]
    else:
        ways = [
            name + (":" if is_text(name) or name in ("step", "rank") else "" if name == "failing" else ">")
            for name in COLUMNS
        ]
        ways.append("bookmarked")
    return [text[: match.start(2)] + way for way in ways if way.startswith(match[2]) and way != match[2]]
