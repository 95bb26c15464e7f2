"""Lists the sources of all folders, and what the settings promise beyond them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.recsdk import batches, losses, models, ops
from probe_tui.parsers.layouts.recsdk.common import Listing, Stage
from probe_tui.parsers.layouts.recsdk.info import DumpInfo, read_info
from probe_tui.parsers.layouts.recsdk.names import BATCHES, INFO_FILE, LOSSES, MODELS, OPS
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.runs import Run, Source

_FOLDERS = {
    BATCHES: (batches.list_sources, (Stage.BATCH,)),
    MODELS: (models.list_sources, (Stage.SPARSE, Stage.DENSE)),
    LOSSES: (losses.list_sources, (Stage.LOSS,)),
    OPS: (ops.list_sources, (Stage.LOOKUP,)),
}
_GAPS_SHOWN = 4


def list_run(path: Path, root: Path, wanted: Iterable[str], present: set[str]) -> Run:
    """`wanted` are folders of `root`, and `present` its entries."""
    listing = Listing(root)
    info = _info(listing, INFO_FILE in present)
    sources: list[Source] = []
    for folder in wanted:
        list_sources, stages = _FOLDERS[folder]
        found: list[Source] = list(list_sources(listing, info)) if folder in present else []
        listing.notices += [
            LossNotice(f"{folder}: {gap}") for stage in stages for gap in _gaps(stage, found, info)
        ]
        sources += [replace(source, stage=int(source.stage)) for source in found]
    if not sources and not listing.damaged:
        raise DumpError("a RecSDK dump that holds no batch, checkpoint, loss or op file")
    if listing.strays:
        listing.notices.append(f"{first_of(listing.strays)}: not part of a RecSDK dump, left out")
    sources += listing.damaged
    run = Run(path, "recsdk", sources, listing.notices, info.settings, settings_files=[root / INFO_FILE])
    return replace(run, owns_arrays=path.name == BATCHES)


def _info(listing: Listing, is_present: bool) -> DumpInfo:
    if not is_present:
        listing.notices.append(LossNotice(f"{INFO_FILE}: missing, so the settings are not known"))
        return DumpInfo()
    try:
        return read_info(listing.root / INFO_FILE)
    except (DumpError, OSError) as error:
        listing.add_damage(INFO_FILE, error)
        return DumpInfo()


def _gaps(stage: Stage, sources: list[Source], info: DumpInfo) -> Iterator[str]:
    """What the settings promise and the dump lacks. If both runs lack it, no row would tell."""
    held = {(source.step, source.rank) for source in sources if source.stage == stage}
    if not held:
        yield f"no {stage.category} files"
        return
    steps = [None] if stage == Stage.LOSS else info.steps
    ranks = [None] if stage in (Stage.SPARSE, Stage.DENSE) else range(info.rank_count)
    absent = list(islice((place for place in product(steps, ranks) if place not in held), _GAPS_SHOWN + 1))
    if absent:
        shown = ", ".join(_place_name(*place) for place in absent[:_GAPS_SHOWN])
        yield f"no {stage.category} files for {shown}{' and more' if len(absent) > _GAPS_SHOWN else ''}"


def _place_name(step: int | None, rank: int | None) -> str:
    return " ".join(f"{axis} {n}" for axis, n in (("step", step), ("rank", rank)) if n is not None)
