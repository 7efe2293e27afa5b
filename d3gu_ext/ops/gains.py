"""How much a new centre would lower the weighted inertia: the quantity that greedy k-means++ maximises."""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import per_column
from d3gu_ext.ops.numerics import chunks, full_precision
from d3gu_ext.ops.points import Points


def gains(candidates: Points, judges: Points, distance: Tensor, weights: Tensor) -> Tensor:
    """For each candidate c, Σⱼ weights[j] · max(0, distance[j] − ‖c − judges[j]‖²), from the rounded operands."""
    limits = distance - judges.norms
    if kernels := candidates.frame.kernels:
        product = kernels.spread(candidates.operand, judges.operand)
        by_split = kernels.empty(product.splits, len(candidates))
        kernels.launch("gains", product, candidates.norms, per_column(limits), per_column(weights), by_split)
        return by_split.sum(0)

    result, voting = torch.zeros_like(candidates.norms), weights.nonzero()[:, 0]
    with full_precision(limits.device):
        for run in chunks(len(voting), len(candidates), limits.device):
            some = voting[run]
            saved = torch.addmm(limits[some, None], judges[some].operand, candidates.operand.T, alpha=2)
            result += weights[some] @ saved.sub_(candidates.norms).relu_()
    return result
