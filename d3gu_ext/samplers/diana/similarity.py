"""The similarity label: the class whose centroid has its largest entries in the same places as a row."""

import torch
from torch import Tensor

from d3gu_ext.clustering import weighted_means
from d3gu_ext.ops.numerics import chunks, full_precision


class Centroids:
    """The `top_k` largest entries of each class's mean feature. Rows that `weights` gives 0 are left out."""

    def __init__(self, features: Tensor, labels: Tensor, classes: int, top_k: int, weights: Tensor | None) -> None:
        means, totals = weighted_means(features, labels, classes, weights=weights)
        self._top_k, present = top_k, totals > 0
        self._tops = top_entries(means, top_k).T * present
        self._bias = present.float() - 1  # a class with no centroid overlaps less than any other

    def most_similar(self, features: Tensor, logits: Tensor) -> Tensor:
        """For `features` [N, F], the class [N] of the largest overlap; among equals, that of the largest logit.

        The authors' IoU is overlap / (2k − overlap), which has the same order.
        """
        labels = torch.empty(len(features), dtype=torch.int64, device=features.device)
        for rows in chunks(len(features), features.shape[1], features.device):
            with full_precision(features.device):
                overlap = torch.addmm(self._bias, top_entries(features[rows], self._top_k), self._tops)
            labels[rows] = logits[rows].where(overlap == overlap.amax(1, keepdim=True), -torch.inf).argmax(1)
        return labels


def top_entries(rows: Tensor, k: int) -> Tensor:
    """1 at each row's `k` largest entries, and else 0. Ties go to the lowest index, which `topk` does not promise."""
    least = rows.topk(k, sorted=False).values.amin(1, keepdim=True)
    top = torch.ge(rows, least, out=torch.empty_like(rows, dtype=torch.float32))
    surplus = top.sum(1) - k
    crowded = surplus.nonzero()[:, 0]
    tied = rows[crowded] == least[crowded]
    place = tied.cumsum(1, dtype=torch.int32)
    top[crowded] -= (tied & (place > place[:, -1:] - surplus[crowded, None])).float()
    return top
