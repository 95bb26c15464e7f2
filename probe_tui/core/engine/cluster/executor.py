"""A Dask client behind the `concurrent.futures.Executor` interface.

Dask's own executor blocks while it connects and closes, and waits for ever once the last worker is gone.
"""

import asyncio
import itertools
import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from typing import Any

from probe_tui.core.engine.cluster.remote import OTHER_VERSION, RemoteCall
from probe_tui.core.engine.version import code_version
from probe_tui.parsers.errors import DumpError, FatalError, describe
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.worker.serve import WorkerError

CONNECT_SECONDS = 10.0  # for the scheduler, and again for its first worker
PATIENCE_SECONDS = 60.0  # for an answer, or for a replacement of the last worker
_POLL_SECONDS = 0.5
_CLOSE_SECONDS = 0.5
_JOBS_PER_THREAD = 2  # one runs while the other travels


class ClusterError(FatalError):
    """The cluster cannot be reached or used, or was lost."""


class ClusterExecutor(Executor):
    """Connects in the background. If that fails, or the cluster is lost, every call raises ClusterError."""

    def __init__(self, address: str, dumps: Sequence[Run]) -> None:
        self._address = address
        self._landmarks = tuple(path for run in dumps for path in _landmarks(run))
        self._formats = tuple({(run.format, run.format_version) for run in dumps if run.format_version})
        self._worker_threads = 1
        self._pending: set[Future[Any]] = set()
        self._error: ClusterError | None = None
        self._lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._calls: asyncio.Queue[tuple[Future[Any], bytes]] = asyncio.Queue()
        self._session = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run_loop, name="cluster", daemon=True)
        self._thread.start()

    def capacity(self) -> int:
        """How many calls keep the workers busy. It follows the cluster as that grows and shrinks."""
        return _JOBS_PER_THREAD * self._worker_threads

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        packed = pickle.dumps((fn, args, kwargs), pickle.HIGHEST_PROTOCOL)
        with self._lock:
            if self._error is not None:
                raise self._error
            self._pending.add(future)
            self._loop.call_soon_threadsafe(self._calls.put_nowait, (future, packed))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Leaves the cluster running. It drops the tasks of a client that is gone."""
        self._fail("was disconnected")
        if wait:
            self._thread.join(_CLOSE_SECONDS)

    def _run_loop(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._session)
        self._fail("was lost")
        if leftovers := asyncio.all_tasks(self._loop):
            for task in leftovers:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(leftovers, timeout=CONNECT_SECONDS))
        self._loop.close()

    def _fail(self, problem: str, ending: bool = False) -> None:
        """A session that is `ending` by itself is left to close its client."""
        with self._lock:
            if self._error is not None:
                return
            self._error = ClusterError(f"the cluster at {self._address} {problem}")
            for future in self._pending:
                future.set_exception(self._error)
            self._pending.clear()
            if not ending:
                self._loop.call_soon_threadsafe(self._session.cancel)

    async def _serve(self) -> None:
        try:
            from distributed import Client
        except ImportError:
            self._fail("needs Dask here: pip install 'probe-tui[cluster]'")
            return
        client: Any = None
        connected = False
        try:
            connect: Any = Client
            client = connect(self._address, asynchronous=True, set_as_default=False, timeout=CONNECT_SECONDS)
            await client
            connected = True
            await self._await_workers(client, CONNECT_SECONDS)
            await self._check_workers(client)
            await asyncio.gather(self._dispatch(client), self._watch(client))
        except ClusterError as error:
            self._fail(str(error), ending=True)
        except Exception as error:  # noqa: BLE001 - a bad address or a broken connection fails in many ways
            unreached = f"cannot be reached ({describe(error)}); give the address that dask scheduler prints"
            self._fail(f"was lost ({describe(error)})" if connected else unreached, ending=True)
        finally:
            if client is not None:
                with suppress(Exception):
                    await client.close()

    async def _await_workers(self, client: Any, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not (threads := await asyncio.wait_for(client.nthreads(), PATIENCE_SECONDS)):
            if time.monotonic() > deadline:
                raise ClusterError(f"has no workers; start some with: dask worker {self._address}")
            await asyncio.sleep(_POLL_SECONDS)
        self._worker_threads = sum(threads.values())

    async def _watch(self, client: Any) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._await_workers(client, PATIENCE_SECONDS)

    async def _check_workers(self, client: Any) -> None:
        """Fail now, and not when a job first lands on the wrong worker."""
        asking = client.run(pickle.loads, self._wrapped(b""), on_error="return")
        with suppress(asyncio.TimeoutError):  # a dying worker does not answer
            for worker, outcome in (await asyncio.wait_for(asking, CONNECT_SECONDS)).items():
                if problem := _unfitness(outcome):
                    raise ClusterError(f"has a worker, {worker}, that {problem}")

    async def _dispatch(self, client: Any) -> None:
        running = set()  # the loop holds its tasks only weakly
        while True:
            task = asyncio.create_task(self._call(client, *await self._calls.get()))
            running.add(task)
            task.add_done_callback(running.discard)

    async def _call(self, client: Any, future: Future[Any], packed: bytes) -> None:
        from distributed import KilledWorker

        try:
            outcome = await client.submit(
                pickle.loads, self._wrapped(packed), key=f"probe-{uuid.uuid4().hex}"
            )
            if outcome[0] == "done":
                outcome = "done", pickle.loads(outcome[1])
        except KilledWorker:
            outcome = "failed", WorkerError("the worker process died")
        except (CancelledError, asyncio.CancelledError):
            self._fail("was lost, or its tasks were cancelled")
            return
        except Exception as error:  # noqa: BLE001 - a job's own errors come as outcomes
            outcome = error
        if problem := _unfitness(outcome):
            self._fail(f"has a worker that {problem}")
        elif isinstance(outcome, Exception):
            self._fail(f"was lost ({describe(outcome)})")
        else:
            self._settle(future, *outcome)

    def _settle(self, future: Future[Any], status: str, result: Any) -> None:
        with self._lock:
            if future in self._pending:
                self._pending.remove(future)
                if status == "done":
                    future.set_result(result)
                else:
                    future.set_exception(result)

    def _wrapped(self, packed: bytes) -> bytes:
        return pickle.dumps(RemoteCall(code_version(), self._landmarks, self._formats, packed))


def _unfitness(outcome: Any) -> str:
    if isinstance(outcome, ImportError):
        return f"lacks this version of probe-tui ({outcome}); install it there"
    if isinstance(outcome, AttributeError | TypeError):  # its `answer` is not ours
        return OTHER_VERSION
    return str(outcome[1]) if isinstance(outcome, tuple | list) and outcome[0] == "unfit" else ""


def _landmarks(run: Run) -> Iterator[str]:
    """The dump and a file in it, since an empty mount point has the right path too."""
    yield str(run.path)
    with suppress(OSError, DumpError):
        files = itertools.islice((file for source in run.sources[:1] for file in source.files()), 1)
        yield from (str(file) for file in files if os.access(file, os.R_OK))
