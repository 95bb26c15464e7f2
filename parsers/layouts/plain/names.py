"""What a file's name says: its step and rank, and the name of its rows."""

from probe_tui.parsers.containers import ascend, container_by_ending
from probe_tui.parsers.containers.members import join_key
from probe_tui.parsers.containers.tf_files import INDEX_ENDING
from probe_tui.parsers.places import Place

# Array files are often given these endings, but so are others, so their content decides.
_VAGUE_ENDINGS = (".pth.tar", ".bin", ".ckpt", ".dat", ".hdf", INDEX_ENDING, ".mat", ".nc", ".pkl", ".zip")
_TEXT_ENDINGS = tuple(f".{kind}{gz}" for kind in ("txt", "csv", "tsv", "json", "jsonl") for gz in ("", ".gz"))


def place_of_file(parent: Place, name: str) -> Place:
    """An op file is named without its ids and time, and alike whether raw or converted."""
    if parent.name:
        parent = Place(parent.step, parent.rank, ascend.steady_folder(parent.name, name))
    if op_file := ascend.FILE_NAME.fullmatch(name):
        return parent._replace(name=join_key(parent.name, op_file["op"], op_file["slot"] or ""))
    return parent.enter(split_ending(name)[0])


def is_text(name: str) -> bool:
    """Most such files are no arrays, so nothing is said of one that is not."""
    return name.lower().endswith(_TEXT_ENDINGS)


def split_ending(name: str) -> tuple[str, str]:
    """Only a known ending is one: the `.weight` of `fc.weight` is part of the name."""
    container, lowered = container_by_ending(name), name.lower()
    for ending in container.endings if container else (*_VAGUE_ENDINGS, *_TEXT_ENDINGS, ".raw"):
        if lowered.endswith(ending):
            return name[: -len(ending)], name[-len(ending) :]
    return name, ""
