"""Timing and printing, shared by the benchmarks."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import torch

from d3gu_ext.bench.measures import hardware, time_calls
from d3gu_ext.bench.pools import SHAPES

Result = TypeVar("Result")


def parse_arguments(
    description: str | None, methods: Collection[str] = (), pools: Collection[str] = SHAPES, **files: str
) -> argparse.Namespace:
    """`pools`, `device`, and any `methods` and `files`. It also prints what the figures are measured on."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pools", nargs="+", choices=pools)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    if methods:
        parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    for name, purpose in files.items():
        parser.add_argument(f"--{name}", type=Path, help=purpose)
    arguments = parser.parse_args()
    print(hardware(torch.device(arguments.device)), end="\n\n")
    return arguments


def timed(work: Callable[[], Result], device: str, keep: int = 1) -> tuple[float, list[Result]]:
    """The warm time in milliseconds, and the first `keep` results."""
    results: list[Result] = []
    timing = time_calls(lambda: results.extend([work()][: keep - len(results)]), torch.device(device))
    return 1e3 * timing.warm, results


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
