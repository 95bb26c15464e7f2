"""What pairing produces: the rows of one step and rank, before anything is measured."""

from dataclasses import dataclass, field

from probe_tui.parsers.model.slots import Call, Slot


@dataclass(slots=True)
class Pair:
    golden: Slot | None
    test: Slot | None
    call: int = -1  # index into the pairing's calls
    excused: bool = False  # healthy runs can lack a partner here, or differ
    note: str = ""
    scale: float = 1.0  # what test / golden should be
    hidden_level: int = 0  # the coarsest precision of the earlier outputs that were left out


@dataclass(slots=True)
class CallPair:
    golden: Call | None
    test: Call | None
    parent: int = -1
    forward: int = -1


@dataclass(slots=True)
class Pairing:
    step: int | None
    rank: int | None
    stage: int
    pairs: list[Pair] = field(default_factory=list)
    calls: list[CallPair] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    outline: object = None  # pairings that share one differ only in statistics, lines and scales
    # As on the blocks.
    ordered: bool = False
    flat: bool = False
    replicated: bool = False
    starting: bool = False
