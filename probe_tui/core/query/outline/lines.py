"""What one line of the outline says."""

import math
from dataclasses import dataclass

import numpy as np

from probe_tui.core.flow.weights import weight_name
from probe_tui.core.judge.allowance import LIMIT
from probe_tui.core.query.outline.branches import Branches, verdict_of
from probe_tui.core.query.outline.nesting import TOP, Node
from probe_tui.core.query.outline.tree import BLOCKS, Outline
from probe_tui.core.query.sizes import sizes_of
from probe_tui.core.table.columns import Cause, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.calls import MODULE, PARAMETER_GRADIENTS, TRAINS
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


@dataclass(frozen=True)
class Line:
    depth: int
    labels: tuple[str, ...]  # a stretch has that of its first node, and that of its last
    is_open: bool | None  # None if it holds nothing
    row: int
    is_summary: bool  # it only stands for others, and `row` is the worst of them
    is_bound: bool  # `after` is the largest inside it
    before: float  # the size of what it was handed, or NaN
    after: float
    verdict: Verdict
    failing: int
    unjudged: int
    count: int
    noun: str  # what `count` counts


def describe(outline: Outline, index: int) -> Line:
    table, key, nodes, row = outline.table, outline.key(index), outline.members(index), outline.row(index)
    branches = outline.branches(key.block)
    kind, totals = branches.nesting.kind[key.node], branches.totals
    is_summary, can_open = bool(key.is_stretch or branches.own[key.node] < 0), outline.can_open(key)
    size, largest = float(sizes_of(table, np.array([row]))[0]), float(np.fmax.reduce(totals.size[nodes]))
    # A port may lack a module's own result, and still have those inside it.
    is_bound = is_summary or bool(table.excused[row] and not table.failing[row] and not math.isnan(largest))
    verdict, failing = verdict_of(int(totals.standing[nodes].max())), int(totals.failing[nodes].sum())
    if not (is_summary or can_open):  # a copy counts for nothing in the totals
        verdict, failing = Verdict(table.verdict[row]), int(table.failing[row])
    elif not (is_bound or failing) and table.verdict[row] == Verdict.UNCHECKED:
        verdict = Verdict.UNCHECKED
    ends = nodes[[0, -1]] if key.is_stretch else nodes
    counts_calls = key.block != BLOCKS and kind != Node.TENSOR and table.call[row] >= 0
    return Line(
        depth=int(outline.lines[index, 2]),
        labels=tuple(_label(table, branches, node) for node in ends.tolist()),
        is_open=outline.folds.is_open(key) if can_open else None,
        row=row,
        is_summary=is_summary,
        is_bound=is_bound,
        before=math.nan if is_bound else _before(table, branches, key.node, row),
        after=largest if is_bound else size,
        verdict=verdict,
        failing=failing,
        unjudged=int(totals.unjudged[nodes].sum()),
        count=int(branches.count[nodes].sum()) or len(nodes),
        noun="call" if counts_calls else "tensor",
    )


def _before(table: Table, branches: Branches, node: int, row: int) -> float:
    """The judge holds a module against what happened inside it too, but a reader expects its inputs."""
    nesting = branches.nesting
    if table.call[row] < 0:
        return float(table.input_error[branches.start + nesting.first_rows[node]])
    if nesting.kind[node] != Node.CALL:
        return math.nan
    children = nesting.children(node)
    is_tensor = nesting.kind[children] == Node.TENSOR
    rows = branches.start + nesting.row[children[is_tensor]]
    inputs: Array = rows[np.isin(table.role[rows], (Role.INPUT, Role.PARAMETER)) & ~table.scalar[rows]]
    # The first line quotes the judge, where a call is blamed for growing the error.
    is_blamed = table.cause[row] == Cause.SOURCE and table.growth[row] > LIMIT and is_tensor.all()
    return float(
        table.input_error[row] if is_blamed or not len(inputs) else np.fmax.reduce(sizes_of(table, inputs))
    )


def _path(table: Table, branches: Branches, node: int) -> str:
    if node == TOP or node in branches.nesting.paths:
        return branches.nesting.paths.get(node, "")
    row = branches.start + int(branches.nesting.row[node])
    return table.module[row] if table.call[row] >= 0 else table.name[row]


def _label(table: Table, branches: Branches, node: int) -> str:
    """Its name, without what the line above has said."""
    nesting = branches.nesting
    if nesting.kind[node] == Node.BLOCK:
        return _block_label(table, int(nesting.node_of[node]))
    row, parent = branches.start + int(nesting.row[node]), int(nesting.parent[node])
    outer, path = _path(table, branches, parent), _path(table, branches, node)
    if table.call[row] < 0:
        return _within(path, outer)
    slot = _within(table.name[row], table.call_name[row])
    if nesting.kind[node] == Node.TENSOR:
        return slot
    is_lone = bool(nesting.node_of[row - branches.start] == node)
    if nesting.kind[node] == Node.CALL and table.traits[row] & PARAMETER_GRADIENTS:
        owner = _within(path, outer) * (path != outer)
        return f"gradient of {'.'.join(filter(None, (owner, slot * is_lone))) or 'its parameters'}"
    if nesting.kind[node] == Node.CALL and table.traits[row] & TRAINS and table.op[row].startswith("update."):
        return _within(weight_name(table, row), outer)
    says_direction = table.gradient[row] and not (
        parent != TOP and table.gradient[branches.start + nesting.row[parent]]
    )
    if nesting.kind[node] == Node.GROUP or table.traits[row] & MODULE:
        name = _within(path, outer) or table.op[row]
        name += f" ({table.op[row]})" * (name.isdigit() and bool(table.traits[row] & MODULE))
        return name + " backward" * bool(says_direction)
    name = _within(table.call_name[row], outer).removesuffix(".forward")
    return name if says_direction else name.removesuffix(".backward")


def _within(name: str, outer: str) -> str:
    rest = name[len(outer) :]
    return rest[1:] if outer and name.startswith(outer) and rest[1:] and rest[0] in "./_" else name


def _block_label(table: Table, row: int) -> str:
    words = [f"{axis} {at[row]}" for axis, at in (("step", table.step), ("rank", table.rank)) if at[row] >= 0]
    # A set may be one of several in its step and rank.
    if not words or table.traits[row] & TRAINS or (table.call[row] < 0 and len(table.category.values) > 2):
        words.append(table.category[row])
    return ", ".join(words)
