"""A node of the tree of steps, ranks and modules. The first screen has these before NumPy is imported."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from probe_tui.core.table.table import Table
    from probe_tui.parsers.model.lazy import Array


class Scope(NamedTuple):
    """None means any; a step or rank of -1 means rows that have none."""

    step: int | None = None
    rank: int | None = None
    category: str | None = None
    module: str | None = None  # with everything inside it

    def mask(self, table: "Table") -> "Array":
        import numpy as np

        from probe_tui.core.query.modules import module_column

        mask = np.ones(len(table), bool)
        if self.step is not None:
            mask &= table.step == self.step
        if self.rank is not None:
            mask &= table.rank == self.rank
        if self.category is not None:
            mask &= table.category.map(self.category.__eq__)
        if self.module is not None:
            column, to_path = module_column(table)
            mask &= column.map(lambda text: f"{to_path(text)}.".startswith(f"{self.module}."))
        return mask

    def holds(self, table: "Table", row: int) -> bool:
        from probe_tui.core.query.modules import module_of

        if self.module is not None and not f"{module_of(table, row)}.".startswith(f"{self.module}."):
            return False
        own = table.step[row], table.rank[row], table.category[row]
        return all(wanted in (None, found) for wanted, found in zip(self[:3], own, strict=True))


def lineage(path: str) -> list[str]:
    """`a.b` gives `a` and `a.b`."""
    parts = path.split(".") if path else []
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]
