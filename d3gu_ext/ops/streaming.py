"""Pools that are too large to copy whole. They stay in host memory or a mapped file, and pass through in blocks."""

from collections.abc import Iterator

import torch
from torch import Tensor

from d3gu_ext.ops.arguments import as_supported
from d3gu_ext.ops.kernels import STRIP, round_up
from d3gu_ext.ops.numerics import chunks

_MOST_COPIED_ON_CPU = 2**28  # numbers


def stand_in(values: Tensor, device: torch.device | str | None) -> Tensor:
    """What other arguments are checked against: the shape and type of `values` on `device`, in no memory."""
    return as_supported(values.new_zeros(1, device=device)).expand(values.shape)


def placed(values: Tensor, device: torch.device) -> Tensor:
    """`values` on `device` if there is room for them and for clustering's copies, and otherwise where they are."""
    row_bytes = max(values.element_size(), 4) * round_up(values.shape[1], STRIP)
    if device.type == "cuda" and not values.is_cuda and 3 * len(values) * row_bytes > _room(device):
        return values
    values = values.to(device)
    return values if is_streamed(values, device) else as_supported(values)


def is_streamed(values: Tensor, device: torch.device) -> bool:
    return values.device != device or (device.type == "cpu" and values.numel() > _MOST_COPIED_ON_CPU)


def blocks(values: Tensor, device: torch.device) -> Iterator[Tensor]:
    """One run of rows after another on `device`; or all at once, if they are not streamed."""
    if not is_streamed(values, device):
        return iter([values])
    return (block for _, block in fetched_blocks(values, None, device))


def fetched_blocks(values: Tensor, rows: Tensor | None, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    """Each run of `rows`, or of all rows, with its values on `device`."""
    rows = None if rows is None else rows.to(values.device)
    for some in chunks(len(values if rows is None else rows), values.shape[1], device):
        yield some, fetch(values, some if rows is None else rows[some], device)


def fetch(values: Tensor, rows: slice | Tensor, device: torch.device) -> Tensor:
    """Some rows of `values` on `device`, in a type that the primitives take."""
    pin = device.type == "cuda" and not values.is_cuda
    if isinstance(rows, slice):
        some = values[rows]
        if pin and not some.is_pinned():  # `pin_memory` would keep the strides, and so pin the gaps between them
            some = torch.empty(some.shape, dtype=some.dtype, device="cpu", pin_memory=True).copy_(some)
    else:
        some = torch.empty(len(rows), values.shape[1], dtype=values.dtype, device=values.device, pin_memory=pin)
        torch.index_select(values, 0, rows.to(values.device), out=some)
    if pin:  # pinning overlapped the work on the block before; waiting for that keeps it to two pinned blocks
        torch.cuda.current_stream(device).synchronize()
    return as_supported(some.to(device, non_blocking=pin))


def _room(device: torch.device) -> float:
    """Free bytes, counting those that torch has cached, within any cap on the process."""
    free, total = torch.cuda.mem_get_info(device)
    allowed = min(free + torch.cuda.memory_reserved(device), total * torch.cuda.get_per_process_memory_fraction(device))
    return allowed - torch.cuda.memory_allocated(device)
