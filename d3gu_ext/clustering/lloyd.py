"""Lloyd's algorithm. It is exact, but an iteration revisits only the clusters that changed, which soon are few."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from d3gu_ext.clustering.seeding import seed_rows
from d3gu_ext.ops.distances import distances
from d3gu_ext.ops.nearest import Nearest, nearest
from d3gu_ext.ops.numerics import widest_dtype
from d3gu_ext.ops.points import Points
from d3gu_ext.ops.weighted_means import weighted_means


class Fit(NamedTuple):
    centroids: Tensor
    labels: Tensor
    inertia: float  # in the points' frame
    iterations: int


def best_of_starts(
    points: Points, weights: Tensor, k: int, generator: Generator, starts: int, max_iter: int = 300, tol: float = 1e-4
) -> Fit:
    """It has fewer than `k` centroids only if there are fewer distinct rows of positive weight."""
    seeds = (points.values[seed_rows(points, weights, k, generator)].to(weights.dtype) for _ in range(starts))
    return min((lloyd(points, weights, start, max_iter, tol) for start in seeds), key=lambda fit: fit.inertia)


def lloyd(points: Points, weights: Tensor, centroids: Tensor, max_iter: int, tol: float) -> Fit:
    frame, k = points.frame, len(centroids)
    tolerance = tol * points.variance().item()
    centres = frame.pack(centroids)
    assigned = nearest(points, centres)
    members = torch.full_like(assigned.index, k)  # the clustering of which the centres are the means
    iterations = 0
    while iterations < max_iter:
        iterations += 1
        before, members = members, _refill_empty(assigned, weights, k)
        changed = _marked(torch.stack([before, members]).where(before != members, k), k)
        means, totals = weighted_means(points.values, members.where(changed[members], k), k, weights, frame.kernels)
        means = means.where(totals[:, None] > 0, centres.values)
        shifts = (means - centres.values).mul_(frame.scale).square_().sum(1)
        centres = frame.pack(means)
        assigned = _reassign(points, centres, shifts > 0, assigned)
        if shifts.sum().item() <= tolerance:
            break
    inertia = (weights * distances(points, centres, assigned.index)).sum(dtype=widest_dtype(weights.device))
    return Fit(centres.values, assigned.index, inertia.item(), iterations)


def _marked(clusters: Tensor, k: int) -> Tensor:
    """A mask [k] of `clusters`, in which `k` stands for none."""
    return torch.zeros(k + 1, dtype=torch.bool, device=clusters.device).index_fill_(0, clusters.flatten(), True)[:k]


def _refill_empty(assigned: Nearest, weights: Tensor, k: int) -> Tensor:
    """The labels, with the rows farthest from their centres given to the clusters that have no weight.

    That is scikit-learn's rule, except that a row of weight zero is never taken: it would leave the cluster empty.
    """
    empty = (~_marked(assigned.index.where(weights > 0, k), k)).nonzero()[:, 0]
    if len(empty) == 0:
        return assigned.index
    distance, farthest = assigned.distance.where(weights > 0, 0).sort(descending=True, stable=True)
    taken = farthest[: len(empty)][distance[: len(empty)] > 0]
    return assigned.index.index_put((taken,), empty[: len(taken)])


def _reassign(points: Points, centres: Points, has_moved: Tensor, before: Nearest) -> Nearest:
    """A centre that stayed can win a row only if the row's own moved, and no moved centre is as near as that was."""
    moved = has_moved.nonzero()[:, 0]
    if len(moved) == 0:
        return before
    if len(centres) - len(moved) < max(32, len(centres) // 4):  # too few stayed to repay the bookkeeping
        return nearest(points, centres)

    orphaned = has_moved[before.index]
    challenger = _nearest_among(points, centres, moved)
    index, distance = Nearest(before.index, before.distance.masked_fill(orphaned, torch.inf)).closer(challenger)
    exposed = (orphaned & (distance >= before.distance)).nonzero()[:, 0]
    if len(exposed):
        rival = _nearest_among(points[exposed], centres, (~has_moved).nonzero()[:, 0])
        index[exposed], distance[exposed] = rival.closer(Nearest(index[exposed], distance[exposed]))
    return Nearest(index, distance)


def _nearest_among(points: Points, centres: Points, some: Tensor) -> Nearest:
    index, distance = nearest(points, centres[some])
    return Nearest(some[index], distance)
