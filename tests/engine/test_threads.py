"""The parallel for. A barrier passes only if that many threads work at once."""

import multiprocessing
import threading

import pytest

from tcalc.engine.run.threads import run_in_threads


def meet(threads):
    barrier, met = threading.Barrier(threads, timeout=30), []

    def task(number):
        barrier.wait()
        met.append(threading.current_thread())

    run_in_threads(threads, lambda: task, threads)
    return met


def test_helpers_serve_many_runs():
    assert len({thread for _ in range(100) for thread in meet(3)}) < 50


def test_a_helper_can_have_helpers_of_its_own():
    barrier, met = threading.Barrier(2, timeout=30), []
    run_in_threads(2, lambda: lambda number: (barrier.wait(), met.extend(meet(3))), 2)
    assert len(met) == 6


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_helpers():
    meet(3)
    child = multiprocessing.get_context("fork").Process(target=meet, args=(3,))
    child.start()
    child.join()
    assert child.exitcode == 0
