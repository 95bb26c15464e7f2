"""Finds one call of a run again, by the name of one of its slots."""

from dataclasses import dataclass

from probe_tui.core.replay.prepare import Prepared, Unreplayable, prepare
from probe_tui.parsers.model.runs import Source


@dataclass(frozen=True)
class CallLocation:
    """Where one run keeps a call."""

    side: str  # "run" if there is only one
    sources: list[Source]
    slot: str  # the name of any of the call's slots

    def prepared(self) -> Prepared:
        for source in self.sources:
            names = {
                block.calls.name[call]
                for block in source.read()
                for call in block.slots.call[block.slots.name.map(self.slot.__eq__)].tolist()
                if call >= 0
            }
            for recipe in source.recipes() if names else ():
                if recipe.call in names:
                    return prepare(recipe)
        raise Unreplayable("the dump does not say how the call was made")
