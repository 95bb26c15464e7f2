"""What a table compares with what."""

from dataclasses import dataclass
from enum import Enum, auto

from probe_tui.core.table.columns import SIDES


class Task(Enum):
    """The key under which the engine, the report and the screen each look up what differs between them."""

    COMPARE = auto()  # two runs
    EXAMINE = auto()  # one run, which is stored as golden
    REPLAY = auto()  # golden is each call's float64 result, and the test its dumped output
    REPLICAS = auto()  # the test is one rank's weight, and golden is another rank's


@dataclass(frozen=True)
class Setup:
    task: Task = Task.COMPARE
    labels: tuple[str, ...] = SIDES  # one for each side that there is; a lone run's is empty
    reference: str = ""  # what stands in golden's place, where no run does
    replayed_runs: tuple[str, ...] = ()  # where two are replayed, each is a category
    tolerance: str = ""  # in words, if the user's has replaced the budgets
    has_noise: bool = False
    precision: str = ""  # if the user gave one
    has_curves: bool = False  # each block is a training curve, with a row a step


def run_labels(count: int) -> tuple[str, ...]:
    """What sentences call one run, or each of two."""
    return SIDES if count > 1 else ("",)
