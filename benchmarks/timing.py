"""Wall-clock timing on CPUs and on asynchronous devices."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch


class Timing(NamedTuple):
    """Seconds per call: the median, minimum and maximum over the rounds."""

    median: float
    fastest: float
    slowest: float


def time_call(function: Callable[[], object]) -> float:
    """Return the seconds that one call of `function` takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_function(
    function: Callable[[], object],
    device: torch.device | str = "cpu",
    *,
    warmup_calls: int = 1,
    rounds: int = 5,
    round_seconds: float = 0.05,
) -> Timing:
    """Time `function` in rounds of consecutive calls, each lasting about `round_seconds` or one call.

    The device is synchronised only between rounds, as in a training loop, so the result is the larger of the
    host time and the device time. The warm-up calls, which compile kernels and fill caches, are not timed.
    """

    def time_round(call_count: int) -> float:
        _synchronize_device(device)
        start = time.perf_counter()
        for _ in range(call_count):
            function()
        _synchronize_device(device)
        return (time.perf_counter() - start) / call_count

    for _ in range(warmup_calls):
        function()
    first_seconds = time_round(1)
    calls_per_round = int(round_seconds / first_seconds)
    if calls_per_round > 1:
        seconds = [time_round(calls_per_round) for _ in range(rounds)]
    else:
        seconds = [first_seconds, *(time_round(1) for _ in range(rounds - 1))]
    return Timing(statistics.median(seconds), min(seconds), max(seconds))


def time_functions(
    functions: dict[Any, Callable[[], object]], rounds: int, repeats: int = 1
) -> dict[Any, Timing]:
    """Time `functions` round-robin, `repeats` times, so that a temporary slowdown affects all of them.

    Each repeat has its own warm-up, because a call is slower after another function has changed the heap.
    """
    timings: dict[Any, list[Timing]] = {name: [] for name in functions}
    for _ in range(repeats):
        for name, function in functions.items():
            timings[name].append(time_function(function, rounds=rounds))
    return {name: _combine_timings(repeated) for name, repeated in timings.items()}


def time_repeated_calls(function: Callable[[], object]) -> float:
    """Return the median seconds of at least 3 calls and 1 s in total, or fewer calls if they average 5 s."""
    timestamps = [time.perf_counter()]
    while True:
        function()
        timestamps.append(time.perf_counter())
        call_count = len(timestamps) - 1
        elapsed = timestamps[-1] - timestamps[0]
        if elapsed >= 1 and (call_count >= 3 or elapsed >= 5 * call_count):
            return statistics.median(end - start for start, end in pairwise(timestamps))


def time_cuda_kernels(function: Callable[[], object], call_count: int = 3) -> float:
    """Return the GPU seconds per call, excluding host time by queueing the calls behind a sleep kernel.

    A function that synchronises with the device cannot be queued, so its result still includes host time.
    """
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(20_000_000)  # Clock cycles: about 10 ms.
    start.record()
    for _ in range(call_count):
        function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / call_count


def capture_function(function: Callable[[], object]) -> Callable[[], None]:
    """Capture `function` as a CUDA graph, and return its replay. The caller must keep `function` alive."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()  # Compiles the kernels and creates the optimizer's state.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay


def _combine_timings(timings: list[Timing]) -> Timing:
    return Timing(
        median=statistics.median(timing.median for timing in timings),
        fastest=min(timing.fastest for timing in timings),
        slowest=max(timing.slowest for timing in timings),
    )


def _synchronize_device(device: torch.device | str) -> None:
    if torch.device(device).type != "cpu":
        torch.accelerator.synchronize(device)
