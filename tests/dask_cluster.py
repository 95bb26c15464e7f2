"""A real Dask scheduler and worker processes, on loopback with free ports."""

import os
import subprocess
import sys
from contextlib import ExitStack

_SERVE = """
import asyncio, sys
from distributed import Scheduler, Worker
{prelude}
async def serve():
    async with {node}host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as node:
        print(node.address, flush=True)
        await asyncio.to_thread(sys.stdin.read)  # until the tests are gone, however they went
asyncio.run(serve())
"""
WITHOUT_PROBE_TUI = "sys.modules['probe_tui'] = None"


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self.scheduler, self.address = self._start("Scheduler(", WITHOUT_PROBE_TUI)

    def add_worker(self, prelude=""):
        return self._start(f"Worker({self.address!r}, nthreads=1, ", prelude)[0]

    def _start(self, node, prelude):
        process = subprocess.Popen(
            [sys.executable, "-c", _SERVE.format(node=node, prelude=prelude)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._folder,
            env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self._folder)},
        )
        self.enter_context(process)
        self.callback(process.kill)
        address = process.stdout.readline().strip()
        assert address.startswith("tcp://127.0.0.1:")
        return process, address
