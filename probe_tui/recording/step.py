"""Gathers the calls of one step, and writes them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from probe_tui.recording import graph
from probe_tui.recording.calls import CallList, RecordedCall
from probe_tui.recording.gradients import GradientHooks
from probe_tui.recording.settings import current_autocast, run_settings
from probe_tui.recording.sites import Sites
from probe_tui.recording.step_file import StepFile
from probe_tui.recording.tensors import TensorTable, unobserved
from probe_tui.recording.values import Encoder


class Begun(NamedTuple):
    """What must be known from before a call."""

    call: RecordedCall
    inputs: dict[graph.Edge, graph.GradientSlot]
    first_node: int


class Step:
    def __init__(
        self, path: Path, statistics_only: bool, start_step: int, note_gradient: Callable[[], None]
    ) -> None:
        self._file = StepFile(path, start_step)
        self._table = TensorTable(self._file, statistics_only)
        self._calls = CallList()
        self._sites = Sites()
        self._lock = RLock()  # autograd runs hooks in a thread for each device
        self._gradients = GradientHooks(self._calls, self._table, self._lock, note_gradient)
        self._autocasts: set[str] = set()
        # The calls that an exception has left. Keeping the exception itself would keep its tensors alive.
        self._raised: list[tuple[RecordedCall, type[BaseException], int]] = []
        self._is_over = False

    def begin_call(self, call: RecordedCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Begun:
        with self._lock, unobserved():
            encoder = Encoder(self._table)
            call.content["stack"] = self._sites.current()
            call.content["input"] = encoder.encode(list(args), "input")
            if kwargs:
                call.content["kwargs"] = encoder.encode_fields(kwargs, "kwargs")
            if autocast := current_autocast():
                call.content["autocast"] = autocast
                self._autocasts.add(autocast)
            inputs = graph.input_edges(encoder.tensors) if torch.is_grad_enabled() else {}
            return Begun(call, inputs, graph.next_node_number())

    def run_call(
        self, begun: Begun, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        try:
            return run(*args, **kwargs)
        except BaseException as error:
            self._raised.append((begun.call, type(error), id(error)))
            raise

    def end_call(
        self, begun: Begun, result: Any, parameters: Mapping[str, Tensor], borrowed: Mapping[str, Tensor]
    ) -> None:
        """Of the `borrowed` parameters, which the call may not have used, only the gradients are recorded."""
        with self._lock, unobserved():
            if self._is_over:  # the call itself ended the step
                return
            call, encoder = begun.call, Encoder(self._table)
            is_several = isinstance(result, tuple | list)
            call.content["output"] = encoder.encode(list(result) if is_several else [result], "output")
            if call.kind == "op" and not encoder.tensors:
                return
            if parameters:
                call.content["parameters"] = Encoder(self._table).encode_fields(parameters, "parameters")
            if graph.backward_pass() < 0:
                self._calls.add(call)
            else:
                call = self._calls.add_recomputed(call)
            self._gradients.watch_parameters(call, parameters, borrowed)
            if not torch.is_inference_mode_enabled():
                self._gradients.watch_call(call, begun.inputs, encoder.tensors, begun.first_node)

    def note_gathered(self, weights: Mapping[int, Tensor]) -> None:
        """The `gathered_parameters` of a module that has just returned, and holds only its shards again."""
        self._gradients.gathered |= weights

    def watch_unseen(self, call: RecordedCall, parameters: Mapping[str, Tensor], is_used: bool) -> None:
        """`call` stands for one inside compiled code. It is not listed, but names the gradients."""
        with self._lock, unobserved():
            self._gradients.watch_parameters(call, *((parameters, {}) if is_used else ({}, parameters)))

    def save(self, call: RecordedCall, value: object) -> None:
        with self._lock, unobserved():
            output = Encoder(self._table).encode(value, "output")
            call.content = {"stack": self._sites.current(), "output": output}
            self._calls.add(call)

    def fill_call(self, call: RecordedCall, **fields: Mapping[Any, Any]) -> None:
        """Reads these named values now, for a call that is neither a module's nor an op's."""
        with self._lock, unobserved():
            if "stack" not in call.content:
                call.content["stack"] = self._sites.current()
            for field, values in fields.items():
                call.content.setdefault(field, {}).update(Encoder(self._table).encode_fields(values, field))

    def add_call(self, call: RecordedCall, **fields: Mapping[Any, Any]) -> None:
        """Likewise, and lists the call, which has its name already."""
        with self._lock:
            self.fill_call(call, **fields)
            self._calls.add_named(call)

    def finish(self, model: nn.Module, options: Mapping[str, str], error: BaseException | None) -> bool:
        """`error` is what cut it short, if anything. Returns whether there was anything to write."""
        with self._lock, unobserved():
            for call, *raised in self._raised:
                if raised == [type(error), id(error)]:  # its inputs may be what raised it
                    self._calls.add(call)
            if not self._calls:
                return False
            self._gradients.store_partial_sums()
            trace = {
                "settings": run_settings(model, self._autocasts) | dict(options),
                "frames": self._sites.frames,
                "stacks": list(self._sites.stacks),
                "tensors": self._table.entries,
                "calls": self._calls.entries(),
            }
            self._file.finish(trace | ({} if error is None else {"cut_short": type(error).__name__}))
            return True

    def close(self) -> None:
        with self._lock:
            self._is_over = True
            self._gradients.remove()
            self._file.discard()
