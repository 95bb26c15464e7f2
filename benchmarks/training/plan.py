"""What a pair of training runs consists of, and the words that name each fault."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Generator, Tensor, nn

STEPS = 10
# The words that describe a run. Without any, it is fp32 in one process, with a for-loop optimizer.
OPTIONS = {
    "split": "linear and convolution layers sum over their inputs in two halves",
    "kernel": "the architecture's other kernel",
    "bf16": "bf16 autocast",
    "fp16": "fp16 autocast, with a GradScaler whose scale grows",
    "rescaled": "that scale starts elsewhere, and grows at other steps",
    "bf16weights": "weights, gradients and optimizer state in bf16",
    "foreach": "the foreach optimizer",
    "fused": "the fused optimizer",
    "accumulate": "two micro-batches a step",
    "ddp": "DistributedDataParallel on two ranks",
    "fsdp": "FSDP2 on two ranks",
    "tp": "tensor parallelism on two ranks",
    "resume": "a checkpoint is saved and loaded halfway",
    "unclipped": "no clipping, which would undo a fault that only scales the gradients",
}
# What a reason that names the fault contains, in any case. A module's fault is named by the module's path.
FAULTS = {
    "learning_rate": r"learning.rate|\blr\b",
    "schedule_ahead": r"learning.rate|\blr\b|schedule",
    "decay_on_norms": r"decay.*(norm|bias)|(norm|bias).*\b(are|is) decayed",
    "no_decay": r"\b(no|without|missing) weight.decay|not decayed|decay (is )?(missing|off|0(\.0)? against)",
    "adam_for_adamw": r"\bAdam\b.{0,30}\bAdamW\b|coupled|L2 (penalty|regulari)",
    "eps": r"\beps(ilon)?\b",
    "beta2": r"beta.?2|\bbetas\b",
    "not_clipped": r"not clipped|unclipped|\b(no|without) (gradient )?clipping",
    "clip_norm": r"^(?!.*(not clipped|unscal)).*(clipped (to|at)\b|clip\w* (norm|threshold)|max.norm)",
    "clipped_before_unscaling": r"before.{0,20}unscal|clipped.{0,20}still scaled",
    "not_zeroed": r"not (zeroed|cleared)|zero_grad",
    "not_reduced": r"not (all.?)?reduced|not synchroni[sz]ed|(no|missing|missed) all.?reduce",
    "summed": r"^(?!.*not (all.?)?reduced).*(\bsum(med)?\b.{0,40}ranks|ranks.{0,40}\bsum(med)?\b)",
    "undivided": r"not divided|undivided|\bsum(med)?\b.{0,40}micro.?batches|micro.?batches.{0,40}\bsummed",
    "state_lost": r"state.{0,20}\b(lost|reset)|\blost.{0,20}state",
    "left_out": r"(left out of|missing from|not in|outside) (the|\w+'s|any) optimizer|never updated",
    "skipped": r"\bskip(s|ped)\b|no optimizer step",
    "forward": "",
    "backward": "",
}


@dataclass(frozen=True)
class Run:
    options: frozenset[str]
    fault: str = ""
    start: int = 0

    @property
    def name(self) -> str:
        healthy = "+".join(option for option in OPTIONS if option in self.options) or "plain"
        return f"{healthy}.{self.fault}@{self.start}" if self.fault else healthy

    @property
    def ranks(self) -> int:
        return 2 if self.options & {"ddp", "fsdp", "tp"} else 1

    def has(self, fault: str, step: int = 0) -> bool:
        return self.fault == fault and step >= self.start


@dataclass(frozen=True)
class Pair:
    golden: Run
    test: Run

    @property
    def case(self) -> str:
        return f"{self.golden.name}:{self.test.name}"


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], nn.Module]
    batch: Callable[[Generator], tuple[Tensor, ...]]
    # A mean over the samples, given the model and the tensors of a batch.
    loss: Callable[..., Tensor]
    # Each healthy pair as "golden's options: test's options", and the faults on top of it as "fault@step".
    pairs: dict[str, str]
    # The module that has the forward and backward faults. Its weight is the one left out or not reduced.
    site: str
    optimizer: str = "AdamW"
    learning_rate: float = 2e-3
    max_norm: float = 0.25
    kernel: Callable[[Any], object] | None = None
    # The class of the modules that FSDP2 shards one by one.
    block: str = ""
    # Glob patterns of the linear layers that tensor parallelism splits.
    columns: list[str] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)

    def planned(self) -> Iterator[Pair]:
        for sides, faults in self.pairs.items():
            golden, test = (frozenset(side.split()) for side in sides.split(":"))
            if unknown := (golden | test) - OPTIONS.keys():
                raise ValueError(f"unknown options: {sorted(unknown)}")
            yield Pair(Run(golden), Run(test))
            for fault, _, start in (text.partition("@") for text in faults.split()):
                yield Pair(Run(golden), Run(test, fault, int(start or 0)))

    def pattern(self, fault: str) -> str:
        return FAULTS[fault] or rf"\b{re.escape(self.site)}\b"
