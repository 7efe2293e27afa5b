"""The squared distance from each row to one given centre. The simplest primitive, and the one to copy for a new one."""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import Values
from d3gu_ext.ops.numerics import chunks, full_precision, widest_dtype
from d3gu_ext.ops.points import Points


def distances(points: Points, centres: Points, index: Tensor) -> Tensor:
    """‖points[i] − centres[index[i]]‖² [N] in the frame. It subtracts first, so nothing cancels."""
    result = torch.empty_like(points.norms)
    frame = points.frame
    if frame.kernels:
        frame.kernels.launch("distances", Values(points.values), Values(centres.values), index, frame.scale, result)
    else:
        for rows in chunks(len(points), points.values.shape[1], index.device):
            result[rows] = paired_distances(points.values[rows], centres.values[index[rows]], frame.scale)
    return result


def paired_distances(a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
    return (a.to(scale.dtype) - b).mul_(scale).square_().sum(1)


def pairwise_distances(points: Points) -> Tensor:
    """Squared distances [M, M] in the frame between a few rows. One product, in float64 so that little cancels."""
    rows = points.values.to(widest_dtype(points.norms.device))
    rows = (rows - rows[0]) * points.frame.scale
    with full_precision(rows.device):
        dots = rows @ rows.T
    norms = dots.diagonal()
    return (norms + norms[:, None] - 2 * dots).relu_().to(points.norms.dtype)
