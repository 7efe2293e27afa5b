"""The clusters' means while rows move between them, reading only the rows that moved."""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import Kernels
from d3gu_ext.ops.numerics import chunks, full_precision, widest_dtype
from d3gu_ext.ops.streaming import fetch
from d3gu_ext.ops.weighted_means import Means, weighted_means

_MOST_WEAR = 4


class RunningMeans:
    """Subtracting a heavy or far row would wipe out the rest of its cluster's sum. So each cluster keeps count of the
    weight and the magnitude that came and went, and is summed afresh once either is a few times its own.
    """

    def __init__(self, values: Tensor, labels: Tensor, k: int, weights: Tensor, kernels: Kernels | None) -> None:
        self._values, self._labels, self._weights, self._kernels = values, labels.clone(), weights, kernels
        wide = widest_dtype(weights.device)
        self._means, self._totals = (part.to(wide) for part in weighted_means(values, labels, k, weights, kernels))
        self._wear = self._totals.new_zeros(k, 2)

    def of(self, labels: Tensor) -> Means:
        movers = (labels != self._labels).nonzero()[:, 0]
        if len(movers):
            touched, ends = torch.stack([self._labels[movers], labels[movers]]).unique(return_inverse=True)
            if len(movers) * (len(touched) + 80) < 16 * len(labels):  # the cost of either way, as measured on a CPU
                touched = touched[self._transfer(movers, touched, ends)]
            self._labels.copy_(labels)
            if len(touched):
                self._sum_afresh(touched)
        return Means(self._means.to(self._weights.dtype, copy=True), self._totals.to(self._weights.dtype, copy=True))

    def _transfer(self, movers: Tensor, clusters: Tensor, ends: Tensor) -> Tensor:
        """Takes each row from clusters[ends[0]] to clusters[ends[1]], and returns which of them are now worn."""
        means, totals, wear = self._means[clusters], self._totals[clusters], self._wear[clusters]
        sums = means * totals[:, None]
        with full_precision(means.device):
            for some in chunks(len(movers), len(clusters) + means.shape[1], means.device):
                rows = fetch(self._values, movers[some], means.device).to(means.dtype)
                weights = self._weights[movers[some]].to(means.dtype)
                flow = means.new_zeros(len(clusters), len(rows)).scatter_(
                    0, ends[:, some], torch.stack([-weights, weights])
                )
                sums.addmm_(flow, rows)
                totals += flow.sum(1)
                wear.addmm_(flow.abs_(), torch.stack([torch.ones_like(weights), rows.abs().amax(1)], 1))
        self._means[clusters], self._totals[clusters], self._wear[clusters] = sums / totals[:, None], totals, wear
        return ~(wear < _MOST_WEAR * torch.stack([totals, sums.abs().amax(1)], 1)).all(1)

    def _sum_afresh(self, clusters: Tensor) -> None:
        place = torch.full_like(self._totals, -1, dtype=torch.int64)
        place[clusters] = torch.arange(len(clusters), device=place.device)
        places = place.index_select(0, self._labels)
        rows = (places >= 0).nonzero()[:, 0]
        fresh = weighted_means(self._values, places[rows], len(clusters), self._weights[rows], self._kernels, rows)
        self._means[clusters], self._totals[clusters] = (part.to(self._means.dtype) for part in fresh)
        self._wear[clusters] = 0
