"""The samplers that take one row from each cluster of a weighted k-means."""

import torch
from torch import Tensor

from d3gu_ext.clustering.lloyd import best_of_starts
from d3gu_ext.clustering.picks import distinct_nearest_rows
from d3gu_ext.ops.dispatch import prepare_pool
from d3gu_ext.ops.numerics import working_dtype
from d3gu_ext.ops.streaming import fetch, placed
from d3gu_ext.samplers.contract import Pool, Selection


def kmeans(pool: Pool, budget: int) -> Selection:
    """All rows weigh the same. It needs no heads."""
    ones = torch.ones(len(pool.features), dtype=working_dtype(pool.features), device=pool.device)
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
    features, dtype, device = pool.features, scores.dtype, pool.device
    if budget == len(features):
        return Selection(torch.arange(budget, device=device), scores, features.to(device, dtype, copy=True))

    subsample = pool.subsample is not None and pool.subsample < len(features)
    considered = pool.shuffled_rows()[: pool.subsample] if subsample else slice(None)
    weights = shares_of_largest(scores[considered]) ** power
    if pool.weights is not None:
        weights = shares_of_largest(weights * pool.weights[considered])
    if isinstance(considered, Tensor):
        features = placed(features[considered.to(features.device)], device)
    points = prepare_pool(features, device=device)
    centroids = best_of_starts(points, weights, budget, pool.generator, pool.n_init).centroids
    picks = distinct_nearest_rows(points, centroids)
    # There are too few centroids only if every row that has weight lies on one.
    picks = pool.topped_up(considered[picks] if isinstance(considered, Tensor) else picks, budget)
    if len(centroids) < budget:
        centroids = torch.cat([centroids, fetch(pool.features, picks[len(centroids) :], device).to(dtype)])
    return Selection(picks, scores, centroids)


def shares_of_largest(values: Tensor) -> Tensor:
    largest = values.max()
    return (values / largest).where(largest > 0, 1)
