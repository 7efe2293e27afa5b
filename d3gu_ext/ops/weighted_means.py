"""The weighted mean of each cluster. Rows are sorted by cluster and summed in a fixed order, with no float atomics."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.ops.kernels import Kernels, Launch, Values
from d3gu_ext.ops.numerics import full_precision, widest_dtype
from d3gu_ext.ops.streaming import fetched_blocks, is_streamed

_PIECE = 32  # rows


class Means(NamedTuple):
    means: Tensor  # [K, D]; zero for a cluster with no weight
    totals: Tensor  # [K], the weight of each cluster

    @classmethod
    def zeros(cls, k: int, dim: int, like: Tensor) -> "Means":
        return cls(like.new_zeros(k, dim), like.new_zeros(k))


def weighted_means(
    values: Tensor, labels: Tensor, k: int, weights: Tensor, kernels: Kernels | None, rows: Tensor | None = None
) -> Means:
    """The means of `values` [N, D], or of only their `rows`, which have those `labels` and `weights`.

    `values` may be streamed. The results have the type and device of `weights`.
    """
    device = weights.device
    if not is_streamed(values, device):
        if kernels is None and values.dtype == weights.dtype:
            return _with_torch(values, labels, k, weights, rows)
        if kernels and rows is None:
            return _of_block(values, labels, k, weights, kernels)

    means, totals = Means.zeros(k, values.shape[1], weights.new_empty(0, dtype=widest_dtype(device)))
    for some, block in fetched_blocks(values, rows, device):
        part = _of_block(block, labels[some], k, weights[some], kernels)
        totals += part.totals
        means.lerp_(part.means.to(means.dtype), (part.totals / totals).nan_to_num_()[:, None])
    return Means(means.to(weights.dtype), totals.to(weights.dtype))


def bind_weighted_means(
    kernels: Kernels, values: Tensor, labels: Tensor, weights: Tensor, result: Means, changed: Tensor | None = None
) -> Launch:
    """The launch that writes `result`. With `changed`, it skips the clusters that are as they were; see launchers.h."""
    (rows, dim), k = values.shape, len(result.totals)
    keys = kernels.empty(rows, dtype=torch.int32) if changed is None else labels.new_full((rows,), k, dtype=torch.int32)
    scratch = kernels.empty(kernels.launch("weighted_means_scratch_bytes", rows, dim, k), dtype=torch.uint8)
    return kernels.bind("weighted_means", Values(values), weights, labels, k, keys, changed, scratch, *result)


def _of_block(block: Tensor, labels: Tensor, k: int, weights: Tensor, kernels: Kernels | None) -> Means:
    if kernels is None:
        return _with_torch(block.to(weights.dtype), labels, k, weights, None)
    result = Means(kernels.empty(k, block.shape[1]), kernels.empty(k))
    kernels.run(bind_weighted_means(kernels, block, labels, weights, result))
    return result


def _with_torch(values: Tensor, labels: Tensor, k: int, weights: Tensor, rows: Tensor | None) -> Means:
    """Short pieces of a cluster are summed in the rows' own precision, which is fast, and then joined in float64."""
    wide, device = widest_dtype(values.device), values.device
    narrow = torch.int16 if k < 2**15 else torch.int32  # a radix sort takes a pass for each byte
    labels, order = labels.to(narrow).sort(stable=True)
    weights, rows = weights.index_select(0, order), order if rows is None else rows.index_select(0, order)
    offsets = torch.searchsorted(labels, torch.arange(k + 1, device=device, dtype=narrow))
    with full_precision(device):
        totals = _sum_runs(weights.to(wide)[:, None], offsets)[:, 0]
        shares = weights / totals.where(totals > 0, 1).index_select(0, labels.int())
        cuts = torch.cat([offsets, torch.arange(0, len(rows), _PIECE, device=device)]).sort().values
        pieces = F.embedding_bag(
            rows, values, cuts, mode="sum", per_sample_weights=shares.to(values.dtype), include_last_offset=True
        )
        means = _sum_runs(pieces.to(wide), torch.searchsorted(cuts, offsets))
    return Means(means.to(values.dtype), totals.to(values.dtype))


def _sum_runs(rows: Tensor, offsets: Tensor) -> Tensor:
    """The sum of rows[offsets[i] : offsets[i + 1]] for each i. The rows after the last offset must be zero."""
    return F.embedding_bag(torch.arange(len(rows), device=rows.device), rows, offsets[:-1], mode="sum")
