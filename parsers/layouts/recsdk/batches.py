"""`01dump_dataset`: one `.npy` file for each rank, step and feature."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from probe_tui.parsers.containers import StoredArray
from probe_tui.parsers.layouts.recsdk.common import NUMBER, Listing, Stage, StepSource
from probe_tui.parsers.layouts.recsdk.info import DumpInfo
from probe_tui.parsers.layouts.recsdk.names import BATCHES
from probe_tui.parsers.model.slots import Slot

# The checker's prototype wrote no rank.
_FILE = re.compile(rf"data_(?:rank_(?P<rank>{NUMBER})_)?batch_(?P<step>{NUMBER})_(?P<feature>.+)\.npy")


@dataclass
class InputBatch(StepSource):
    features: tuple[str, ...]

    def slots(self, notices: list[str]) -> Iterator[Slot]:
        for feature, relative in zip(self.features, self.paths, strict=True):
            yield self.array_slot(feature, relative, StoredArray(str(self.root / relative)).resolve)


def list_sources(listing: Listing, info: DumpInfo) -> Iterator[InputBatch]:
    batches: defaultdict[tuple[int, int], dict[str, str]] = defaultdict(dict)
    for name in listing.names(BATCHES):
        if match := _FILE.fullmatch(name):
            batches[int(match["step"]), int(match["rank"] or 0)][f"{BATCHES}/{name}"] = match["feature"]
        else:
            listing.strays.append(f"{BATCHES}/{name}")
    for (step, rank), features in batches.items():
        yield InputBatch(
            step, rank, listing.root, tuple(features), tuple(features.values()), stage=Stage.BATCH
        )
