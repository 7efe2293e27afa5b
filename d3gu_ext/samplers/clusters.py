"""The samplers that take one row from each cluster of a weighted k-means."""

import torch
from torch import Tensor

from d3gu_ext.clustering.lloyd import best_of_starts
from d3gu_ext.clustering.picks import distinct_nearest_rows
from d3gu_ext.ops.dispatch import prepare
from d3gu_ext.ops.numerics import working_dtype
from d3gu_ext.samplers.contract import Pool, Selection


def kmeans(pool: Pool, budget: int) -> Selection:
    """All rows weigh the same. It needs no heads."""
    ones = pool.features.new_ones(len(pool.features), dtype=working_dtype(pool.features))
    return one_per_cluster(pool, budget, ones)


def clue(pool: Pool, budget: int) -> Selection:
    """CLUE (Prabhu et al., ICCV 2021): a row weighs H(softmax(logits / temperature) + 1e-8).

    Unlike the official code, it clusters the whole pool from one weighted start.
    """

    def entropy(logits: Tensor) -> Tensor:
        p = (logits / pool.temperature).softmax(1) + 1e-8
        return -torch.linalg.vecdot(p, p.log())

    return one_per_cluster(pool, budget, pool.logits(entropy).clamp_min(0))


def one_per_cluster(pool: Pool, budget: int, scores: Tensor, power: float = 1.0) -> Selection:
    """A row weighs (score / largest score)^power, or 1 if all scores are zero, times any weight of the caller's."""
    features, dtype = pool.features, scores.dtype
    if budget == len(features):
        return Selection(torch.arange(budget, device=features.device), scores, features.to(dtype, copy=True))

    subsample = pool.subsample is not None and pool.subsample < len(features)
    considered = pool.shuffled_rows()[: pool.subsample] if subsample else slice(None)
    weights = _shares_of_largest(scores[considered]) ** power
    if pool.weights is not None:
        weights = _shares_of_largest(weights * pool.weights[considered])
    points = prepare(features[considered])
    centroids = best_of_starts(points, weights, budget, pool.generator, pool.n_init).centroids
    picks = distinct_nearest_rows(points, centroids)
    # There are too few centroids only if every row that has weight lies on one.
    picks = pool.topped_up(considered[picks] if isinstance(considered, Tensor) else picks, budget)
    return Selection(picks, scores, torch.cat([centroids, features[picks[len(centroids) :]].to(dtype)]))


def _shares_of_largest(values: Tensor) -> Tensor:
    largest = values.max()
    return (values / largest).where(largest > 0, 1)
