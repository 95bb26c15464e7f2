"""The calls of one step, and the names and categories of their outputs. Most steps repeat one."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.layouts.paddle.sites import OpKind, Site
from probe_tui.parsers.model.calls import COLLECTIVE, HOUSEKEEPING, UNSCALES, UPDATES, Call, Calls
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.slots import Role, Slots

_CAST_SUFFIX = re.compile(r"\.cast_(?:fp16|bf16|fp32)")
_PARAMETER = re.compile(r"\.[wb]_[0-9]+$")
_PARAMETER_GRADIENT = re.compile(r"\.[wb]_[0-9]+(?:\.cast_\w+)?@GRAD$")
_COLLECTIVES = ("c_all", "c_broadcast", "c_reduce", "all_", "broadcast_", "reduce_scatter", "mp_allreduce")
_MULTIPLICATIONS = ("multiply", "elementwise_mul", "scale")
_ACCUMULATIONS = ("add", "add_n", "grad_add", "sum", "scale", "assign")  # what autograd does between ops
_TRAITS = {OpKind.CAST: HOUSEKEEPING, OpKind.UNSCALE: HOUSEKEEPING | UNSCALES}


class Outline(NamedTuple):
    """All of a step but its figures and lines."""

    slots: Slots
    calls: Calls


def program_order(sites: Sequence[Site]) -> list[int]:
    """PIR's lines as one thread would have written them, with the named ones (updates, fetches) last.

    A cast renumbers all later variables, so they cannot pair by name. In this order they align.
    """
    programs = {program: place for place, program in enumerate(dict.fromkeys(s.program for s in sites))}
    keys = [
        (1, 0, 0, s.tensor) if s.variable < 0 else (0, programs[s.program], s.variable, "") for s in sites
    ]
    return sorted(range(len(sites)), key=keys.__getitem__)


def outline_step(sites: Sequence[Site], source: str, named_gradients: bool, scaled: bool) -> Outline:
    """`scaled` says that the log unscales gradients somewhere, so that a loss multiply is the scaling."""
    roles = [_role_by_name(site) for site in sites] if named_gradients else _roles_by_place(sites)
    scaling = _loss_scaling(sites) if scaled else ()
    seen: Counter[str] = Counter()
    calls = []
    for index, site in enumerate(sites):
        traits = _TRAITS.get(site.kind, COLLECTIVE if site.op.startswith(_COLLECTIVES) else 0)
        label, signature = site.label, site.base_op
        if index in scaling:
            # Under its op's name it would take the partner, and the number, of one of the model's calls.
            label = signature = f"{site.op}/loss_scale"
            traits = HOUSEKEEPING
        elif site.kind is OpKind.CONSTANT and "@GRAD" in site.tensor:
            traits = HOUSEKEEPING  # the seed of the backward pass, which loss scaling moves
        elif site.kind is OpKind.OPTIMIZER and _PARAMETER.search(site.tensor):
            traits = UPDATES  # not its moments or its master copy, which mixed precision renames
        count = seen[label]
        seen[label] += 1
        if site.tensor or index in scaling:
            name = f"{label}#{count}" if count else label
        else:
            name = f"{label}.{count}"
        key = ""
        if site.tensor and site.variable < 0:
            key = label if site.kind is OpKind.CAST else _CAST_SUFFIX.sub("", label)
        calls.append(Call(name, site.op, signature, key, traits=traits))
    columns = Calls.of(calls)
    slots = Slots.with_defaults(
        len(sites),
        name=columns.name,
        category=Coded.of([category for category, _ in roles], ""),
        source=Coded.repeated(source, len(sites), ""),
        key=Coded.repeated("", len(sites), None),
        shape=Coded.of([site.shape for site in sites], None),
        dtype=Coded.of([site.dtype for site in sites], ""),
        call=np.arange(len(sites), dtype=np.int32),
        role=np.full(len(sites), Role.OUTPUT, np.uint8),
        gradient=np.array([gradient for _, gradient in roles], bool),
        has_stats=np.ones(len(sites), bool),
    )
    return Outline(slots, columns)


def _role_by_name(site: Site) -> tuple[str, bool]:
    """The category, and whether it is a gradient."""
    if site.kind is OpKind.OPTIMIZER:
        return "parameters", False
    if site.kind is OpKind.UNSCALE or _PARAMETER_GRADIENT.search(site.tensor):
        return "gradients", "@GRAD" in site.tensor
    if site.kind is OpKind.BACKWARD or "@GRAD" in site.tensor:
        return "backward", site.kind is not OpKind.CONSTANT
    return "forward", False


def _roles_by_place(sites: Sequence[Site]) -> list[tuple[str, bool]]:
    last_backward = max((i for i, site in enumerate(sites) if site.kind is OpKind.BACKWARD), default=-1)
    roles: list[tuple[str, bool]] = []
    turned = False
    for kind, group in groupby(sites, lambda site: max(site.kind, OpKind.FORWARD)):
        run = list(group)
        if kind is OpKind.OPTIMIZER:
            roles += [("parameters", False)] * len(run)
        elif kind is OpKind.UNSCALE:
            roles += [("gradients", True)] * len(run)
        elif kind is OpKind.BACKWARD:
            roles += [("backward", True)] * len(run)
            turned = True
        elif turned and all(map(_passes_gradients_on, run)):
            roles += [("backward", site.kind is not OpKind.CONSTANT) for site in run]
        else:  # the forward pass or its recomputation; after the backward pass, clipping and the like
            category = "gradients" if turned and len(roles) > last_backward else "forward"
            roles += [("backward", True) if site.op == "cast_grad" else (category, False) for site in run]
    return roles


def _passes_gradients_on(site: Site) -> bool:
    return site.kind < OpKind.FORWARD or site.base_op in _ACCUMULATIONS or site.op.startswith(_COLLECTIVES)


def _loss_scaling(sites: Sequence[Site]) -> tuple[int, ...]:
    """The multiplication of the loss, and its gradient, with which the backward pass begins."""
    first = next((index for index, site in enumerate(sites) if site.kind is OpKind.BACKWARD), None)
    if first is None or not sites[first].is_scalar:
        return ()
    op = sites[first].base_op.removesuffix("_grad")
    if op not in _MULTIPLICATIONS:
        return ()
    # A threaded executor may multiply the loss after it has begun the backward pass.
    products = [index for index, site in enumerate(sites) if site.base_op == op and site.is_scalar]
    return (*([index for index in products if index < first][-1:] or products[:1]), first)
