"""What a logged name stands for. Writers spell one thing `train/loss`, `loss` or `lm loss`."""

import re

from probe_tui.parsers.model.curves import Quantity

# The likeliest first: beside `global_step`, a `step` may count within the epoch.
_STEPS = (
    "global_step_max_steps", "trainer_global_step", "global_step", "global_steps", "current_steps",
    "step", "steps", "iteration", "iter", "iter_num", "num_updates",
)  # fmt: skip
_NEVER_JUDGED = re.compile(
    r"(?:^|_)(?:time|times|timestamp|runtime|elapsed|eta|duration|latency|ms|sec|seconds?|speed|throughput|"
    r"tps|mfu|t?flops?|flos|mem|memory|[gm]i?b|consumed|seen|epochs?|rank|percentage|iterations|vs_\w+)(?:_|$)"
    r"|_per_s|(?:tok|tokens|samples|it|iter)_s$"
)
_QUANTITIES = (
    (Quantity.LOSS_SCALE, r"(?:loss|grad)_scal(?:e|er|ing)"),
    (Quantity.RATE, r"lr[0-9]*|learning_?rate"),
    (Quantity.NORM, r"g(?:rad|radients?)?(?:_?l?2(?:_0)?)?_?norm"),
    (Quantity.LOSS, r"loss(?:es)?"),
)
_EVALUATION = re.compile(r"(?:^|_)(?:eval|val|valid|validation|dev|test)(?:_|$)")
_SYNONYMS = {"lr": "learning_rate", "lm_loss": "loss", "val_loss": "eval_loss"}
_SEPARATORS = re.compile(r"[\W_]+")
_TRAINING = re.compile(r"^train(?:ing)?_|_train$")


def words_of(name: str) -> str:
    return _SEPARATORS.sub("_", name.lower()).strip("_")


def key_of(name: str) -> str:
    key = _TRAINING.sub("", words_of(name), 1)
    return _SYNONYMS.get(key, key)


def step_name(names: list[str]) -> str | None:
    by_key = {key_of(name): name for name in reversed(names)}
    return next((by_key[key] for key in _STEPS if key in by_key), None)


def quantity_of(name: str) -> Quantity | None:
    """None for a timing, a throughput, a size of memory or a counter."""
    key = key_of(name)
    found = next((it for it, words in _QUANTITIES if re.search(f"(?:^|_)(?:{words})(?:_|$)", key)), None)
    # Lightning's `train_loss_epoch` is a loss, but a `loss_time` is not.
    if key in _STEPS or _NEVER_JUDGED.search(key.removesuffix("_epoch") if found else key):
        return None
    if found == Quantity.LOSS and _EVALUATION.search(key):
        return Quantity.EVALUATION
    return found or Quantity.OTHER


def names_a_curve(names: list[str]) -> bool:
    return any((quantity_of(name) or Quantity.OTHER) <= Quantity.EVALUATION for name in names)
