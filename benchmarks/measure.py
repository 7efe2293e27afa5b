"""Timing and printing, shared by the benchmarks."""

import argparse
import platform
import statistics
import time
from collections.abc import Callable, Collection
from typing import TypeVar

import torch

from d3gu_ext.bench.pools import SHAPES

Result = TypeVar("Result")


def parse_arguments(description: str | None, methods: Collection[str] = ()) -> argparse.Namespace:
    """`pools`, `device` and any `methods` from the command line. It also prints what the figures are measured on."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pools", nargs="+", choices=SHAPES)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    if methods:
        parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    arguments = parser.parse_args()
    cpu = f"{torch.get_num_threads()} threads on {platform.machine()}"
    print(f"{torch.cuda.get_device_name() if arguments.device == 'cuda' else cpu}, torch {torch.__version__}\n")
    return arguments


def timed(work: Callable[[], Result], device: str, keep: int = 1) -> tuple[float, list[Result]]:
    """The median warm time in milliseconds over about two seconds, and the first `keep` results."""
    times: list[float] = []
    results: list[Result] = []
    while sum(times[1:]) < 2:
        start = time.perf_counter()
        result = work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        results += [result][: keep - len(results)]
        if device == "cpu" and times[0] > 5:  # nothing compiles here, so a long first run is warm enough
            return 1e3 * times[0], results
    return 1e3 * statistics.median(times[1:]), results


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
