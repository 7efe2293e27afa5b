"""The time and the memory that a piece of work takes, and what it ran on."""

import os
import platform
import statistics
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import torch

from d3gu_ext.ops.phases import clock

_ENOUGH_SECONDS = 2
_LONG_SECONDS = 5


class Timing(NamedTuple):
    first: float  # seconds of the first call
    warm: float  # the median of the later ones


def time_calls(work: Callable[[], object], device: torch.device) -> Timing:
    """It repeats `work` for about two seconds. Nothing compiles on a CPU, so there one long call is enough."""
    seconds: list[float] = []
    while sum(seconds[1:]) < _ENOUGH_SECONDS:
        start = clock(device)
        work()
        seconds.append(clock(device) - start)
        if device.type == "cpu" and seconds[0] > _LONG_SECONDS:
            break
    return Timing(seconds[0], statistics.median(seconds[1:] or seconds))


def peak_bytes(work: Callable[[], object], device: torch.device) -> int | None:
    """The most that `work` holds in tensors of its own at any time; None on a device that does not tell."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu":
        return None
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler prints its own progress
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events if event.name() == "[memory]"), initial=0))


def hardware(device: torch.device) -> str:
    name = f"{torch.get_num_threads()} threads on {platform.machine()}" if device.type == "cpu" else device.type
    return f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else name}, torch {torch.__version__}"
