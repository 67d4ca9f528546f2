"""Thread counts apply to one thread inside one context, and do not affect the rest of the program."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from cograph.ops import openmp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP only on Linux")


def test_thread_count_is_thread_local_and_restored_after_an_error(two_threads):
    expected_info = torch.__config__.parallel_info()
    with pytest.raises(ZeroDivisionError), openmp.use_threads(1), ThreadPoolExecutor(1) as executor:
        assert torch.get_num_threads() == 1
        assert "max_threads() : 2" not in torch.__config__.parallel_info()
        assert executor.submit(torch.get_num_threads).result() == 2
        raise ZeroDivisionError
    assert torch.__config__.parallel_info() == expected_info


def test_idle_team_exceeds_the_cpu_count_and_exits_with_the_context(monkeypatch):
    run_team = openmp.run_team
    team_started = threading.Event()
    thread_ids = set()

    def record_team(function, num_threads):
        run_team(lambda: thread_ids.add(threading.get_native_id()), num_threads)
        team_started.set()

    monkeypatch.setattr(openmp, "run_team", record_team)
    with openmp.use_threads(1):
        assert not thread_ids
    with openmp.use_threads(2):
        assert team_started.wait(30)
        assert len(thread_ids) > len(os.sched_getaffinity(0))
        assert thread_ids <= {thread.id for thread in psutil.Process().threads()}
    assert not thread_ids & {thread.native_id for thread in threading.enumerate()}
