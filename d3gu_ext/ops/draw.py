"""Drawing rows in proportion to their inertia, as k-means++ does."""

from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import Kernels
from d3gu_ext.ops.numerics import widest_dtype


class Draws(NamedTuple):
    rows: Tensor  # [M] int64, rising; a row with much inertia comes several times
    distance: Tensor  # [M], the row's own; 0 throughout if no row has any inertia
    worth: Tensor  # [M], at a row's first draw how many it got over its distance, and 0 at its others
    surplus: Tensor  # [M], how many draws the row's inertia is worth, less how many it got; −∞ if it has none


def draw(weights: Tensor, distance: Tensor, luck: Tensor, kernels: Kernels | None) -> Draws:
    """One row from each of M equal strata of the running total of `weights` × `distance`, at `luck` [M] in [0, 1).

    Strata make a sum over the draws vary less than independent draws would.
    """
    count = len(luck)
    if kernels:
        result = Draws(kernels.empty(count, dtype=torch.int64), *kernels.empty(3, count))
        sums = kernels.empty(1024, dtype=torch.float64)
        kernels.launch("draw", weights, distance, len(weights), luck, count, sums, *result)
        return result

    inertia = weights * distance
    running = inertia.cumsum(0, dtype=widest_dtype(luck.device))
    stratum = running[-1] / count
    numbers = torch.arange(count, device=luck.device)
    places = (numbers.to(running.dtype) + luck) * stratum
    rows = torch.searchsorted(running, places, right=True).clamp_max_(len(weights) - 1)
    own, first = inertia[rows], torch.searchsorted(rows, rows)
    times, distance = torch.searchsorted(rows, rows, right=True) - first, distance[rows].where(own > 0, 0)
    worth = (times / distance.clamp_min(1e-20)).where((own > 0) & (first == numbers), 0)
    return Draws(rows, distance, worth, ((own / stratum).to(own.dtype) - times).where(own > 0, -torch.inf))
