"""Runs single torch calls, and writes them as msprobe would."""

import json

import pytest

import probe_tui

torch = pytest.importorskip("torch", reason="replay needs torch: pip install 'probe-tui[torch]'")

NAMESPACES = {"Functional": torch.nn.functional, "Torch": torch, "Tensor": torch.Tensor}


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


class Dump:
    def __init__(self, path):
        self.path, self.data, self.files = path, {}, 0
        self.folder = path / "step0" / "rank0"
        (self.folder / "dump_tensor_data").mkdir(parents=True)

    def call(self, op, *args, output=None, spoil=lambda result: result, **kwargs):
        """`output` is recorded in the place of making the call. Returns the call's name."""
        name = f"{op}.{sum(key.startswith(op + '.') for key in self.data)}.forward"
        entry = {"input_args": self._describe(args), "input_kwargs": self._describe(kwargs)}
        if output is None:
            namespace, _, function = op.partition(".")
            output = spoil(getattr(NAMESPACES[namespace], function)(*args, **kwargs))
        entry["output"] = self._describe(output if isinstance(output, tuple) else [output])
        self.data[name] = entry
        return name

    def write(self):
        content = {"task": "tensor", "level": "L1", "framework": "pytorch", "data": self.data}
        (self.folder / "dump.json").write_text(json.dumps(content))
        return self.path

    def replay(self, **options):
        return probe_tui.compare(self.write(), replay=True, jobs=0, **options)

    def _describe(self, value):
        if isinstance(value, tuple | list):
            return [self._describe(item) for item in value]
        if isinstance(value, dict):
            return {key: self._describe(item) for key, item in value.items()}
        if isinstance(value, torch.dtype):
            return {"type": "torch.dtype", "value": str(value)}
        if isinstance(value, slice):
            return {"type": "slice", "value": [value.start, value.stop, value.step]}
        if not isinstance(value, torch.Tensor):
            return None if value is None else {"type": type(value).__name__, "value": value}
        self.files += 1
        torch.save(value.clone(), self.folder / "dump_tensor_data" / f"{self.files}.pt")
        leaf = {"type": "torch.Tensor", "dtype": str(value.dtype), "shape": list(value.shape)}
        return leaf | {"data_name": f"{self.files}.pt"}
