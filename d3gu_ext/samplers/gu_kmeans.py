"""GU-KMeans (D³GU, WACV 2024) and its three ablations."""

import torch
from torch import Tensor

from d3gu_ext.clustering.lloyd import best_of_starts
from d3gu_ext.clustering.picks import distinct_nearest_rows
from d3gu_ext.ops.dispatch import prepare
from d3gu_ext.ops.numerics import working_dtype
from d3gu_ext.samplers.contract import Model, Pool, Selection, highest
from d3gu_ext.samplers.utility import utility_of_rows


def gu_kmeans(pool: Pool, budget: int) -> Selection:
    """One row for each cluster of a k-means in which a row weighs (φ / max φ)^β, φ being its gradient utility.

    The official code clusters 50,000 random rows, from ten starts that ignore the weights. By default this clusters
    the whole pool, from one weighted start.
    """
    utility = utility_of_rows(pool.features, pool.model).score
    largest = utility.max()
    weights = (utility / largest).where(largest > 0, 1) ** pool.beta
    return _one_per_cluster(pool, budget, weights, utility)


def gu(pool: Pool, budget: int) -> Selection:
    """The largest φ, with no clustering."""
    return highest(utility_of_rows(pool.features, pool.model).score, budget)


def gu_cls(pool: Pool, budget: int) -> Selection:
    """The largest ‖g_cls‖, with no clustering and no discriminator."""
    return highest(utility_of_rows(pool.features, Model(pool.model.classifier)).cls_norm, budget)


def kmeans(pool: Pool, budget: int) -> Selection:
    """One row for each cluster of an unweighted k-means. It needs no heads."""
    ones = pool.features.new_ones(len(pool.features), dtype=working_dtype(pool.features))
    return _one_per_cluster(pool, budget, ones, ones)


def _one_per_cluster(pool: Pool, budget: int, weights: Tensor, scores: Tensor) -> Selection:
    features = pool.features
    if budget == len(features):
        return Selection(torch.arange(budget, device=features.device), scores, features.to(weights.dtype, copy=True))

    considered = None
    if pool.subsample is not None and pool.subsample < len(features):
        considered = pool.shuffled_rows()[: pool.subsample]
        features, weights = features[considered], weights[considered]
        weights = weights.where(weights.any(), 1)
    points = prepare(features)
    centroids = best_of_starts(points, weights, budget, pool.generator, pool.n_init).centroids
    picks = distinct_nearest_rows(points, centroids)
    if considered is not None:
        picks = considered[picks]

    if len(picks) < budget:  # every row that has weight lies on a centroid, so the rest are drawn uniformly
        others = pool.shuffled_rows()
        spare = others[~torch.isin(others, picks)][: budget - len(picks)]
        picks, centroids = torch.cat([picks, spare]), torch.cat([centroids, pool.features[spare]])
    return Selection(picks, scores, centroids)
