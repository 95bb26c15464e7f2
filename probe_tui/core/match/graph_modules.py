"""Finds, among the tensors of an exported graph, what each module of a trace was given and returned.

A graph tells in which module a node ran, but not what the module returned. The edges narrow that down to
the tensors that leave it, and shapes and values decide among those.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from probe_tui.core.match.graph_scopes import Scopes, exact_paths
from probe_tui.core.match.graphs import have_like_names, pair_graphs, tensors_of
from probe_tui.core.match.likeness import Likeness
from probe_tui.core.match.modules import from_one_root, module_paths, pair_modules
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.traces import pair_traces
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, NOWHERE, Call, Calls
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.graphs import Graph
from probe_tui.parsers.model.slots import Role, Slot, Slots
from probe_tui.parsers.model.subsets import with_calls

_ALIKE = 0.05  # the relative error that 16 bits explain
_SAME, _FAR = 2e-5, 1e-3  # fp32's rounding, and what it never comes to
_FADING = 30  # some later tensor keeps more than this part of a fault
_UNSEEN = "no saved tensor of the graph stands for it"
_REFUTED = "nothing after it is as far off, so this may be another tensor of the module"

_Choice = list[tuple[Slot, Slot]]  # a tensor of the trace, and its partner in the graph


def pair_with_graph(golden: Block, test: Block, renames: Renames) -> Pairing:
    """Of two graphs with unlike names, the one with the surer paths stands for the modules."""
    if golden.graph and test.graph and have_like_names(golden.graph, test.graph, renames):
        return pair_graphs(golden, test, renames)
    is_test = test.graph is not None and not (
        golden.graph and golden.graph.has_loose_paths and not test.graph.has_loose_paths
    )
    other, exported = (golden, test) if is_test else (test, golden)
    assert exported.graph is not None
    if not exported.graph.names_modules and len(exported.calls) > len(exported.graph.results):
        return pair_traces(golden, test)  # which fails, so that the values are asked
    trace = _own_modules(other, other.graph) if other.graph else other.as_modules or other
    finder = _Finder(trace, exported, *_common_paths(trace, exported.graph, renames, is_test))
    trace, found = finder.blocks()
    pairing = pair_modules(*((trace, found) if is_test else (found, trace)), Renames())
    if not (count := len(finder.tensors.keys() - finder.used)):
        return pairing
    side = "the test's" if is_test else "golden's"
    notice = f"{count:,} of {side} {len(finder.tensors):,} tensors are no module's result, and not compared"
    if not exported.graph.has_edges:
        notice += "; with the model's file beside them, its edges would tell which are"
    return replace(pairing, notices=[*pairing.notices, notice])


def _common_paths(
    trace: Block, graph: Graph, renames: Renames, is_test: bool
) -> tuple[list[str | None], Scopes]:
    """The path of each of the trace's calls, and the graph's scopes in the same words."""
    calls = module_paths(trace.calls)
    own = list(dict.fromkeys(path for node in graph.nodes for path in node.scopes or ()))
    scopes: list[str | None] = [renames.rename(path) if is_test else path for path in own]
    calls = calls if is_test else [path and renames.rename(path) for path in calls]
    calls, rooted = from_one_root(calls, scopes)
    paths = {old: new or "" for old, new in zip(own, rooted, strict=True)}
    nodes = [
        node._replace(scopes=node.scopes and tuple(map(paths.__getitem__, node.scopes)))
        for node in graph.nodes
    ]
    graph = replace(graph, nodes=nodes)
    return calls, Scopes(graph, exact_paths(graph, set(filter(None, calls))))


def _own_modules(block: Block, graph: Graph) -> Block:
    """Without a trace to go by, a stretch of nodes is a call, and its last tensor the result."""
    scopes, tensors = Scopes(graph, {}), tensors_of(block)
    stretches = [(path, nodes) for path, all_nodes in scopes.stretches.items() for nodes in all_nodes]
    stretches.sort(key=lambda it: (it[1][-1], -len(it[0])))
    results = [
        (path, [] if scopes.after(nodes) else scopes.leaving(nodes)[:1]) for path, nodes in stretches
    ] + [("", list(graph.results))]
    calls = [
        Call(path or "model", "", path, module=path, traits=MODULE | graph.traits) for path, _ in results
    ]
    slots = [
        replace(tensors[name], call=call, key=f"output.{at}")
        for call, (_, names) in enumerate(results)
        for at, name in enumerate(names)
        if name in tensors
    ]
    return replace(
        block, slots=Slots.of([*slots, *_damaged(block, tensors)]), calls=Calls.of(calls), graph=None
    )


def _damaged(block: Block, tensors: dict[str, Slot]) -> Iterator[Slot]:
    """Damage fails, whether or not a module would have shown it."""
    yield from (block.slots[row] for row in np.flatnonzero(block.slots.call < 0).tolist())
    yield from (replace(slot, call=-1, key=None, role=Role.NONE) for slot in tensors.values() if slot.problem)


class _Finder:
    def __init__(self, trace: Block, exported: Block, paths: list[str | None], scopes: Scopes) -> None:
        self.trace, self.exported, self.paths, self.scopes = trace, exported, paths, scopes
        self.tensors, self.used = tensors_of(exported), set[str]()
        self._likeness, self._has_edges = Likeness(), scopes.graph.has_edges
        self._slots: dict[tuple[int, Role], list[Slot]] = defaultdict(list)
        is_module = np.array([path is not None for path in paths] + [False])
        slots = trace.slots
        for row in np.flatnonzero(is_module[slots.call] & slots.shape.is_set & ~slots.scalar.is_set).tolist():
            slot = slots[row]
            self._slots[slot.call, slot.role].append(slot)
        by_path: dict[str | None, list[int]] = defaultdict(list)
        for call, path in enumerate(paths):
            by_path[path].append(call)
        self._roots = by_path[""][:1]
        self._nodes = {
            call: nodes
            for path, calls in by_path.items()
            if path
            for call, nodes in zip(calls, scopes.calls(path, len(calls)), strict=False)
        }
        self._folded_away = self._fold_norms()

    def blocks(self) -> tuple[Block, Block]:
        """The trace, and its calls once more with the graph's tensors."""
        chosen = {call: self._of_module(call, nodes) for call, nodes in self._nodes.items()}
        for call in self._roots:
            fed = self._choose(self._slots[call, Role.INPUT], self.scopes.fed())
            chosen[call] = [*fed, *self._of_model(call)]
        refuted = set() if self._has_edges else self._refuted(chosen)
        slots = []
        for place, (call, choice) in enumerate(sorted(chosen.items())):
            for ours, theirs in choice:
                self.used.add(theirs.name)
                excuse = _REFUTED if call in refuted else ""
                slots.append(replace(theirs, call=place, key=ours.key, role=ours.role, excuse=excuse))
        calls = with_calls(self.trace, np.array(sorted(chosen), int)).calls
        rounding = self.scopes.graph.traits
        calls = Calls.of([replace(call, site=NOWHERE, traits=MODULE | rounding) for call in calls])
        slots += _damaged(self.exported, self.tensors)
        found = replace(self.exported, slots=Slots.of(slots), calls=calls, graph=None)
        return self._with_excuses(chosen), found

    def _refuted(self, chosen: dict[int, _Choice]) -> set[int]:
        """Without edges, a call's last tensor may not be its result. Then none after it is as far off."""
        if not any(chosen[call] for call in self._roots):
            return set()
        outer = set(self.trace.calls.parent.tolist())
        unseen = [
            call
            for call, path in enumerate(self.paths)
            if path and call not in outer and call not in chosen and self._slots[call, Role.PARAMETER]
        ]
        is_partial = len(unseen) > len(self.scopes.graph.results)  # a result has lost its scope
        refuted, later = set(), 0.0
        for call in sorted(chosen, reverse=True):
            outputs = (pair for pair in chosen[call] if pair[0].role == Role.OUTPUT)
            distance = max((self._likeness.distance(*pair) for pair in outputs), default=0.0)
            is_alone = _FADING * later < distance if is_partial else later < _SAME
            if is_alone and _FAR < distance < math.inf and call not in self._roots:
                refuted.add(call)
            else:
                later = max(later, distance)
        return refuted

    def _with_excuses(self, chosen: dict[int, _Choice]) -> Block:
        """A call of which the graph shows nothing is not one that the export left out, so none to blame."""
        shown = [call for call, choice in chosen.items() if any(it.role == Role.OUTPUT for it, _ in choice)]
        slots = self.trace.slots
        is_unseen = (slots.role == Role.OUTPUT) & ~np.isin(slots.call, shown) & ~slots.excuse.is_set
        if not shown:
            return self.trace
        excuse = Coded(is_unseen.astype(np.int32), ["", _UNSEEN]).where(is_unseen, slots.excuse)
        return replace(self.trace, slots=replace(slots, excuse=excuse))

    def _fold_norms(self) -> set[object]:
        """An exporter folds a BatchNorm into the convolution before it, under the name of either.

        Both calls then get that node. Gives the tensors between them, which the graph never makes.
        """
        makers: dict[object, int] = {}
        lost = set()
        for call, op in enumerate(self.trace.calls.op.tolist()):
            for given in self._slots[call, Role.INPUT][:1] if "batchnorm" in op.lower() else ():
                maker = makers.get(_identity(given), call)
                if (call in self._nodes) != (maker in self._nodes) and self._is_one_product(call, maker):
                    self._nodes[call] = self._nodes[maker] = self._nodes.get(call) or self._nodes[maker]
                    lost.add(_identity(given))
            for slot in self._slots[call, Role.OUTPUT]:
                if (identity := _identity(slot)) is not None:
                    makers.setdefault(identity, call)
        return lost

    def _is_one_product(self, norm: int, maker: int) -> bool:
        ops = [self.scopes.graph.nodes[at].op.lower() for at in self._nodes.get(norm) or self._nodes[maker]]
        return not any("batchnorm" in op for op in ops) and any(
            word in op for op in ops for word in ("conv", "gemm", "matmul")
        )

    def _of_module(self, call: int, nodes: list[int]) -> _Choice:
        inputs, outputs = (
            [slot for slot in self._slots[call, role] if _identity(slot) not in self._folded_away]
            for role in (Role.INPUT, Role.OUTPUT)
        )
        leaving = self.scopes.leaving(nodes)
        if (
            not self._has_edges and len(outputs) == 1
        ):  # an earlier tensor could agree although the last is wrong
            leaving = [name for name in leaving if self._fits(outputs[0], name)][:1]
        made = self._choose(outputs, [*leaving, *self.scopes.after(nodes)], are_sure=self._has_edges)
        return [*self._choose(inputs, self.scopes.entering(nodes)), *made]

    def _of_model(self, call: int) -> _Choice:
        outputs = self._slots[call, Role.OUTPUT]
        if inner := self.scopes.calls("", 1):  # the exported model wraps the recorded one
            return self._choose(outputs, [*self.scopes.leaving(inner[0]), *self.scopes.after(inner[0])])
        results = [name for name in self.scopes.graph.results if name in self.tensors]
        if self._has_edges and len(outputs) == len(results) == len(self.scopes.graph.results):
            return [(ours, self.tensors[name]) for ours, name in zip(outputs, results, strict=True)]
        chosen = self._choose(outputs, results, are_sure=True)
        return chosen or [
            (ours, self.tensors[name]) for ours, name in zip(outputs, results[-1:], strict=False)
        ]

    def _fits(self, ours: Slot, name: str) -> bool:
        return name in self.tensors and self._likeness.fits(ours, self.tensors[name])

    def _choose(self, wanted: Sequence[Slot], names: Sequence[str], are_sure: bool = False) -> _Choice:
        """The most alike go first. Unless the candidates `are_sure`, only the first wanted may differ."""
        fitting = [(at, name) for at, ours in enumerate(wanted) for name in names if self._fits(ours, name)]

        def distance(pair: tuple[int, str]) -> float:
            return self._likeness.distance(wanted[pair[0]], self.tensors[pair[1]])

        chosen: dict[int, str] = {}
        for at, name in sorted(fitting, key=distance) if len(fitting) > 1 else fitting:
            is_free = at not in chosen and name not in chosen.values()
            if is_free and (are_sure or at == 0 or distance((at, name)) < _ALIKE):
                chosen[at] = name
        return [(wanted[at], self.tensors[name]) for at, name in sorted(chosen.items())]


def _identity(slot: Slot) -> object:
    return slot.tensor if slot.tensor >= 0 else slot.checksum or (slot.stats and slot.stats[:4])
