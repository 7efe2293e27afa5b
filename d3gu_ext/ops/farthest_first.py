"""Many greedy k-centre steps on a short list of rows. One by one, their launches would cost more than their work."""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import Kernels

MOST_ROWS = 1024


def farthest_first(between: Tensor, distance: Tensor, stop: Tensor, steps: int, kernels: Kernels | None) -> Tensor:
    """Take the row of largest `distance` [M], lower all distances to its row of `between` [M, M], and repeat.

    It ends after `steps` picks, or when the row `stop` would be next. Ties go to the lowest index.
    """
    if kernels:
        order = torch.full((steps,), -1, device=distance.device)
        kernels.launch("farthest_first", between, distance, len(distance), stop, steps, order)
        return order[order >= 0]

    picks: list[int] = []
    stop_at = int(stop)
    while len(picks) < steps and (pick := int(distance.argmax())) != stop_at:
        picks.append(pick)
        distance = torch.minimum(distance, between[pick])
    return torch.tensor(picks, dtype=torch.int64, device=distance.device)
