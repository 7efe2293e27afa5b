"""GU-KMeans (D³GU, WACV 2024) and its ablations."""

from d3gu_ext.samplers.clusters import one_per_cluster
from d3gu_ext.samplers.contract import Model, Pool, Selection, highest
from d3gu_ext.samplers.utility import utility_scores


def gu_kmeans(pool: Pool, budget: int) -> Selection:
    """One row for each cluster of a k-means in which a row weighs (φ / max φ)^β, φ being its gradient utility.

    The official code clusters 50,000 random rows, from ten starts that ignore the weights. By default this clusters
    the whole pool, from one weighted start.
    """
    return one_per_cluster(pool, budget, utility_scores(pool.features, pool.model, pool.device), pool.beta)


def gu(pool: Pool, budget: int) -> Selection:
    """The largest φ, with no clustering."""
    return highest(utility_scores(pool.features, pool.model, pool.device), budget)


def gu_cls(pool: Pool, budget: int) -> Selection:
    """The largest ‖g_cls‖, which is φ with no discriminator."""
    return highest(utility_scores(pool.features, Model(pool.model.classifier), pool.device), budget)
