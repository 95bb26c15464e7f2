"""How the rows were paired: in the first line, and as a mapping file."""

from collections.abc import Iterator

import numpy as np

from probe_tui.core.match.names import name_rule
from probe_tui.core.phrases import counted
from probe_tui.core.table.columns import PairedBy, label
from probe_tui.core.table.table import Table
from probe_tui.parsers.mappings import OPTIONAL
from probe_tui.parsers.model.lazy import Array

_HEADING = """\
# The pairing that probe-tui found. Correct it, and give it back with --map.
# A line is: TEST NAME, as a regular expression -> GOLDEN NAME | REARRANGEMENT
"""
_LONE = "\n# These have no partner, and fail. Take the # off those that one run may lack.\n"
_MOST_LONE = 200
_SAME_NAMES = "# The names pair as they are.\n^(.*)$ -> \\1\n"


def how_paired(table: Table) -> Iterator[str]:
    """Nothing where the names did it all."""
    if table.is_port.any():
        tensors = table.is_port & table.golden.present & ~table.scalar
        counts = np.bincount(table.paired_by[tensors], minlength=len(PairedBy))
        ways = sorted((way for way in PairedBy if way and counts[way]), key=lambda way: -counts[way])
        how = ", ".join(f"{counts[way]:,} " * (len(ways) > 1) + f"by {label(way)}" for way in ways)
        line = f"{counts[1:].sum():,} of golden's {counted(int(counts.sum()), 'tensor')} paired"
        line += f" ({how})" if len(ways) > 1 else f" {how}".rstrip()
        # Values are expected to need a view, but names are not.
        views = np.count_nonzero(tensors & table.layout.is_set) * (ways[:1] == [PairedBy.NAME])
        yield line + f", {views:,} rearranged" * bool(views)
    if (rows := np.flatnonzero(table.padded)).size:
        firsts = rows[np.unique(table.block[rows], return_index=True)[1]]
        yield f"{counted(int(table.padded[firsts].sum()), 'padded position')} left out"


def mapping_file(table: Table, rows: Array) -> str:
    lines = dict.fromkeys(filter(None, table.rule.take(rows).tolist()))
    renamed = rows[(table.paired_by[rows] == PairedBy.MAP) & ~table.is_port[rows]]
    lines |= dict.fromkeys(
        map(name_rule, *(names.take(renamed).tolist() for names in (table.test_name, table.name)))
    )
    text = _HEADING + ("".join(f"{line}\n" for line in lines) or _SAME_NAMES)
    lone = rows[table.failing[rows] & (table.paired_by[rows] == PairedBy.NONE)][:_MOST_LONE]
    hints = dict.fromkeys(f"# {name_rule(name, OPTIONAL)}\n" for name in table.name.take(lone).tolist())
    return text + _LONE * bool(hints) + "".join(hints)
