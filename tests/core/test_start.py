"""How the command starts its workers, and what it leaves unimported. Each test needs a new process."""

import json
import subprocess
import sys
import textwrap

import pytest
from builders import write_arrays

import probe_tui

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


@on_linux
def test_an_errand_gives_a_result_or_nothing_and_leaves_no_process():
    assert output_of("""
        from probe_tui.parsers.worker.errand import Errand

        def talkative():
            os.write(1, b"this must garble nothing")
            return os.getppid()

        for call in (talkative, lambda: 1 / 0, lambda: lambda: 0, lambda: os.kill(os.getpid(), 9)):
            with Errand(call) as errand:
                print({os.getpid(): "from a copy", None: "nothing"}[errand.result()])
        with Errand(lambda: time.sleep(600)):
            pass
        try:
            os.wait()
        except ChildProcessError:
            print("no process")
    """) == ["from a copy", "nothing", "nothing", "nothing", "no process"]


@on_linux
def test_an_errand_ends_with_a_killed_parent():
    assert output_of("""
        import ctypes
        from probe_tui.parsers.worker.errand import Errand

        def orphaned():
            os.kill(os.getppid(), 9)
            time.sleep(60)
            os._exit(7)

        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
        if not os.fork():
            Errand(orphaned).result()
        print(sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(2)))
    """) == ["[-9, 1]"]


@on_linux
def test_the_first_screen_takes_no_numpy_and_nothing_on_it_moves_afterwards(sample_pair):
    script = """
        import json
        from probe_tui.tui import opening
        choices = {"jobs": 1, "noise": None, "scheduler": None}
        opened = opening.open_for_explorer(opening.Arguments(sys.argv[1:], None, "", choices))
        from probe_tui.tui.app import Explorer

        def look():
            seen.append(("numpy" in sys.modules, [s.text for s in app.screen._compositor.render_strips()]))

        async def pilot(pilot):
            await app.filled_in.wait()
            await pilot.pause()
            look()
            app.exit()

        seen, app = [], Explorer(opened._replace(make_scan=lambda: look() or opened.make_scan()))
        app.run(headless=True, size=(100, 30), auto_pilot=pilot)
        print(json.dumps(seen))
    """
    (had_numpy, first), (_, filled) = json.loads(output_of(script, *sample_pair)[0])
    assert not had_numpy
    assert all(word in "\n".join(first) for word in ("Reading…", "run_b", "step 1", "rank 1"))
    assert "1 Diff" in "\n".join(filled)
    changed = {a for lines in zip(first, filled, strict=True) for a, b in zip(*lines, strict=True) if a != b}
    assert changed <= set(" ─━")  # titles are written into the frames


def test_the_version_names_the_loop_and_only_that_flag_imports_it(monkeypatch):
    monkeypatch.setenv("PROBE_TUI_LOOP", "numpy")
    script = """
        from probe_tui.tui.cli import main
        main(sys.argv[1:], standalone_mode=False)
        print("numpy" in sys.modules)
    """
    version, loop, _ = output_of(script, "--version")
    assert version == f"probe-tui, version {probe_tui.__version__}" and loop.startswith("NumPy loop; ")
    assert output_of(script, "--help")[-1] == "False"
    monkeypatch.delenv("PROBE_TUI_LOOP")
    assert output_of(script, "--version")[1:2] == output_of(
        "from probe_tui.core.measure import native; print(native.describe())"
    )


def test_the_quick_exit_keeps_the_status_the_output_and_the_exit_handlers(sample_pair):
    script = """
import atexit
from probe_tui.tui import cli
cli.replace_closed_streams = lambda: atexit.register(print, "handled", end="")
cli.main()
"""
    command = [sys.executable, "-c", script, *sample_pair, "--step", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1 and done.stdout.endswith("failing rows\nhandled")
