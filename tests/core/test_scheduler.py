import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from probe_tui.core.engine.pool import local_pool, usable_cores
from probe_tui.core.engine.scheduler import JOB_ELEMENTS, Job, Scheduler
from probe_tui.core.measure.cores import cores
from probe_tui.parsers.worker.serve import WorkerError


@dataclass
class Echo(Job):
    step: int
    rank: int
    words: tuple[str, ...] = ()

    def run(self):
        if "poison" in self.words:
            raise WorkerError("the worker process died")
        return self.words or (self.step, self.rank)

    def failed(self, reason):
        return (reason,)

    def split(self):
        return [Echo(self.step, self.rank, (word,)) for word in self.words]


def drain(jobs, follow_ups=(), focus=(None, None)):
    delivered = []
    with ThreadPoolExecutor(1) as executor:
        scheduler = Scheduler(executor, 1)
        for job in (*jobs, *follow_ups):
            scheduler.add(job, delivered.append, follow_up=job in follow_ups)
        scheduler.focus(*focus)
        while not scheduler.idle:
            scheduler.step(None)
    return delivered


@dataclass
class Sized(Echo):
    elements: int = JOB_ELEMENTS

    def run(self):
        return cores.get()


@pytest.mark.parametrize(
    ("sizes", "shares"),
    [((100, 1), [8, 1]), ((1, 1), [4, 4]), ((30, 10, 10), [5, 2, 2]), ((1,) * 8, [1] * 8)],
)
def test_a_job_gets_the_share_of_the_cores_that_it_has_of_the_work(sizes, shares):
    delivered = []
    with ThreadPoolExecutor(1) as executor:
        scheduler = Scheduler(executor, 9, core_count=8)
        for size in sizes:
            scheduler.add(Sized(0, 0, elements=size * JOB_ELEMENTS), delivered.append)
        while not scheduler.idle:
            scheduler.step(None)
    assert delivered == shares


def test_early_steps_go_first_and_within_them_follow_ups():
    assert drain([Echo(1, 0), Echo(0, 0)], [Echo(1, 1), Echo(0, 1)]) == [(0, 1), (0, 0), (1, 1), (1, 0)]


def test_what_the_user_looks_at_goes_before_all_else():
    assert drain([Echo(0, 0), Echo(1, 0), Echo(1, 1)], focus=(1, 1)) == [(1, 1), (0, 0), (1, 0)]


def test_the_earliest_step_moves_on_only_when_its_last_job_is_delivered():
    with ThreadPoolExecutor(1) as executor:
        scheduler, seen = Scheduler(executor, 2), []
        for job in (Echo(4, 0), Echo(3, 0), Echo(3, 1)):
            scheduler.add(job, lambda _: None)
        while not scheduler.idle:
            scheduler.step(None)
            seen.append(scheduler.earliest_step)
    assert seen == [3, 4, None]


def test_a_crash_costs_only_the_piece_that_causes_it():
    assert drain([Echo(0, 0, ("a", "poison", "b"))]) == [("a",), ("the worker process died",), ("b",)]


def test_a_worker_survives_an_error_and_is_replaced_when_it_dies():
    with local_pool(1) as pool:
        first = pool.submit(os.getpid).result()
        with pytest.raises(WorkerError, match="ValueError"):
            pool.submit(int, "x").result()
        pool.submit(print, "this must not garble the pipe", flush=True).result()
        assert pool.submit(os.getpid).result() == first
        with pytest.raises(WorkerError, match="exit status 7"):
            pool.submit(os._exit, 7).result()
        second = pool.submit(os.getpid).result()
    assert second not in (first, os.getpid())
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)


def test_a_container_quota_limits_the_cores(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert usable_cores(tmp_path) == 1
