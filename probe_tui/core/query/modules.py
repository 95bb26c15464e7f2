"""The module hierarchy: from the trace where it has one, otherwise from dotted names."""

import re
from collections.abc import Callable

from probe_tui.core.table.table import Table
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.slots import Role

_SEPARATOR = re.compile(r"[./]")


def module_column(table: Table) -> tuple[Coded[str], Callable[[str], str]]:
    """The text column that says where a row belongs, and what turns its text into a dotted path."""
    if len(table.module.values) > 1:
        return table.module, str
    if (table.role == Role.INPUT).any():  # calls without modules: their ops are the best there is
        return table.op, str
    return table.name, lambda name: ".".join(filter(None, _SEPARATOR.split(name)[:-1]))


def module_of(table: Table, row: int) -> str:
    column, to_path = module_column(table)
    return to_path(column[row])
