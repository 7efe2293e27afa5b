"""Timing and printing, shared by the benchmarks."""

import argparse
import platform
import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import torch

from d3gu_ext.bench.pools import SHAPES

Result = TypeVar("Result")


def parse_arguments(description: str | None) -> argparse.Namespace:
    """`pools` and `device` from the command line. It also prints what the figures are measured on."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pools", nargs="+", choices=SHAPES)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    cpu = f"{torch.get_num_threads()} threads on {platform.machine()}"
    print(f"{torch.cuda.get_device_name() if arguments.device == 'cuda' else cpu}, torch {torch.__version__}\n")
    return arguments


def timed(work: Callable[[], Result], device: str, seconds: float = 2.0) -> tuple[float, Result]:
    """The median warm time in milliseconds over about `seconds`, and the last result."""
    times: list[float] = []
    while sum(times[1:]) < seconds:
        start = time.perf_counter()
        result = work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        if device == "cpu" and times[0] > 5 * seconds:  # nothing compiles here, so a long first run is warm enough
            return 1e3 * times[0], result
    return 1e3 * statistics.median(times[1:]), result


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
