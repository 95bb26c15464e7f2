"""`compare`: from the runs and the keywords to a finished scan."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import probe_tui
from probe_tui.api.scratch import Scratch
from probe_tui.core.engine.scan import Scan
from probe_tui.core.options import AnyPath, make_options
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.memory import HeldRun


def compare(
    golden: Any,
    test: Any = None,
    *,
    steps: str | int | Iterable[int] | None = None,
    ranks: str | int | Iterable[int] | None = None,
    categories: str | Iterable[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    loss_scale: float | None = None,
    noise: Any = None,
    maps: AnyPath | Iterable[AnyPath] = (),
    jobs: int | None = None,
    cache: bool | AnyPath = False,
    scheduler: str | None = None,
    replay: bool = False,
    pair: str = "auto",
    replicas: bool = False,
    raw_dtype: object = None,
    progress: Callable[[float], None] | None = None,
) -> "probe_tui.Comparison":
    """Compare two runs, or examine one. The keywords mean what the command line's flags do.

    A run is a path, a `Run`, an array, or dicts, lists, tuples and dataclasses of arrays.
    `cache` is True for the user's cache folder, or another folder.
    `progress` is called now and then with the share that is done. Raises ProbeError if no row can be judged.
    """
    with Scratch() as scratch:
        given = {"golden": golden, "test": test, "noise": noise}
        runs = {side: scratch.run_of(side, run) for side, run in given.items() if run is not None}
        if "golden" not in runs:
            raise ProbeError("golden is None; give a path, an array or a dict of arrays")
        is_held = any(isinstance(run, HeldRun) for run in runs.values())
        if is_held and scheduler is not None:
            raise ProbeError("a cluster cannot read what is in this process's memory; leave out scheduler")
        options = make_options(
            steps=steps,
            ranks=ranks,
            categories=categories,
            rtol=rtol,
            atol=atol,
            precision=precision,
            loss_scale=loss_scale,
            noise=runs.get("noise"),
            maps=maps,
            jobs=jobs,
            cache=not is_held and cache,
            scheduler=scheduler,
            replay=replay,
            pair=pair,
            replicas=replicas,
            raw_dtype=raw_dtype,
        )
        scan = Scan(runs["golden"], runs.get("test"), options).start()
        with closing(scan):
            # Judging and reporting are imported only now, while the workers read.
            from probe_tui.api.comparison import Comparison

            scan.wait(None if progress is None else lambda state: progress(state.fraction))
        if scan.results.why_inconclusive:
            raise ProbeError(_why_nothing_was_judged(scan))
        return Comparison(scan, scratch)


def _why_nothing_was_judged(scan: Scan) -> str:
    results = scan.results
    chosen = scan.options.categories
    if (
        chosen
        and scan.categories
        and chosen.isdisjoint(map(str.lower, scan.categories))
        and not len(results.table)
    ):
        return f"no row is in the chosen category; the dumps have {', '.join(sorted(scan.categories))}"
    if len(results.table) or scan.options.replay or scan.options.replicas:
        return results.why_inconclusive
    if scan.options.steps or scan.options.ranks:
        return "the chosen steps and ranks hold no tensors; leave out --step and --rank to see what there is"
    return results.why_inconclusive + "".join(f"; {notice}" for notice in results.notices[:2])
