"""Precision, chunk sizes and random numbers, as each device needs them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from d3gu_ext.ops.arguments import checked_count, checked_weights

_CPU_CHUNK, _GPU_CHUNK = 2**21, 2**25  # numbers

# Until a process has freed a block this large, glibc returns each chunk's scratch to the system and faults it in again.
bytes(31 * 2**20)


def working_dtype(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)


def widest_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def relative_weights(weights: Tensor | None, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The checked `weights` of `rows` as shares of the heaviest, so that no sum overflows, and that heaviest one."""
    weights = checked_weights(weights, rows)
    if (heaviest := weights.max()) == 0:
        raise ValueError("weights must not all be zero")
    return (weights.to(working_dtype(weights)) / heaviest).to(working_dtype(rows)), heaviest


def dot_error(dim: int, dtype: torch.dtype) -> float:
    """A generous allowance for rounding in a dot product of `dim` terms, relative to the product of the norms."""
    return torch.finfo(dtype).eps * (math.sqrt(dim) + 4)


def typical_row(values: Tensor) -> Tensor:
    """A point among the rows, to subtract before rounding: a median, so that an outlier cannot drag it away."""
    sample = values[:: max(1, len(values) // 63)]
    # `median` is refused on CUDA when deterministic algorithms are asked for.
    return sample.to(working_dtype(values)).sort(0).values[(len(sample) - 1) // 2].contiguous()


def chunks(rows: int, width: int, device: torch.device) -> Iterator[slice]:
    """Runs of rows whose scratch of `width` numbers each stays in a CPU's cache, or keeps a GPU busy."""
    size = max(1, (_CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK) // width)
    return (slice(start, start + size) for start in range(0, rows, size))


def joined(parts: Iterable[Tensor], rows: int) -> Tensor:
    return joined_columns(([part] for part in parts), rows)[0]


def joined_columns(parts: Iterable[Sequence[Tensor]], rows: int) -> Sequence[Tensor]:
    """Each tensor of the parts, concatenated to `rows` rows.

    Parts are copied as they come. If they were kept, they would pin the freed scratch between them in the CPU's heap.
    """
    wholes: list[Tensor] = []
    start = 0
    for part in parts:
        if len(part[0]) == rows:
            return part
        wholes = wholes or [column.new_empty(rows, *column.shape[1:]) for column in part]
        for whole, column in zip(wholes, part, strict=True):
            whole[start : start + len(column)] = column
        start += len(part[0])
    return [whole[:start] for whole in wholes]


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Suspend the caller's autocast and TF32 settings, which would break the bounds on rounding."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    matmul = backend.matmul
    with ExitStack() as stack:
        if matmul.fp32_precision not in ("none", "ieee"):
            effective, matmul.fp32_precision = matmul.fp32_precision, "none"
            inherited = matmul.fp32_precision == effective  # from a wider setting, which it must go on following
            stack.callback(setattr, matmul, "fp32_precision", "none" if inherited else effective)
            matmul.fp32_precision = "ieee"
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def make_generator(seed: int, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(checked_count("seed", seed, least=0, most=2**64 - 1))
