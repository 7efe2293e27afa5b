"""Named phases of a sampler, which `d3gu-run bench` times. Otherwise they do nothing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_watch: ContextVar[tuple[torch.device, dict[str, float]] | None] = ContextVar("watch", default=None)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Also a decorator. Phases must not nest."""
    if (watch := _watch.get()) is None:
        yield
        return
    device, seconds = watch
    start = clock(device)
    yield
    seconds[name] = seconds.get(name, 0) + clock(device) - start


@contextmanager
def timed_phases(device: torch.device) -> Iterator[dict[str, float]]:
    """The seconds in each phase of the block."""
    seconds: dict[str, float] = {}
    token = _watch.set((device, seconds))
    try:
        yield seconds
    finally:
        _watch.reset(token)


def clock(device: torch.device) -> float:
    """The time in seconds, once the device has finished its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
