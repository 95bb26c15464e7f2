"""How the command starts its workers, and what it leaves unimported. Each test needs a new process."""

import subprocess
import sys
import textwrap

import pytest
from builders import write_arrays

PRELUDE = """
import os, signal, sys, threading, time
from probe_tui.core.engine import pool

def is_copy(workers):
    return workers.submit(eval, "hasattr(__import__('__main__'), 'is_copy')").result()
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")


def output_of(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@on_linux
def test_a_forked_worker_is_isolated_watched_and_replaced():
    assert output_of("""
        pool.STALL_SECONDS = 0.2
        pool.start_early(3)
        with pool.local_pool(1) as workers:
            workers.submit(os.write, 1, b"this must garble nothing").result()
            workers.submit(signal.raise_signal, signal.SIGINT).result()
            for call in ((signal.raise_signal, signal.SIGSEGV), (os._exit, 7), (sum, range(1 << 60))):
                print(is_copy(workers), workers.submit(*call).exception())
            print(is_copy(workers))
    """) == [
        "True the worker process died (SIGSEGV)",
        "True the worker process died (exit status 7)",
        "True reading it used the CPU without progress, and was stopped; it may be damaged",
        "False",
    ]


@on_linux
def test_forked_workers_end_with_a_killed_parent_even_in_mid_job():
    assert output_of("""
        import ctypes
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: orphans come to this process
        if not os.fork():
            pool.start_early(2)
            workers = pool.local_pool(2)
            workers.submit(exec, f"import os; os.kill({os.getpid()}, 9); __import__('time').sleep(600)")
            time.sleep(600)
        print(sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(3)))
    """) == ["[-9, 1, 1]"]


def test_a_process_with_threads_is_not_forked():
    assert output_of("""
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
        pool.start_early(1)
        with pool.local_pool(1) as workers:
            print(is_copy(workers))
    """) == ["False"]


def test_opening_arrays_imports_no_reader_of_another_format(tmp_path):
    write_arrays(tmp_path, {"w": [1.0]})
    (modules,) = output_of("import probe_tui; probe_tui.open_run(sys.argv[1]); print(*sys.modules)", tmp_path)
    readers = "curves.source polygraphy.results printed.logs recsdk.runs rtp_llm.blocks sglang.dumper"
    assert "probe_tui.parsers.layouts.sglang" in modules.split()
    assert not {f"probe_tui.parsers.layouts.{name}" for name in readers.split()} & {*modules.split()}
