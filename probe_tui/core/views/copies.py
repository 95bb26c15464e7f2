"""A tensor that a run holds several times over. Views of it can be made again of each copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from probe_tui.core.views.operations import Deferred
from probe_tui.parsers.model.lazy import ArrayRef, LazyArray


@dataclass
class Copies(ArrayRef):
    """Reads as the first."""

    arrays: Sequence[ArrayRef]
    holders: Sequence[str]  # such as "rank 1"
    are_alike: bool  # the dump says so. Otherwise each may be meant to differ from the others

    def resolve(self) -> LazyArray:
        return self.arrays[0].resolve()


def copies_in(array: ArrayRef | None) -> Copies | None:
    """The one with most copies, of those that a view is made of."""
    if isinstance(array, Deferred):
        return max(filter(None, map(copies_in, array.parts)), key=lambda it: len(it.arrays), default=None)
    return array if isinstance(array, Copies) else None


def of_copy(array: ArrayRef, number: int) -> ArrayRef:
    if isinstance(array, Deferred):
        return replace(array, parts=[of_copy(part, number) for part in array.parts])
    return array.arrays[number % len(array.arrays)] if isinstance(array, Copies) else array
