"""A long statistics dump whose only fault is in its first step, on the rank that is read last."""

import json
from pathlib import Path

from msprobe_synthetic import write_statistics
from msprobe_trace import Model

_LAYERS, _RANKS = 47, 8  # so that 100 steps take two cores about half a minute
_STATISTICS = ("Max", "Min", "Mean", "Norm")
FAULTY_MODULE = f"blocks.{_LAYERS // 2}.ln2"


def write_early_fault(root: Path, scale: float) -> dict[str, int]:
    facts = write_statistics(root, Model(_LAYERS), steps=max(2, round(100 * scale)), ranks=_RANKS)
    path = root / f"test/step0/rank{_RANKS - 1}/dump.json"
    dump = json.loads(path.read_text())
    calls, module = list(dump["data"]), f"Module.{FAULTY_MODULE}.LayerNorm.forward.0"
    for name in (calls[calls.index(module) - 1], module):  # its op ends just before it
        (output,) = dump["data"][name]["output"]
        output.update({statistic: output[statistic] * 0.9 for statistic in _STATISTICS})
    path.write_text(json.dumps(dump, indent=1))
    return {**facts, "faulty": 1}
