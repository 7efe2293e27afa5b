"""Getting data to a GPU without making the CPU wait for it."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.cache import RowCache

_AHEAD = 4  # batches


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """A copy from ordinary memory would wait for all that the GPU has queued. One from pinned memory does not."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def read_ahead(pixels: RowCache, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """The cached bytes at each batch's positions, ready for `to_device`. Threads read the next few meanwhile."""
    pending: deque[Future[Tensor]] = deque()

    def read(positions: np.ndarray, buffer: Tensor) -> Tensor:
        pixels.read(positions, out=buffer.numpy())
        return buffer

    with ThreadPoolExecutor(_AHEAD) as threads:
        for positions in batches:
            # Pinned in this thread, whose current GPU is the right one.
            buffer = torch.empty(len(positions), *pixels.shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
            pending.append(threads.submit(read, positions, buffer))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
