"""Lloyd's algorithm, with scikit-learn's rules for stopping and for empty clusters."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from d3gu_ext.clustering.seeding import seeds
from d3gu_ext.ops.distances import distances
from d3gu_ext.ops.fused_lloyd import lloyd_steps
from d3gu_ext.ops.lloyd_steps import Status
from d3gu_ext.ops.numerics import widest_dtype
from d3gu_ext.ops.phases import phase
from d3gu_ext.ops.points import AnyPoints, variance


class Fit(NamedTuple):
    centroids: Tensor
    labels: Tensor
    iterations: int


def best_of_starts(
    points: AnyPoints,
    weights: Tensor,
    k: int,
    generator: Generator,
    starts: int,
    max_iter: int = 300,
    tol: float = 1e-4,
) -> Fit:
    """It has fewer than `k` centroids only if there are fewer distinct rows of positive weight."""
    fits = (lloyd(points, weights, seeds(points, weights, k, generator), max_iter, tol) for _ in range(starts))
    return next(fits) if starts == 1 else min(fits, key=lambda fit: inertia(points, weights, fit))


@phase("lloyd")
def lloyd(points: AnyPoints, weights: Tensor, centroids: Tensor, max_iter: int = 300, tol: float = 1e-4) -> Fit:
    steps, status = lloyd_steps(points, weights, centroids, tol * variance(points)), Status()
    while status.iterations < max_iter and not status.converged:
        if status.blocked and _can_split(points, weights, steps.labels, len(centroids)):
            distance = distances(points, steps.centres, steps.labels)
            steps.relabel(*_refills(steps.labels, distance, weights, len(centroids)))
        status = steps.iterate(max_iter - status.iterations, allow_empty=status.blocked)
    return Fit(steps.centres.values, steps.labels, status.iterations)


def inertia(points: AnyPoints, weights: Tensor, fit: Fit) -> float:
    """In the points' frame."""
    distance = distances(points, points.frame.pack(fit.centroids), fit.labels)
    return (weights * distance).sum(dtype=widest_dtype(weights.device)).item()


def _can_split(points: AnyPoints, weights: Tensor, labels: Tensor, k: int) -> bool:
    """Whether some cluster has two different rows. If none has, refills would chase the means' rounding for ever."""
    rows = weights.nonzero()[:, 0]
    members = rows.new_zeros(k).scatter_reduce_(0, labels[rows], rows, "amax")
    return bool(distances(points, points[members], labels)[rows].any())


def _refills(labels: Tensor, distance: Tensor, weights: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The rows farthest from their centres, and the clusters with no weight that take them.

    Unlike scikit-learn, it never takes a row of weight zero, which would leave the cluster empty.
    """
    empty = torch.ones(k, dtype=torch.bool, device=labels.device).index_fill_(0, labels[weights > 0], False)
    clusters = empty.nonzero()[:, 0]
    distance, farthest = distance.where(weights > 0, 0).sort(descending=True, stable=True)
    taken = farthest[: len(clusters)][distance[: len(clusters)] > 0]
    return taken, clusters[: len(taken)]
