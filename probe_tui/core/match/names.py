"""What the name of a tensor tells: its layer, its place in a model, and whether it is a weight."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

NUMBER = re.compile(r"[0-9]{1,9}")
FIRST_OF_A_MODEL = re.compile(r"embed|(?:^|[./_])(?:wte|wpe|inputs?|stem)(?:$|[./_])", re.IGNORECASE)
LAYER_MARK = "\0"  # stands for the layer's number in a template
_WEIGHT = re.compile(
    r"(?:^|[./_])(?:weight|bias|kernel|scale|embedding|gamma|beta|running_mean|running_var)"
    r"(?:_[ih]h_l[0-9]+|/value|:0)?$|(?:^|[./_])(?:exp_avg|momentum|grads?|params?|optimizer)(?:$|[./_])"
)
# They follow from the config, or count batches, so a converted checkpoint leaves them out.
_BUFFER = re.compile(r"(?:num_batches_tracked|inv_freq|position_ids|masked_bias)$")
_IN_A_LAYER = re.compile(r"[./_][0-9]+[./]")
_TIED = re.compile(r"emb|wte|shared|head|output|decoder\.(?:weight|bias)|predictions", re.IGNORECASE)
_OUTPUT = re.compile(
    r"(?:(?:^|[./_])(?:logits|head|unembed\w*|classifier|predictions?)|^(?:scores|outputs?))$", re.IGNORECASE
)
# Words that implementations use for the same thing.
_SYNONYMS = {
    word: words.split()[0]
    for words in (
        "norm ln bn layernorm rmsnorm batchnorm groupnorm",
        "attn att attention",
        "mlp ff ffn feed",
        "linear dense fc proj",
        "embed emb embedding embeddings",
        "q query wq",
        "k key wk",
        "v value wv",
        "out o wo output",
        "weight kernel scale gamma",
        "bias beta",
        "act activation relu gelu silu",
    )
    for word in words.split()
}
_WORD = re.compile(r"[a-z]+")


class Layer(NamedTuple):
    """All of `layers.N.mlp` share a template. A name in no layer has no number."""

    template: str
    number: int | None


def find_layers(names: Sequence[str], number: re.Pattern[str] = NUMBER) -> list[Layer]:
    """A name's layer is its first number that varies among the names which start alike."""
    numbers: defaultdict[str, set[str]] = defaultdict(set)
    found = [list(number.finditer(name)) for name in names]
    for name, matches in zip(names, found, strict=True):
        for match in matches:
            numbers[name[: match.start()]].add(match[0])
    layers = []
    for name, matches in zip(names, found, strict=True):
        at = next((match for match in matches if len(numbers[name[: match.start()]]) > 1), None)
        layers.append(
            Layer(f"{name[: at.start()]}{LAYER_MARK}{name[at.end() :]}", int(at[0]))
            if at
            else Layer(name, None)
        )
    return layers


@lru_cache(maxsize=1)  # each step and rank has the same names
def is_sorted(names: tuple[str, ...]) -> bool:
    """A file that lists its tensors by the alphabet tells nothing of their order."""
    padded = [NUMBER.sub(lambda number: number[0].zfill(9), name) for name in names]
    parts = [name.split("/") for name in names]
    return sorted(names) == list(names) or sorted(padded) == padded or sorted(parts) == parts


def names_weight(name: str) -> bool:
    return bool(_WEIGHT.search(name))


def names_buffer(name: str) -> bool:
    return bool(_BUFFER.search(name))


def names_output(name: str) -> bool:
    return bool(_OUTPUT.search(name))


def are_weights(names: Sequence[str]) -> bool:
    """Whether a set with these names is a checkpoint."""
    return 2 * sum(map(names_weight, names)) > len(names)


def may_be_tied(name: str) -> bool:
    """An embedding and the head can be one tensor, which a checkpoint then stores once."""
    return bool(_TIED.search(name)) and not _IN_A_LAYER.search(name)


def likeness(first: str, second: str) -> float:
    """The share of words that two names have in common."""
    ours, theirs = (
        {_SYNONYMS.get(word, word) for word in _WORD.findall(name.lower())} for name in (first, second)
    )
    return len(ours & theirs) / max(len(ours | theirs), 1)


def without_file(name: str, source: str) -> str:
    """`model-00001-of-00002/lm_head.weight` becomes `lm_head.weight`."""
    file = source.rpartition("/")[2]
    parts = name.split("/")
    at = next((at for at, part in enumerate(parts[:-1]) if file == part or file.startswith(f"{part}.")), None)
    return name if at is None else "/".join(parts[:at] + parts[at + 1 :])


def name_rule(test: str, golden: str) -> str:
    """The line of a mapping file that turns one name, or one template, into the other."""
    pattern = r"(\d+)".join(re.escape(piece).replace("\n", "n") for piece in test.split(LAYER_MARK))
    return f"^{pattern}$ -> {as_replacement(golden)}"


def as_replacement(name: str) -> str:
    return name.replace("\\", "\\\\").replace("\n", "\\n").replace(LAYER_MARK, r"\g<1>")
