"""Applies the rules of mapping files to a test block."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Pairing, Pairs
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, PARAMETER_GRADIENTS, Call, Calls
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.ops import api_signature
from probe_tui.parsers.model.slots import Role

_TOP_LEVEL_CLASSES = ("Cell", "Module")


def renamed(block: Block, renames: Renames) -> Block:
    """Rewrites what it pairs by. The names that are shown stay."""
    if not renames:
        return block
    calls = list(block.calls)
    classes = {call.module: call.op for call in calls if call.traits & MODULE}
    rules = [renames.apis.get(call.op) for call in calls]
    for call, rule in zip(calls, rules, strict=True):
        if call.traits & MODULE:
            _rename_module(call, classes, renames)
        elif (op := rule.golden_op if rule else renames.rename(call.op)) != call.op:
            call.signature = api_signature(op) + "".join(call.signature.partition(" ")[1:])

    def new_key(key: str, call: int, role: int, is_gradient: bool) -> str:
        if call < 0:
            return renames.rename(key)
        if (rule := rules[call]) and not is_gradient:
            return rule.slots.get(key, key)
        if key and role == Role.PARAMETER:
            slot, dot, parameter = key.partition(".")
            return slot + dot + renames.rename(parameter)
        # Other slots keep their keys: a rule for a layer named `output` is none for `output.0`.
        return renames.rename(key) if key and calls[call].traits & PARAMETER_GRADIENTS else key

    slots = block.slots
    columns = (slots.pairing_keys(), slots.call, slots.role, slots.gradient)
    keys: list[str | None] = list(map(new_key, *(column.tolist() for column in columns)))
    return replace(block, slots=replace(slots, key=Coded.of(keys, None)), calls=Calls.of(calls))


def _rename_module(call: Call, classes: dict[str, str], renames: Renames) -> None:
    steps = call.module.split(".")
    path = []
    for depth, attribute in enumerate(steps):
        parents = (classes.get(".".join(steps[:depth]), ""),) if depth else _TOP_LEVEL_CLASSES
        children = next((renames.layers[name] for name in parents if name in renames.layers), {})
        path.append(children.get(attribute, attribute))
    old, new = f".{call.module}.", f".{'.'.join(path)}."
    call.key = renames.rename(call.key.replace(old, new, 1))
    call.signature = renames.rename(call.signature.replace(old, new, 1))


def pair_mapped_slots(pairing: Pairing, renames: Renames) -> Pairing:
    """A rule for a whole name overrides alignment. Any other rule pairs what was left over."""
    if not renames:
        return pairing
    pairs = pairing.pairs.copy()
    golden_names, test_names = pairing.golden.name.tolist(), pairing.test.name.tolist()
    row_of = {golden_names[row]: row for row in np.flatnonzero(pairs.golden >= 0).tolist()}
    displaced = []  # test slots that lost their place, each with its call
    for row in np.flatnonzero(pairs.test >= 0).tolist():
        slot, name = pairing.pairs.test[row], test_names[row]
        has_own_rule = name in renames.texts
        if not has_own_rule and pairs.golden[row] >= 0:
            continue
        new_name = renames.rename(name)
        target = row_of.get(new_name)
        if new_name == name or target is None or pairs.test[target] == slot:
            continue
        if pairs.test[target] >= 0:
            if not has_own_rule:
                continue
            displaced.append((pairs.test[target], pairs.call[target]))
        if pairs.test[row] == slot:
            pairs.test[row] = -1
        pairs.test[target], pairs.excused[target], pairs.note[target] = slot, False, ""
    slots, calls = np.array(displaced, np.int64).reshape(-1, 2).T
    unplaced = Pairs.of(np.full(len(slots), -1), slots, calls, excused=True).take(~np.isin(slots, pairs.test))
    return replace(pairing, pairs=pairs.without_empty().followed_by(unplaced))
