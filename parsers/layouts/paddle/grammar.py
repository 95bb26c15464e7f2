"""The grammar of what follows `[PRECISION]` in a line."""

import math
import re

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.paddle.sites import Site, make_site
from probe_tui.parsers.model.slots import HAS_INF, HAS_NAN, HAS_POSITIVE_INF, Stats, nonfinite_bits

MAX_ENTRY_CHARS = 4096  # real ones stay under 400

# Only a whole %e passes, since the start of a cut number is a number too.
_FIGURE = re.compile(r"(-?[0-9]\.[0-9]+[eE][-+][0-9]{2,3}|[-+]?(?i:inf|nan))(?:\(ind\))?(?![\w.])")
_COUNT = re.compile(r"[0-9]{1,19}")
_FIELD = re.compile(r", *(\w+)=([^,]*)")


def split_entry(entry: str) -> tuple[str, Stats]:
    """The text from `in [` to the element count, and the figures after it."""
    if len(entry) > MAX_ENTRY_CHARS:
        raise DumpError(f"the line is longer than {MAX_ENTRY_CHARS:,} characters")
    head, found, tail = entry.rpartition("], numel=")
    start = head.find("in [")
    numel = tail.partition(",")[0]
    if not found or start < 0 or not _COUNT.fullmatch(numel):
        raise DumpError("the line is cut or garbled: it names no tensor and numel")
    fields = dict(reversed(_FIELD.findall(tail)))
    high, low, mean = (_figure(fields, name) for name in ("max", "min", "mean"))
    (nans, has_nan), (infs, has_inf) = _tally(fields, "nan"), _tally(fields, "inf")
    if "[ERROR]" in head[:start] and not (has_nan or has_inf):
        raise DumpError("the line is garbled: an error without a NaN or Inf")
    # The counts decide: max and min skip NaNs, or are NaN and hide an infinity's sign.
    signs = nonfinite_bits(low, high) & HAS_INF or HAS_POSITIVE_INF
    bits = (HAS_NAN if has_nan else 0) | (signs if has_inf else 0)
    zeros = _count(fields, "num_zero") if "num_zero" in fields else math.nan
    return f"{head[start:]}{found}{numel}", Stats(low, high, mean, math.nan, bits, nans, infs, zeros)


def parse_words(words: str) -> Site:
    """`check_numerics` takes any text as op and tensor, so only the field names can split them."""
    inside, _, numel = words.removeprefix("in [").rpartition("], numel=")
    inside, has_dtype, dtype = inside.rpartition(", dtype=")
    device, has_op, inside = f", {inside}".partition(", op=")
    op, has_tensor, tensor = inside.partition(", tensor=")
    if not (has_dtype and has_op and has_tensor):
        raise DumpError("the line is garbled: it lacks op, tensor or dtype")
    site = make_site(device, op, tensor, dtype, int(numel))
    if site.dtype not in ("float16", "bfloat16", "float32", "float64") and "float8" not in site.dtype:
        site = make_site(device, op, tensor, "", int(numel))  # read as a name, it would be judged exactly
    return site


def _figure(fields: dict[str, str], name: str) -> float:
    if match := _FIGURE.match(fields.get(name, "")):
        return float(match[1])
    raise DumpError(f"the line is cut or garbled: no whole {name}")


def _count(fields: dict[str, str], name: str) -> int:
    if _COUNT.fullmatch(text := fields.get(name, "0")):
        return int(text)
    raise DumpError(f"the line is garbled: {name} is no count")


def _tally(fields: dict[str, str], what: str) -> tuple[float, bool]:
    """How many, and whether any. Old versions print only the latter."""
    if _count(fields, f"find_{what}"):
        return math.nan, True
    found = _count(fields, f"num_{what}")
    return found, found > 0
