"""GU-KMeans (D³GU, WACV 2024) and its ablations."""

from torch import Tensor

from d3gu_ext.ops.numerics import joined
from d3gu_ext.ops.streaming import blocks
from d3gu_ext.samplers.clusters import one_per_cluster
from d3gu_ext.samplers.contract import Model, Pool, Selection, highest
from d3gu_ext.samplers.utility import utility_of_rows


def gu_kmeans(pool: Pool, budget: int) -> Selection:
    """One row for each cluster of a k-means in which a row weighs (φ / max φ)^β, φ being its gradient utility.

    The official code clusters 50,000 random rows, from ten starts that ignore the weights. By default this clusters
    the whole pool, from one weighted start.
    """
    return one_per_cluster(pool, budget, _scores(pool, pool.model), pool.beta)


def gu(pool: Pool, budget: int) -> Selection:
    """The largest φ, with no clustering."""
    return highest(_scores(pool, pool.model), budget)


def gu_cls(pool: Pool, budget: int) -> Selection:
    """The largest ‖g_cls‖, with no clustering and no discriminator."""
    return highest(_scores(pool, Model(pool.model.classifier)), budget)


def _scores(pool: Pool, model: Model) -> Tensor:
    """φ, which with no discriminator is ‖g_cls‖."""
    return joined([utility_of_rows(block, model).score for block in blocks(pool.features, pool.device)])
