"""The public calls of this layer, on the caller's own tensors."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.clustering.lloyd import best_of_starts, inertia, lloyd
from d3gu_ext.ops import library
from d3gu_ext.ops.arguments import (
    check_not_negative,
    checked_count,
    checked_labels,
    checked_pool,
    checked_rows,
    checked_weights,
    holds,
)
from d3gu_ext.ops.dispatch import prepare_pool
from d3gu_ext.ops.numerics import make_generator, relative_weights, working_dtype
from d3gu_ext.ops.streaming import placed, stand_in
from d3gu_ext.ops.weighted_means import Means


class Nearest(NamedTuple):
    index: Tensor  # type: ignore[assignment]  # [N] int64; it hides tuple.index
    distance: Tensor  # [N], squared


@dataclass(frozen=True)
class KMeansResult:
    centroids: Tensor  # [K, D]
    labels: Tensor  # [N] int64, the nearest centroid of each row
    inertia: float  # Σ weight × squared distance to that centroid
    iterations: int


def kmeans(
    x: Tensor,
    k: int,
    *,
    weights: Tensor | None = None,
    init: Tensor | None = None,
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    seed: int = 0,
    device: torch.device | str | None = None,
) -> KMeansResult:
    """Weighted k-means of the rows `x` [N, D], with scikit-learn's stopping rule.

    It starts from `init` [k, D], or else keeps the best of `n_init` weighted greedy k-means++ starts. It stops when no
    label changes, when the centroids' squared shifts add up to at most `tol` times the mean variance of the features,
    or after `max_iter` iterations. A row of weight zero gets a label, but never seeds or pulls a centroid.

    If seeding finds fewer than `k` distinct rows of positive weight it warns, and the spare centroids repeat others.

    Given a `device`, the work is done there, and `x` streams through it if it is too large to be copied. The other
    tensors and the results are on that device.
    """
    rows = checked_pool("x", x)
    x = stand_in(rows, device)
    k, n_init, max_iter = checked_count("k", k), checked_count("n_init", n_init), checked_count("max_iter", max_iter)
    check_not_negative("tol", tol)
    if k > len(x):
        raise ValueError(f"k must be at most the number of rows ({len(x)}), got {k}")
    weights, heaviest = relative_weights(weights, x)

    if init is None:
        points = prepare_pool(placed(rows, x.device), device=x.device)
        fit = best_of_starts(points, weights, k, make_generator(seed, x.device), n_init, max_iter, tol)
    else:
        init = checked_rows("init", init, beside=("x", x)).to(working_dtype(x))
        if len(init) != k:
            raise ValueError(f"init must have k={k} rows, got {len(init)}")
        if n_init != 1:
            raise ValueError(f"n_init must be 1 when init is given, since every start would be the same; got {n_init}")
        points = prepare_pool(placed(rows, x.device), init, device=x.device)
        fit = lloyd(points, weights, init, max_iter, tol)

    found = len(fit.centroids)
    if found < k:
        message = (
            f"x has only {found} distinct rows of positive weight, so {k - found} of the {k} centroids are repeats"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    scale = points.frame.scale.item()
    centroids = fit.centroids[torch.arange(k, device=x.device) % found]
    in_own_units = inertia(points, weights, fit) / scale / scale * heaviest.item()
    return KMeansResult(centroids, fit.labels, in_own_units, fit.iterations)


def nearest(x: Tensor, centroids: Tensor) -> Nearest:
    """For each row of `x` [N, D], the index of the nearest of `centroids` [K, D] and the squared distance to it.

    No row goes to a centroid more than 1% farther than its nearest, and ties go to the lowest index.
    """
    x = checked_rows("x", x)
    centroids = checked_rows("centroids", centroids, beside=("x", x))
    if len(centroids) == 0:
        raise ValueError("centroids must have at least one row")
    return Nearest(*library.nearest(x.double() if centroids.dtype == torch.float64 else x, centroids))


def weighted_means(x: Tensor, labels: Tensor, k: int, *, weights: Tensor | None = None) -> Means:
    """The weighted mean [k, D] and total weight [k] of the rows `x` [N, D] with each of `labels` [N].

    A cluster with no weight gets a mean of zeros. The same input gives the same bits.
    """
    x, k = checked_rows("x", x), checked_count("k", k)
    labels, weights = checked_labels(labels, x, k), checked_weights(weights, x)
    if weights.dtype == torch.float64 and not _fits(weights, working_dtype(x)):
        x = x.double()
    return Means(*library.weighted_means(x, labels, k, weights))


def _fits(weights: Tensor, dtype: torch.dtype) -> bool:
    narrow = weights.to(dtype)
    return holds((narrow.isfinite() & ((narrow > 0) == (weights > 0))).all(), "weights must fit the type of x")
