"""What sets one dump apart from another, and what it is called."""

from dataclasses import dataclass, replace

from moderate import GRADIENT_FAULTS, MODERATE_FAULTS

PRECISIONS = ("fp32", "fp16", "bf16")
BACKWARD_KINDS = ("wrong_backward", "scaled_gradient", "scaled_weight_gradient", *GRADIENT_FAULTS)

# Dump settings, as task and level: msprobe's, the recorder's, and forward hooks.
MIX, MODULES, APIS = ("tensor", "mix"), ("tensor", "L0"), ("tensor", "L1")
STATISTICS = ("statistics", "mix")
RECORDED_MODULES, RECORDED_OPS = ("recorder", "modules"), ("recorder", "ops")
HOOKS = ("hooks", "outputs")
HOOK_FILE = "outputs.pt"

# The kinds of healthy test. The last two have a golden run of their own precision, not of fp32.
HEALTHY, REORDERED, SDPA = "healthy", "healthy_reordered", "healthy_sdpa"


@dataclass(frozen=True)
class Run:
    """One dump. A 16-bit run without autocast has its weights cast."""

    model: str
    task: str
    level: str
    precision: str = "fp32"
    autocast: bool = False
    kind: str = "golden"
    module: str | None = None

    @property
    def name(self) -> str:
        precision = f"{self.precision}_autocast" if self.autocast else self.precision
        return f"{self.model}/{self.kind}-{precision}-{self.task}-{self.level}"

    @property
    def path(self) -> str:
        """What a tool is given."""
        return f"{self.name}/{HOOK_FILE}" if self.dumper == "hooks" else self.name

    @property
    def dumper(self) -> str:
        return self.task if self.task in ("recorder", "hooks") else "msprobe"

    @property
    def direction(self) -> str:
        return "backward" if self.kind in BACKWARD_KINDS else "forward"

    @property
    def severity(self) -> str:
        return "moderate" if self.kind in MODERATE_FAULTS else "gross"

    @property
    def reverses_sums(self) -> bool:
        """Without rounding noise, the first unequal bit would give an fp32 fault away."""
        return self.kind == REORDERED or (self.precision == "fp32" and self.kind != "golden")

    @property
    def golden(self) -> "Run":
        if self.kind in (REORDERED, SDPA):
            return replace(self, kind="golden")
        return Run(self.model, self.task, self.level)

    @property
    def with_modules(self) -> "Run":
        """The run that tells which module made each call, as level L1 does not record that."""
        return replace(self, task="statistics", level="mix") if self.level == "L1" else self
