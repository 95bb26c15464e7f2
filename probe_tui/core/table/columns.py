"""The columns that users see, and the values of those that hold one of a few."""

from enum import IntEnum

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


class Figure(IntEnum):
    """What a row's `error` measures."""

    MEDIAN_ROW = 0  # or the one error that statistics and printed cells have
    SLOPE = 1
    WORST_ROW = 2
    WORST_LINE = 3  # a row or a column
    WORST_ELEMENT = 4
    ZEROS = 5
    UPDATE = 6  # of a weight: the error of the update that made it, over the size of that update


class Doubt(IntEnum):
    NONE = 0
    FAR = 1  # rounding has built up so far that a fault would not show
    CANCELS = 2  # its terms cancel, so it holds little but their rounding
    TIE = 3
    ABSORBED = 4  # an overflow that does no harm
    DRIFT = 5  # its gradients are too far apart to say what an update should make of them
    UNSEEN = 6  # it has drifted in steps that the dumps do not hold
    SHARD = 7  # the ranks differ, but nothing showed that they hold copies


class UpdateBasis(IntEnum):
    """What an update was held against."""

    NONE = 0
    UNKNOWN = 1  # nothing, since its arrays could not be read
    MASKED = 2  # golden's, in the elements whose gradients agree
    REPLAYED = 3  # what golden's settings make of the test's own state and gradient


class Order(IntEnum):
    NONE = 0  # a checkpoint, in which no tensor feeds another
    FILE = 1
    NUMBERS = 2
    UNKNOWN = 3


class PairedBy(IntEnum):
    NONE = 0
    NAME = 1
    ORDER = 2
    VALUE = 3
    MAP = 4
    HAND = 5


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
_FIRST_COLUMNS = (
    *PLACE_COLUMNS,
    *("verdict", "failing", "cause", "kind", "note", "evidence", "error", "budget", "coverage"),
    *("numel", "n_diff", "max_abs", "worst_index", "max_rel", "rel_l2", "cosine", "similarity"),
    *of_both("shape", "dtype", *STATISTICS, *TALLIES, "source"),
    *("op", "module", "role", "call_site"),
)
RATIO_COLUMNS = ("ratio_max", "ratio_min", "ratio_mean", "ratio_norm", "marks")
# Programs pick a column by its position too, so a new one goes at the end of each view.
_ADDED_COLUMNS = ("input_error", "growth", "worst_row", "worst_row_error", "paired_by", "layout")
ROW_COLUMNS = _FIRST_COLUMNS + _ADDED_COLUMNS
COLUMNS = _FIRST_COLUMNS + RATIO_COLUMNS + _ADDED_COLUMNS

ENUMS: dict[str, type[IntEnum]] = {
    "verdict": Verdict,
    "evidence": Evidence,
    "cause": Cause,
    "kind": Kind,
    "role": Role,
    "paired_by": PairedBy,
}
# Whole numbers kept as floats, so that NaN can say "unknown".
COUNTS = frozenset(("numel", "n_diff", "worst_row", *of_both(*TALLIES)))
