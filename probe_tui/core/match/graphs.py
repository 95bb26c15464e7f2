"""Pairs two dumps of one exported graph, each of which may hold only some of its tensors."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.by_name import pair_equal_keys
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.traces import in_rows
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import Coded, shared_codes
from probe_tui.parsers.model.graphs import GRAPH_INPUT, Edges, Graph, graph_trace
from probe_tui.parsers.model.slots import Role, Slot, Slots

_UNMARKED = "each run chooses which tensors of the graph it saves"


def tensors_of(block: Block) -> dict[str, Slot]:
    rows = np.flatnonzero(block.slots.role == Role.OUTPUT).tolist()
    return {slot.name: slot for slot in map(block.slots.__getitem__, rows)}


def have_like_names(golden: Graph, test: Graph, renames: Renames) -> bool:
    """Not so the graphs of two exporters, or two in which the exporter's counters have shifted."""
    ours, theirs = (
        {name: node.scopes[-1] for node in graph.nodes if node.scopes for name in node.outputs}
        for graph in (golden, test)
    )
    if not ours or not theirs or renames or set(ours.values()).isdisjoint(theirs.values()):
        return True
    shared = (ours.keys() & theirs.keys()) - set(golden.results)
    if not shared:  # without edges, they may be two choices of one graph's tensors
        return golden.has_loose_paths and test.has_loose_paths
    return all(ours[name] == theirs[name] for name in shared)


def pair_graphs(golden: Block, test: Block, renames: Renames) -> Pairing:
    assert golden.graph is not None
    assert test.graph is not None
    ours, theirs = tensors_of(golden), tensors_of(test)
    namesakes = {new: name for name in theirs if (new := renames.rename(name)) in ours}
    namesakes = {
        name: name for name in theirs if name in ours and renames.rename(name) not in ours
    } | namesakes
    backwards = {name: new for new, name in namesakes.items()}
    # One side's edges hold for both: if the test is wired otherwise, that is where it goes wrong.
    by_test = test.graph.has_edges and not golden.graph.has_edges
    if by_test:
        test_edges = _shared_edges(test.graph, set(backwards))
        edges = _translated(test_edges, backwards)
    else:
        edges = _shared_edges(golden.graph, set(namesakes))
        test_edges = _translated(edges, namesakes)
    made_from = {name for node in golden.graph.nodes for name in node.inputs}
    required = set(golden.graph.results) - made_from
    golden = _traced(golden, ours, edges, required | set(namesakes) if namesakes else set())
    test = _traced(test, theirs, test_edges, set(backwards))
    names = Coded.of((backwards.get(name) for name in test.calls.name.tolist()), None)
    partner = pair_equal_keys(*shared_codes(Coded.of(golden.calls.name.tolist(), None), names))
    pairing = in_rows(golden, test, partner, in_test_order=by_test)
    pairs = pairing.pairs
    is_lone = ((pairs.golden < 0) | (pairs.test < 0)) & (pairs.call >= 0)
    is_result = pairing.golden.name.map(required.__contains__)
    is_fed = pairing.golden_calls.op.map(GRAPH_INPUT.__eq__)[pairs.call]
    if (~is_lone & ~is_fed & (pairs.call >= 0)).any():
        pairs.excused[is_lone & ~is_result] = True
        pairs.note[is_lone & is_result] = "the test lacks this result of the model"
    return pairing


def _shared_edges(graph: Graph, shared: set[str]) -> Edges:
    return {name: used for name, used in graph.edges(shared).items() if name in shared}


def _translated(edges: Edges, names: dict[str, str]) -> Edges:
    return {names[name]: [names[it] for it in used] for name, used in edges.items()}


def _traced(block: Block, tensors: dict[str, Slot], edges: Edges, judged: set[str]) -> Block:
    assert block.graph is not None
    if judged:  # a mask's -inf in a tensor without a partner must not pass for an overflow
        tensors = {
            name: it if name in judged else replace(it, excuse=_UNMARKED) for name, it in tensors.items()
        }
    slots, calls = graph_trace(block.graph, tensors, edges)
    damaged = Slots.of([block.slots[row] for row in np.flatnonzero(block.slots.call < 0).tolist()])
    return replace(block, slots=slots.followed_by(damaged), calls=calls)
