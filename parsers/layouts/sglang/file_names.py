"""The tags in the names of the dumper's files, and the name of a process's folder of passes."""

import re
from typing import NamedTuple

FILE_NAME = re.compile(
    r"(?:step|forward_pass_id)=([0-9]{1,9})___rank=([0-9]{1,9})___"
    r"(?=(?:.*___)?dump_index=([0-9]{1,18})(?:___|\.pt$))((?:.*___)?name=.*)\.pt",
    re.DOTALL,
)
PROCESS = re.compile(r"TP[0-9]{1,9}_PP(?P<stage>[0-9]{1,9})_Rank(?P<rank>[0-9]{1,9})_pid[0-9]+")
_BETWEEN_TAGS = re.compile(r"___(?=[A-Za-z](?:(?!___)\w)*=)")  # a value may hold underscores too
PARTS_OF_TP = ("attn_tp", "attn_dp", "attn_cp", "moe_ep", "moe_tp", "moe_dp")
GROUPS = ("tp", "pp", "cp", "ep", "sp", "dp", "etp", "edp", "vpp", *PARTS_OF_TP)
_OF_THE_RUN = {"dump_index", *(f"{group}_{figure}" for group in GROUPS for figure in ("rank", "size"))}


class DumpFile(NamedTuple):
    dump_index: int  # counts a rank's files, across steps
    step: int
    rank: int
    file: str

    def tags(self) -> dict[str, str]:
        """Those that tell a tensor from the others of its step and rank, with its `name`."""
        parts = _BETWEEN_TAGS.split(self.file.removesuffix(".pt"))[2:]
        tags = {key: value for key, _, value in (part.partition("=") for part in parts)}
        if tags.get("recompute_status") in ("disabled", "original"):  # one run may checkpoint, and one not
            del tags["recompute_status"]
        return {key: value for key, value in tags.items() if key not in _OF_THE_RUN}


def parse_file_name(name: str) -> DumpFile | None:
    found = FILE_NAME.fullmatch(name)
    return DumpFile(int(found[3]), int(found[1]), int(found[2]), name) if found else None


def tagged(name: str, tags: dict[str, str]) -> str:
    """Such as `q[layer_id=1]`."""
    return name + f"[{','.join(f'{key}={tags[key]}' for key in sorted(tags))}]" * bool(tags)
