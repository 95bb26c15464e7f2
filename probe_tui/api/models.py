"""`compare_models`: a forward pass of two live PyTorch models, recorded and compared."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from probe_tui.api.comparing import compare
from probe_tui.api.comparison import Comparison
from probe_tui.api.free_memory import free_memory
from probe_tui.api.scratch import Scratch, title
from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.parsers.layouts.memory import HeldRun
from probe_tui.parsers.registry import open_run

_ROOM_PER_COPY = 2  # the weights, and as much again for the pass


def compare_models(
    golden: Any,
    test: Any,
    x: Any,
    *,
    test_inputs: Any = None,
    noise: Any = True,
    modules: str | Iterable[str] | None = None,
    ops: bool = False,
    **keywords: Any,
) -> Comparison:
    """Compare a forward pass of two `torch.nn.Module`s, and leave both as they were.

    `x` is a tensor, a tuple of arguments or a dict of keywords; the test gets `test_inputs` if they differ.
    If the test has a coarser dtype, a copy of golden in that dtype measures the noise, unless `noise` is
    False or a run. `modules` and `ops` go to `record`, and the other keywords to `compare`.
    """
    inspect.signature(compare).bind(golden, test, **keywords)  # a misspelt keyword fails before the passes
    try:
        from probe_tui.recording import passes
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "torch":
            raise
        raise ProbeError("compare_models needs PyTorch: pip install 'probe-tui[torch]'") from None
    passes.require_model("golden", golden)
    passes.require_model("test", test)
    patterns = modules if modules is None or isinstance(modules, str) else list(modules)

    with Scratch() as scratch:

        def run(side: str, model: Any, inputs: Any) -> HeldRun:
            folder = scratch.new_folder()
            passes.record_pass(model, inputs, folder, modules=patterns, ops=ops)
            if not any(folder.rglob("*.h5")):
                raise ProbeError(
                    f"no call of {side} could be recorded, as happens under torch.compile; "
                    "compare the results instead: compare(golden(x), test(x))"
                )
            return replace(HeldRun(**vars(open_run(folder, "recording"))), path=title(side, model))

        golden_run = run("golden", golden, x)
        test_run = run("test", test, x if test_inputs is None else test_inputs)
        if noise is True and not keywords.get("replay") and (dtype := passes.coarser_dtype(golden, test)):
            noise, notice = _try_noise(
                lambda: run("noise", passes.copy_in(dtype, golden, test), x),
                passes.bytes_on_host(golden, dtype),
                str(dtype).removeprefix("torch."),
            )
            golden_run = replace(golden_run, notices=[*golden_run.notices, notice])
        noise_run = None if noise is None or isinstance(noise, bool) else scratch.run_of("noise", noise)
        return Comparison(compare(golden_run, test_run, noise=noise_run, **keywords)._scan, scratch)


def _try_noise(run: Callable[[], HeldRun], size: int, dtype: str) -> tuple[HeldRun | None, str]:
    """The run if it can be had, and a notice about golden either way."""
    try:
        if _ROOM_PER_COPY * size <= free_memory():
            return replace(
                run(), is_stand_in=True
            ), f"was also run in {dtype}, and that run's noise sets the budgets"
        why = "too little memory is free"
    except Exception as error:  # noqa: BLE001 - a full device, or a model that cannot run in that dtype
        why = describe(error)
    return None, f"could not be run in {dtype} to measure the noise ({why}); the default budgets apply"
