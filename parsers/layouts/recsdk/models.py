"""`02dump_model`: the dense checkpoint and the sparse tables from before each step. They have no rank."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from probe_tui.parsers.containers import linked_files, read_members
from probe_tui.parsers.containers.tf_files import INDEX_ENDING, prefix_of_shard
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.recsdk.common import NUMBER, Listing, Stage, StepSource
from probe_tui.parsers.layouts.recsdk.info import DumpInfo
from probe_tui.parsers.layouts.recsdk.names import MODELS
from probe_tui.parsers.layouts.recsdk.sparse import SparseModel
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.slots import Slot

_SPARSE = re.compile(rf"(?P<delta>delta-)?sparse-(?:model-)?(?P<step>{NUMBER})")
_DENSE = re.compile(rf"model-({NUMBER})")


@dataclass
class DenseModel(StepSource):
    def files(self) -> Iterator[Path]:
        yield self.root / self.label
        yield from linked_files(self.root / self.label, self.root)

    def slots(self, notices: list[str]) -> Iterator[Slot]:
        try:
            members = read_members(self.root / self.label, self.root)
        except (DumpError, OSError) as error:
            yield Slot(self.label, self.category, self.label, "/", problem=file_problem(error))
            return
        if not members:
            notices.append(LossNotice(f"{self.label}: holds no variables"))
        for name, array, _, problem, *_ in members:
            slot = Slot(name, self.category, self.label, problem=problem)
            if array is not None:
                slot.array, slot.shape, slot.dtype = array, array.shape, name_of(array.dtype)
            yield slot


def list_sources(listing: Listing, info: DumpInfo) -> Iterator[StepSource]:
    sparse: defaultdict[int, dict[str, str]] = defaultdict(dict)
    dense: dict[int, str] = {}
    for name in listing.names(MODELS):
        # Any one of its files shows that a checkpoint was meant to be there.
        prefix = prefix_of_shard(name) or name.removesuffix(INDEX_ENDING).removesuffix(".meta")
        if match := _SPARSE.fullmatch(name):
            sparse[int(match["step"])][f"{MODELS}/{name}"] = "delta/" if match["delta"] else ""
        elif match := _DENSE.fullmatch(prefix):
            dense[int(match[1])] = f"{MODELS}/{prefix}{INDEX_ENDING}"
        elif name != "checkpoint":
            listing.strays.append(f"{MODELS}/{name}")
    for step, prefixes in sparse.items():
        yield SparseModel(
            step, None, listing.root, tuple(prefixes), tuple(prefixes.values()), stage=Stage.SPARSE
        )
    for step, index in dense.items():
        yield DenseModel(step, None, listing.root, (index,), stage=Stage.DENSE)
