"""What is measured. Each case states its own target."""

from collections.abc import Callable, Iterator

from programs import Setup
from results import Result

from cases import arrays, large_table, msprobe, paddle, scaling, small_files, start

CASES: dict[str, Callable[[Setup], Iterator[Result]]] = {
    case.__name__.replace("_", "-"): case
    for module in (msprobe, paddle, arrays, small_files, start, large_table, scaling)
    for case in module.CASES
}
