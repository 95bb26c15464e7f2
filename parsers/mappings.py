"""Mapping files, which rename the test run's tensors and calls to golden's names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from probe_tui.parsers.errors import DumpError, ProbeError, describe
from probe_tui.parsers.model.view_steps import SideView, parse_view
from probe_tui.parsers.patterns import Pattern
from probe_tui.parsers.text import read_text

MAX_ALIASES = 1000  # each repeats a whole table of rules

OPTIONAL = "(optional)"
_ARROW = " -> "
_VIEW = re.compile(r" +\| +(?=(?:golden|test)\b)")
_COMMENT_OR_NON_ASCII = re.compile(r"(?:^|\s)#.*|([^\0-\x7f]+)")


@dataclass
class ApiRule:
    golden_op: str
    slots: dict[str, str]


@dataclass
class ViewRule:
    """Pairs tensors instead of renaming them, so that one may serve several rules."""

    where: str
    pattern: Pattern
    replacement: str
    views: tuple[SideView, SideView]  # golden's and the test's


@dataclass
class Renames:
    """All rules of all mapping files. Picklable."""

    paths: list[str] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # a whole name, or a part of one
    patterns: list[tuple[Pattern, str]] = field(default_factory=list)
    views: list[ViewRule] = field(default_factory=list)
    optional: list[Pattern] = field(default_factory=list)  # names, of either run, that need no partner
    apis: dict[str, ApiRule] = field(default_factory=dict)
    layers: dict[str, dict[str, str]] = field(default_factory=dict)  # parent class, then attribute
    non_ascii: dict[str, list[str]] = field(default_factory=dict)  # by file: what its encoding decides

    def __bool__(self) -> bool:
        """Whether it renames anything."""
        return bool(self.texts or self.patterns or self.apis or self.layers)

    def rename(self, name: str) -> str:
        """A rule for the whole name wins. Otherwise the longest run of whole words that has one does."""
        if name in self.texts:
            return self.texts[name]
        name = self._replace_words(name)
        for pattern, replacement in self.patterns:
            name = pattern.replace(name, replacement)
        return name

    def _replace_words(self, name: str) -> str:
        if not self.texts:
            return name
        parts = re.split(r"([./])", name)
        result, start = [], 0
        while start < len(parts):
            runs = ((end, "".join(parts[start:end])) for end in range(len(parts), start, -1))
            end, text = next((run for run in runs if run[1] in self.texts), (start + 1, None))
            result.append(parts[start] if text is None else self.texts[text])
            start = end
        return "".join(result)


def read_renames(paths: Iterable[str | PathLike[str]]) -> Renames:
    renames = Renames()
    for path in paths:
        renames.paths.append(str(Path(path).expanduser().absolute()))
        try:
            text = read_text(Path(path).expanduser()).replace("\xa0", " ")  # as pasted from a web page
            lines = [(n, line.strip().replace("\t", " ")) for n, line in enumerate(text.split("\n"), 1)]
            lines = [(n, line) for n, line in lines if line and not line.startswith("#")]
            if not lines:
                raise DumpError("it holds no rules")
            if words := [word for word in _COMMENT_OR_NON_ASCII.findall(text) if word]:
                renames.non_ascii[str(path)] = words
            if _ARROW in f"{lines[0][1]} ":
                for number, line in lines:
                    _add_line(path, number, line, renames)
            else:
                _read_yaml(text, renames)
        except (OSError, DumpError) as error:
            raise ProbeError(f"mapping file {path}: {describe(error)}") from None
    return renames


def _add_line(path: str | PathLike[str], number: int, line: str, renames: Renames) -> None:
    left, arrow, right = (part.strip() for part in f"{line} ".partition(_ARROW))
    if not arrow:
        raise DumpError(f"line {number} is not `PATTERN -> REPLACEMENT`")
    where = f"mapping file {path}: line {number}"
    replacement, *view = _VIEW.split(right, 1)
    try:
        pattern = Pattern(left, f"{where}: the regular expression")
        views = parse_view(view[0]) if view else (SideView(), SideView())
        for text in (replacement, *(side.added for side in views)):
            re.sub(left, text, "")  # which checks it
    except (re.error, IndexError, OverflowError, RecursionError, ValueError, DumpError) as error:
        raise DumpError(f"line {number}: {error}") from None
    if right == OPTIONAL:
        renames.optional.append(pattern)
    elif view:
        renames.views.append(ViewRule(where, pattern, replacement, views))
    else:
        renames.patterns.append((pattern, replacement))


def _read_yaml(text: str, renames: Renames) -> None:
    import yaml

    try:
        events = yaml.parse(text, yaml.BaseLoader) if "*" in text else ()
        if sum(isinstance(event, yaml.AliasEvent) for event in events) > MAX_ALIASES:
            raise DumpError(f"more than {MAX_ALIASES:,} YAML aliases")
        # BaseLoader keeps every name as text: `on` is no boolean and `010` no number.
        documents = list(yaml.load_all(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise DumpError(f"not valid YAML: {' '.join(str(error).split())}") from None
    for document in filter(None, documents):
        if isinstance(document, list) or (isinstance(document, dict) and "ms_api" in document):
            for item in document if isinstance(document, list) else [document]:
                _add_api_rule(item, renames)
        elif isinstance(document, dict):
            for name, target in document.items():
                _add_name_rule(name, target, renames)
        else:
            raise DumpError("expected YAML lines `test name: golden name`, or `PATTERN -> REPLACEMENT`")


def _add_name_rule(name: str, target: Any, renames: Renames) -> None:
    if isinstance(target, dict) and all(isinstance(value, str) for value in target.values()):
        renames.layers.setdefault(name, {}).update(target)
    elif isinstance(target, str) and target:
        renames.texts[name] = target
    else:
        raise DumpError(f"the rule for {name!r} gives no golden name")


def _add_api_rule(item: Any, renames: Renames) -> None:
    if not isinstance(item, dict) or not all(isinstance(item.get(key), str) for key in ("ms_api", "pt_api")):
        raise DumpError("each item of a list needs `ms_api` and `pt_api`")
    slots = {}
    for slot, suffix in (("input", "args"), ("output", "output"), ("output", "outputs")):
        test, golden = item.get(f"ms_{suffix}") or [], item.get(f"pt_{suffix}") or []
        if not isinstance(test, list) or not isinstance(golden, list) or len(test) != len(golden):
            raise DumpError(f"{item['ms_api']}: ms_{suffix} and pt_{suffix} must be lists of one length")
        if not all(isinstance(position, str) for position in test + golden):  # aliases can nest without end
            raise DumpError(f"{item['ms_api']}: ms_{suffix} and pt_{suffix} must list plain positions")
        slots.update({f"{slot}.{a}": f"{slot}.{b}" for a, b in zip(test, golden, strict=True)})
    renames.apis[item["ms_api"]] = ApiRule(item["pt_api"], slots)
