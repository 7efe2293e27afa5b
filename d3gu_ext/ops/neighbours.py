"""The nearest other rows of each row, with no rows x rows matrix."""

import torch
from torch import Tensor

from d3gu_ext.ops.distances import distances
from d3gu_ext.ops.kernels import Product, per_column
from d3gu_ext.ops.numerics import full_precision
from d3gu_ext.ops.points import Points

_CANDIDATES = 16  # what the kernel keeps, the row itself included
MOST_NEIGHBOURS = _CANDIDATES - 1


def neighbours(points: Points, count: int) -> tuple[Tensor, Tensor]:
    """Indices and squared distances in the frame [N, count], nearest first, for a `count` below N.

    The rounded product finds 16 candidates, and their exact distances rank them.
    """
    candidates = _candidates(points).sort(1).values[:, -min(_CANDIDATES, len(points)) :]
    exact = torch.stack([distances(points, points, column.contiguous()) for column in candidates.T], 1)
    itself = candidates == torch.arange(len(points), device=candidates.device)[:, None]
    distance, rank = exact.masked_fill(itself, torch.inf).sort(dim=1, stable=True)
    return candidates.gather(1, rank[:, :count]), distance[:, :count]


def _candidates(points: Points) -> Tensor:
    if kernels := points.frame.kernels:
        index = kernels.empty(len(points), _CANDIDATES, dtype=torch.int64)
        product = Product.unsplit(points.operand, points.operand)
        kernels.launch("neighbours", product, per_column(points.norms, torch.inf), index)
        return index

    with full_precision(points.norms.device):
        scores = (torch.addmm(points.norms, rows, points.operand.T, alpha=-2) for rows in points.operand.split(256))
        return torch.cat([each.topk(min(_CANDIDATES, len(points)), largest=False).indices for each in scores])
