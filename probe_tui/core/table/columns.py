"""The columns: those that users see, and how all of them are stored."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from probe_tui.parsers.model.slots import Role

SIDES = ("golden", "test")
STATISTICS = ("min", "max", "mean", "norm")
TALLIES = ("nan", "inf", "zero")


class Verdict(IntEnum):
    """From best to worst, which is how they sort and roll up."""

    PENDING = 0  # only while a scan runs
    IDENTICAL = 1
    FINITE = 2
    CLOSE = 3
    UNCHECKED = 4
    ONLY_TEST = 5
    ONLY_GOLDEN = 6
    UNREADABLE = 7
    DIFFERS = 8
    SHAPE = 9
    NONFINITE = 10


class Evidence(IntEnum):
    NONE = 0
    STATISTICS = 1
    CHECKSUM = 2
    SIGNS = 3
    SAMPLE = 4
    VALUES = 5


class Cause(IntEnum):
    NONE = 0
    INHERITED = 1
    SOURCE = 2


class Kind(IntEnum):
    NONE = 0
    SCALE = 1
    OFFSET = 2
    TRANSPOSED = 3
    PERMUTED = 4
    SHIFTED = 5
    LOCALISED = 6
    CLIPPED = 7
    OVERFLOW = 8
    UNDERFLOW = 9


class State(IntEnum):
    """What a worker found, before any budget is applied."""

    PENDING = 0
    MEASURED = 1
    SHAPE = 2
    UNREADABLE = 3


def label(member: IntEnum) -> str:
    return "" if member.name == "NONE" else member.name.lower()


def of_both(*names: str) -> tuple[str, ...]:
    return tuple(f"{side}_{name}" for side in SIDES for name in names)


PLACE_COLUMNS = ("step", "rank", "category", "name", "test_name")
ROW_COLUMNS = (
    *PLACE_COLUMNS,
    *("verdict", "failing", "cause", "kind", "note", "evidence", "error", "budget", "coverage"),
    *("numel", "n_diff", "max_abs", "worst_index", "max_rel", "rel_l2", "cosine", "similarity"),
    *of_both("shape", "dtype", *STATISTICS, *TALLIES, "source"),
    *("op", "module", "role", "call_site"),
)
RATIO_COLUMNS = ("ratio_max", "ratio_min", "ratio_mean", "ratio_norm", "marks")
COLUMNS = ROW_COLUMNS + RATIO_COLUMNS

ENUMS: dict[str, type[IntEnum]] = {
    "verdict": Verdict,
    "evidence": Evidence,
    "cause": Cause,
    "kind": Kind,
    "role": Role,
}
# Dictionary-coded. A source is split in three, since the parts recur and the whole does not.
TEXTS = frozenset(
    (
        *("category", "name", "test_name", "worst_index", "op", "module", "call_site", "call_name"),
        *("remark", "explanation"),  # the two halves of `note`
        *of_both("shape", "dtype", "folder", "file", "stack", "text"),  # text: a scalar's value or a checksum
    )
)
# Whole numbers kept as floats, so that NaN can say "unknown".
COUNTS = frozenset(("numel", "n_diff", *of_both(*TALLIES)))
FIGURES = (
    *COUNTS,
    *("max_abs", "max_rel", "rel_l2", "cosine", "similarity", "coverage", *of_both(*STATISTICS)),
    "error",  # what is held against the budget
    "drift",  # the relative error of the tensor as a whole, by which growth is measured
    *of_both("lone_keys"),  # of a keyed table
    "allowed",  # the budget of a replayed call, which depends on its inputs
    "n_outside",  # elements beyond --rtol and --atol
)

# Each stored column's dtype, and the value of a row for which it was never written.
STORAGE: dict[str, tuple[type[np.generic], Any]] = {
    **dict.fromkeys(TEXTS, (np.int32, 0)),
    **dict.fromkeys(FIGURES, (np.float64, math.nan)),
    **dict.fromkeys(("step", "rank"), (np.int64, -1)),
    **dict.fromkeys(("block", "stage", "place", "copy", *of_both("line")), (np.int32, 0)),
    **dict.fromkeys(("call", "parent", "forward"), (np.int32, -1)),  # calls are numbered across the table
    **dict.fromkeys(("state", "evidence", "role", "kind", *of_both("nonfinite")), (np.uint8, 0)),
    "traits": (np.uint16, 0),
    **dict.fromkeys(of_both("present"), (np.bool_, False)),
    **dict.fromkeys(
        ("gradient", "excused", "scalar", "ordered", "replicated", "starting"), (np.bool_, False)
    ),
    "arbitrary": (np.bool_, False),  # its values may mean nothing, as those of uninitialised memory
    "hidden_level": (np.int8, 0),  # the coarsest precision of the earlier outputs that --category left out
    "half_printed": (np.bool_, False),  # one log lacks half or more of the cells that the other printed
    "whole": (np.bool_, False),  # all its values are whole numbers, on both sides
    "noisy_checksum": (np.bool_, False),
    "discounted": (np.bool_, False),  # its error is too small beside its neighbours to mean anything
    "nonfinite_differs": (np.bool_, False),
    "checksum_differs": (np.bool_, False),
    "kink": (np.float64, 0.0),  # the error that elements which crossed a ReLU's kink explain
    "scale": (np.float64, 1.0),  # what test / golden should be: the loss scale, for a scaled gradient
}
