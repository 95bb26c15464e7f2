"""Which pairs the study holds. Fixed before any tool saw them: a miss is no reason to edit it."""

from runs import (
    APIS,
    BACKWARD_KINDS,
    HEALTHY,
    HOOKS,
    MIX,
    MODULES,
    PRECISIONS,
    RECORDED_MODULES,
    RECORDED_OPS,
    REORDERED,
    SDPA,
    STATISTICS,
    Run,
)
from sites import GROSS_SITES, MODERATE_SITES, MSPROBE_SITES

TRIMMED_MODELS = ("distilgpt2", "resnet50", "minilm", "dinov2", "t5", "whisper", "smollm2")
# Healthy pairs only. Rounding builds up with depth.
DEEP_MODELS = ("distilgpt2_full", "resnet50_full", "smollm2_full")
CALIBRATION_MODELS = TRIMMED_MODELS + DEEP_MODELS
HELD_OUT_MODELS = ("wav2vec2", "detr", "bart", "mpnet", "resnet18")
MODELS = CALIBRATION_MODELS + HELD_OUT_MODELS
WITHOUT_SDPA = ("resnet50", "resnet50_full", "mpnet", "resnet18")

# Where each model enters the rotation of msprobe's settings. Twelve faults reach only four of the six, so
# T5 and Whisper enter where they cover all six between them.
MSPROBE_TURNS = {"distilgpt2": 0, "resnet50": 1, "minilm": 2, "dinov2": 3, "t5": 4, "whisper": 2}
MSPROBE_SETTINGS = (MIX, MODULES, MIX, APIS, MIX, STATISTICS)

# The other faults take these in rotation. Seven shares no factor with the other lengths, so pairings vary.
ARITHMETICS = (
    ("bf16", False),
    ("fp16", True),
    ("bf16", True),
    ("fp16", False),
    ("bf16", False),
    ("fp32", False),
    ("bf16", True),
)
FORWARD_SETTINGS = (
    RECORDED_MODULES,
    HOOKS,
    MIX,
    RECORDED_OPS,
    HOOKS,
    MODULES,
    RECORDED_OPS,
    RECORDED_MODULES,
)
BACKWARD_SETTINGS = (RECORDED_OPS, RECORDED_MODULES, MIX, RECORDED_MODULES, RECORDED_OPS, MODULES)
# Hooks would first see these in a child module, which does not count as right.
INNER_KINDS = ("missing_attention_scale", "dropped_mask")

MSPROBE_HEALTHY = (
    (MIX, "fp32", False, HEALTHY),
    (MIX, "fp16", True, HEALTHY),
    (MIX, "bf16", True, HEALTHY),
    (MIX, "bf16", False, HEALTHY),
    (MODULES, "fp16", False, HEALTHY),
    (APIS, "bf16", True, HEALTHY),
    (STATISTICS, "fp32", False, HEALTHY),
    (STATISTICS, "bf16", False, HEALTHY),
)
FEW_MSPROBE_HEALTHY = (
    (MIX, "bf16", True, HEALTHY),
    (MODULES, "fp16", False, HEALTHY),
    (MODULES, "bf16", False, REORDERED),
)
# Models take turns between the two.
OTHER_HEALTHY = (
    (
        (RECORDED_MODULES, "bf16", False, HEALTHY),
        (RECORDED_OPS, "fp16", True, HEALTHY),
        (RECORDED_OPS, "bf16", False, REORDERED),
        (RECORDED_MODULES, "fp32", False, HEALTHY),
        (HOOKS, "bf16", True, HEALTHY),
        (HOOKS, "fp16", False, HEALTHY),
        (HOOKS, "bf16", False, SDPA),
    ),
    (
        (RECORDED_OPS, "bf16", True, HEALTHY),
        (RECORDED_MODULES, "fp16", False, HEALTHY),
        (RECORDED_MODULES, "bf16", False, REORDERED),
        (RECORDED_OPS, "fp32", False, HEALTHY),
        (HOOKS, "bf16", False, HEALTHY),
        (HOOKS, "bf16", False, REORDERED),
        (HOOKS, "fp32", False, SDPA),
    ),
)
DEEP_HEALTHY = (
    (RECORDED_MODULES, "bf16", False, HEALTHY),
    (RECORDED_MODULES, "fp16", False, HEALTHY),
    (RECORDED_OPS, "bf16", True, HEALTHY),
    (HOOKS, "bf16", False, HEALTHY),
    (HOOKS, "fp16", False, HEALTHY),
    (HOOKS, "bf16", False, REORDERED),
    (HOOKS, "bf16", False, SDPA),
)


def test_runs(model: str) -> list[Run]:
    if model in DEEP_MODELS:
        return healthy_runs(model)
    return healthy_runs(model) + msprobe_faults(model) + rotated_faults(model)


def healthy_runs(model: str) -> list[Run]:
    if model in DEEP_MODELS:
        rows = [*DEEP_HEALTHY]
    else:
        rows = [*(MSPROBE_HEALTHY if model in MSPROBE_SITES else FEW_MSPROBE_HEALTHY)]
        rows += OTHER_HEALTHY[MODELS.index(model) % len(OTHER_HEALTHY)]
    return [
        Run(model, *settings, precision, autocast, kind)
        for settings, precision, autocast, kind in rows
        if kind != SDPA or model not in WITHOUT_SDPA
    ]


def msprobe_faults(model: str) -> list[Run]:
    """Gross faults over all of msprobe's settings."""
    runs = []
    for index, (kind, module) in enumerate(MSPROBE_SITES.get(model, {}).items()):
        turn, triple = MSPROBE_TURNS[model], index // len(PRECISIONS)
        # The first triple does not rotate, so that the overflow always lands on fp16.
        precision = PRECISIONS[(index + (turn if triple else 0)) % len(PRECISIONS)]
        settings = MSPROBE_SETTINGS[(triple + turn) % len(MSPROBE_SETTINGS)]
        autocast = precision != "fp32" and (index + turn // 2) % 2 == 0
        runs.append(Run(model, *settings, precision, autocast, kind, f"backbone.{module}"))
    return runs


def rotated_faults(model: str) -> list[Run]:
    """Moderate and gross faults over all dumpers."""
    runs = []
    turn = MODELS.index(model)
    for index, (kind, module) in enumerate((MODERATE_SITES[model] | GROSS_SITES.get(model, {})).items()):
        choices = BACKWARD_SETTINGS if kind in BACKWARD_KINDS + INNER_KINDS else FORWARD_SETTINGS
        settings = choices[(index + 5 * turn) % len(choices)]
        precision, autocast = ARITHMETICS[(index + 3 * turn) % len(ARITHMETICS)]
        if kind == "fp16_overflow":
            precision = "fp16"
        runs.append(Run(model, *settings, precision, autocast, kind, f"backbone.{module}"))
    return runs
