"""The weighted mean of each cluster. Rows are sorted by cluster and summed in a fixed order, with no atomics."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.ops.kernels import Kernels, Values, ceil_div
from d3gu_ext.ops.numerics import full_precision, widest_dtype, working_dtype


class Means(NamedTuple):
    means: Tensor  # [K, D]; zero for a cluster with no weight
    totals: Tensor  # [K], the weight of each cluster


def weighted_means(values: Tensor, labels: Tensor, k: int, weights: Tensor, kernels: Kernels | None) -> Means:
    """The means of `values` [N, D] by `labels` [N]. A row labelled `k` is left out, and is not read."""
    narrow = torch.int16 if k < 2**15 else torch.int32  # a radix sort takes a pass for each byte
    sorted_labels, order = labels.to(narrow).sort(stable=True)
    offsets = torch.searchsorted(sorted_labels, torch.arange(k + 1, device=labels.device).to(narrow))
    if kernels is None:
        with full_precision(values.device):
            return _with_torch(values.to(working_dtype(values)), weights, order[: int(offsets[-1])], offsets)

    rows, dim = values.shape
    piece_rows = max(128, ceil_div(rows, 4096))
    pieces = kernels.empty(rows // piece_rows + k, dim + 1, dtype=torch.float64)
    result = Means(kernels.empty(k, dim), kernels.empty(k))
    kernels.launch("weighted_means", Values(values), weights, order, offsets, k, piece_rows, pieces, *result)
    return result


def _with_torch(values: Tensor, weights: Tensor, order: Tensor, offsets: Tensor) -> Means:
    """Short pieces of a cluster are summed in the rows' own precision, which is fast, and then joined in float64."""
    wide = widest_dtype(values.device)
    sorted_weights = weights[order].to(wide)
    totals = _sum_runs(sorted_weights[:, None], offsets)[:, 0]
    shares = sorted_weights / totals.where(totals > 0, 1).repeat_interleave(offsets.diff(), output_size=len(order))

    cuts = torch.cat([offsets, torch.arange(0, len(order), 32, device=order.device)]).sort().values
    pieces = F.embedding_bag(
        order, values, cuts, mode="sum", per_sample_weights=shares.to(values.dtype), include_last_offset=True
    )
    means = _sum_runs(pieces.to(wide), torch.searchsorted(cuts, offsets))
    return Means(means.to(values.dtype), totals.to(values.dtype))


def _sum_runs(rows: Tensor, offsets: Tensor) -> Tensor:
    """The sum of rows[offsets[i] : offsets[i + 1]] for each i. The rows after the last offset must be zero."""
    return F.embedding_bag(torch.arange(len(rows), device=rows.device), rows, offsets[:-1], mode="sum")
