"""Whether a result follows from the files alone, or from a mishap that may not recur."""

import errno
import os
from collections.abc import Iterable
from functools import cache

from probe_tui.core.engine.jobs import PairResult
from probe_tui.core.table.batch import Batch, Update
from probe_tui.core.table.columns import State
from probe_tui.parsers.errors import describe


def pairing_lasts(result: PairResult) -> bool:
    """Damage does: a long log with one garbled line is worth keeping."""
    batches = [block.part.batch for block in result.blocks]
    batches += [update.batch for block in result.blocks for update in block.updates]
    text = "\n".join({*result.notices, *_remarks(batches)})
    return not any(mishap in text for mishap in _mishaps())


def figures_last(updates: list[Update]) -> bool:
    return not any((update.batch.get("state") == State.UNREADABLE).any() for update in updates)


def _remarks(batches: Iterable[Batch]) -> Iterable[str]:
    return (remark for batch in batches for remark in batch.words.get("remark", ()))


@cache
def _mishaps() -> list[str]:
    """Parsers hand on errors as text. HDF5's also depend on plugins, and on files that are not there."""
    system = [describe(OSError(code, os.strerror(code))) for code in errno.errorcode]
    return [*system, "Error: ", "HDF5", "[hdf5]", "a link to", "open for writing"]
