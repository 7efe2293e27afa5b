"""Drawing rows in proportion to their inertia, as k-means++ does."""

from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import Kernels
from d3gu_ext.ops.numerics import widest_dtype


class Draws(NamedTuple):
    rows: Tensor  # [M] int64, rising; a row with much inertia comes several times
    distance: Tensor  # [M], the row's own; 0 throughout if no row has any inertia
    surplus: Tensor  # [M], how many draws the row's inertia is worth, less how many it got


def draw(weights: Tensor, distance: Tensor, luck: Tensor, kernels: Kernels | None) -> Draws:
    """One row from each of M equal strata of the running total of `weights` × `distance`, at `luck` [M] in [0, 1).

    Strata make a sum over the draws vary less than independent draws would.
    """
    count = len(luck)
    if kernels:
        result = Draws(kernels.empty(count, dtype=torch.int64), kernels.empty(count), kernels.empty(count))
        sums = kernels.empty(1024, dtype=torch.float64)
        kernels.launch("draw", weights, distance, len(weights), luck, count, sums, *result)
        return result

    inertia = weights * distance
    running = inertia.cumsum(0, dtype=widest_dtype(luck.device))
    stratum = running[-1] / count
    places = (torch.arange(count, device=luck.device, dtype=running.dtype) + luck) * stratum
    rows = torch.searchsorted(running, places, right=True).clamp_max_(len(weights) - 1)
    own, times = inertia[rows], torch.searchsorted(rows, rows, right=True) - torch.searchsorted(rows, rows)
    return Draws(rows, distance[rows].where(own > 0, 0), (own / stratum).nan_to_num_().to(own.dtype) - times)
