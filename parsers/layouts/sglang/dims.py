"""The `dims` of a tensor, such as `b s[cp:zigzag] (heads*d)[tp] # ep:replicated`."""

import re
from collections.abc import Callable, Iterator

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.sglang.file_names import GROUPS, PARTS_OF_TP
from probe_tui.parsers.layouts.sglang.meta import Groups
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.spreads import TOKENS, Share, Spread

_MOST_CHARACTERS = 500
_NAME = r"[A-Za-z_]\w*"
_WORD = re.compile(r"(?:\[[^\[\]]*\]|\([^()]*\)|\S)+")
_AXIS = re.compile(rf"(?:({_NAME})|\((\s*{_NAME}\s*(?:\*\s*{_NAME}\s*)+)\))(?:\[([^\[\]]+)\])?")
_QUALIFIERS = {"sharded", "natural", "zigzag", "partial"}
# Megatron's word for a group, and SGLang's. One `dims` often serves both.
_SYNONYMS = {"cp": "attn_cp", "ep": "moe_ep", "etp": "moe_tp"}


def parse_dims(
    text: str, shape: Shape, groups: Groups | None, sequences: Callable[[], tuple[int, ...]]
) -> Spread:
    """Raises DumpError with the reason why it cannot be obeyed. `sequences` gives those of a packed batch."""
    if len(text) > _MOST_CHARACTERS:
        raise DumpError(f"it has more than {_MOST_CHARACTERS} characters")
    words, _, declarations = text.partition("#")
    axes: list[tuple[str, ...]] = []
    shares: list[Share] = []
    for axis, word in enumerate(_WORD.findall(words)):
        if word == "1":
            axes.append(())
            continue
        if (found := _AXIS.fullmatch(word)) is None:
            raise DumpError(f"`{word}` is no axis, such as h, h[tp] or (heads*d)")
        axes.append(tuple(name.strip() for name in (found[1] or found[2]).split("*")))
        for share in _shares(found[3], axis, groups) if found[3] else ():
            is_packed = axes[-1] == (TOKENS,) and not share.is_partial
            is_packed &= share.is_zigzag or share.group == "cp"
            shares.append(share._replace(sequences=sequences()) if is_packed else share)
    _check_axes(axes, shape)
    replicated, data_group = _declarations(declarations, groups or {})
    declared = [*(share.group for share in shares), *replicated]
    if twice := next((group for group in declared if declared.count(group) > 1), None):
        raise DumpError(f"it declares {twice} twice")
    spread = Spread(" ".join(text.split()), tuple(axes), tuple(shares), bool(replicated))
    # SGLang's data parallelism lies within tp, so what is said of tp is said of it too.
    if data_group in declared or ("tp" in declared and data_group in PARTS_OF_TP):
        return spread
    return spread._replace(data_rank=groups[data_group][0]) if groups and data_group in groups else spread


def _shares(modifiers: str, axis: int, groups: Groups | None) -> Iterator[Share]:
    for modifier in modifiers.split(","):
        name, _, rest = modifier.partition(":")
        qualifiers = {word.strip() for word in rest.split("+")} - {""}
        if unknown := sorted(qualifiers - _QUALIFIERS):
            raise DumpError(f"`{unknown[0]}` is none of {', '.join(sorted(_QUALIFIERS))}")
        if "zigzag" in qualifiers and qualifiers & {"natural", "partial"}:
            raise DumpError(f"`{modifier.strip()}` has no one way to be put together")
        group = _group(name.strip(), groups or {})
        if groups is None:
            raise DumpError(f"the file does not say which rank of {group} wrote it")
        if group in groups:  # otherwise it has one rank, and cuts nothing
            yield Share(group, *groups[group], axis, "partial" in qualifiers, "zigzag" in qualifiers)


def _group(name: str, groups: Groups) -> str:
    if name not in (*GROUPS, "recompute_pseudo"):
        raise DumpError(f"`{name}` is no group of ranks, such as tp, cp or attn_tp")
    return _SYNONYMS[name] if name not in groups and _SYNONYMS.get(name) in groups else name


def _check_axes(axes: list[tuple[str, ...]], shape: Shape) -> None:
    if len(axes) != len(shape):
        raise DumpError(f"the tensor's shape is {list(shape)}")
    for axis, (names, length) in enumerate(zip(axes, shape, strict=True)):
        if not names and length != 1:
            raise DumpError(f"axis {axis} has length {length}")
    every = [name for names in axes for name in names]
    if twice := next((name for name in every if every.count(name) > 1), None):
        raise DumpError(f"it names two axes {twice}")


def _declarations(text: str, groups: Groups) -> tuple[list[str], str]:
    """The groups of several ranks that hold replicas, and the one that is data parallel."""
    replicated, data_group = [], "dp"
    for word in text.split():
        if word.startswith("dp:="):
            data_group = _group(word.removeprefix("dp:="), groups)
        elif word.endswith(":replicated"):
            replicated.append(_group(word.removesuffix(":replicated"), groups))
        else:
            raise DumpError(f"`{word}` is no declaration, such as tp:replicated or dp:=attn_dp")
    return [group for group in replicated if group in groups], data_group
