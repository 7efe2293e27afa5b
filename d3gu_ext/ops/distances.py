"""The squared distance from each row to one given centre. The simplest primitive, and the one to copy for a new one."""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import Values
from d3gu_ext.ops.numerics import chunks, full_precision, widest_dtype
from d3gu_ext.ops.points import AnyPoints, Points
from d3gu_ext.ops.streaming import fetch


def distances(points: AnyPoints, centres: Points, index: Tensor) -> Tensor:
    """‖points[i] − centres[index[i]]‖² [N] in the frame. It subtracts first, so nothing cancels."""
    result, frame, device = torch.empty_like(points.norms), points.frame, index.device
    at_once = frame.kernels and isinstance(points, Points)
    for rows in [slice(None)] if at_once else chunks(len(points), len(frame.centre), device):
        values, own = fetch(points.values, rows, device), index[rows]
        if frame.kernels:
            frame.kernels.launch("distances", Values(values), Values(centres.values), own, frame.scale, result[rows])
        else:
            result[rows] = paired_distances(values, centres.values.index_select(0, own), frame.scale)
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
