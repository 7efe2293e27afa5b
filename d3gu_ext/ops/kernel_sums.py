"""Row sums of a Gaussian kernel matrix, without the matrix."""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import per_column
from d3gu_ext.ops.numerics import chunks, full_precision
from d3gu_ext.ops.points import Points

_OTHERS_AT_ONCE = 4096


def kernel_sums(points: Points, others: Points, sharpness: Tensor) -> Tensor:
    """Σⱼ exp(−sharpness · ‖points[i] − others[j]‖²) [N], with distances in the frame and `sharpness` above zero."""
    if kernels := points.frame.kernels:
        product = kernels.spread(points.operand, others.operand)
        by_split = kernels.empty(product.splits, len(points))
        kernels.launch("kernel_sums", product, points.norms, per_column(others.norms, torch.inf), sharpness, by_split)
        return by_split.sum(0)

    sums = torch.zeros_like(points.norms)
    with full_precision(sums.device):
        for first in range(0, len(others), _OTHERS_AT_ONCE):
            some = others[first : first + _OTHERS_AT_ONCE]
            for rows in chunks(len(points), len(some), sums.device):
                squared = torch.addmm(some.norms, points.operand[rows], some.operand.T, alpha=-2)
                sums[rows] += squared.add_(points.norms[rows, None]).relu_().mul_(-sharpness).exp_().sum(1)
    return sums
