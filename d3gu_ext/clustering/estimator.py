"""scikit-learn's KMeans, computed by ours. Only `d3gu_ext.KMeans` loads this module, and with it scikit-learn."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.cluster
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, validate_data
from torch import Tensor

from d3gu_ext.clustering.api import Nearest, kmeans, nearest
from d3gu_ext.ops.arguments import checked_pool, checked_weights
from d3gu_ext.ops.arrays import shared_tensor
from d3gu_ext.ops.numerics import chunks, full_precision, joined_columns, widest_dtype, working_dtype
from d3gu_ext.ops.streaming import blocks, fetch, placed, stand_in

_FLOATS = [np.float64, np.float32]
_MOST_DENSE = 2**30  # numbers that a sparse matrix may grow to


class KMeans(sklearn.cluster.KMeans):
    """`sklearn.cluster.KMeans` with the same parameters, methods and attributes, on the GPU if there is one.

    A tensor in gives tensors out, on its own device; anything else gives NumPy arrays. The work is done on `device`,
    by default the best there is. `algorithm`, `copy_x` and `verbose` change nothing: the result is Lloyd's, and `X`
    is never written to. A sparse `X` is made dense.

    >>> KMeans(2).fit([[0.0], [1.0], [10.0]], sample_weight=[3, 1, 1]).inertia_
    0.75
    """

    _parameter_constraints: ClassVar = sklearn.cluster.KMeans._parameter_constraints | {
        "device": [str, torch.device, None]
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str | torch.device | None = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init, self.max_iter, self.tol = n_clusters, init, n_init, max_iter, tol
        self.verbose, self.random_state, self.copy_x, self.algorithm = verbose, random_state, copy_x, algorithm
        self.device = device

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        self._validate_params()
        rows, there = self._rows(X, reset=True)
        if len(rows) < self.n_clusters:
            raise ValueError(f"n_samples={len(rows)} should be >= n_clusters={self.n_clusters}.")
        weights, rows = _weights(sample_weight, there), placed(rows, there.device)
        options: dict[str, Any] = {"max_iter": self.max_iter, "tol": self.tol, "device": there.device}
        starts = self._starts(X, rows, there, weights)
        fits = (kmeans(rows, self.n_clusters, weights=weights, **options, **start) for start in starts)
        best = min(fits, key=lambda fit: fit.inertia)
        self.cluster_centers_, self.labels_ = _like(X, best.centroids), _labels_like(X, best.labels)
        self.inertia_, self.n_iter_, self._n_features_out = best.inertia, best.iterations, self.n_clusters
        return self

    def predict(self, X: Any) -> Any:
        """The index [N] of each row's nearest centre."""
        return _labels_like(X, self._nearest(X).index)

    def transform(self, X: Any) -> Any:
        """The distances [N, K] from each row to each centre."""
        rows, centres = self._rows_and_centres(X)
        wide = centres.to(widest_dtype(centres.device))
        middle = wide.mean(0)  # the products then have less to cancel
        distances = rows.new_empty(len(rows), len(centres), dtype=centres.dtype)
        with full_precision(centres.device):
            for some in chunks(len(rows), max(centres.shape), centres.device):
                distances[some] = torch.cdist(fetch(rows, some, centres.device) - middle, wide - middle)
        return _like(X, distances)

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of each row's squared distance to its nearest centre."""
        distance = self._nearest(X).distance
        return -(distance * _weights(sample_weight, distance)).sum().item()

    def _starts(self, X: Any, rows: Tensor, there: Tensor, weights: Tensor) -> Iterator[dict[str, Any]]:
        """The arguments with which each call of `kmeans` starts."""
        random, k = check_random_state(self.random_state), self.n_clusters
        named = self.init if isinstance(self.init, str) else None
        drawn = named == "random" or callable(self.init)
        starts = (10 if drawn else 1) if self.n_init == "auto" else int(self.n_init)
        if named == "k-means++":
            yield {"n_init": starts, "seed": random.randint(2**31 - 1)}
        elif named == "random":
            chance = (weights / weights.sum()).cpu().numpy()
            for _ in range(starts):
                yield {"init": _as_centres(rows[random.choice(len(rows), k, replace=False, p=chance)], there)}
        elif drawn:
            for _ in range(starts):
                yield {"init": _as_centres(self.init(_like(X, rows), k, random_state=random), there)}
        else:
            if starts > 1:
                message = f"init gives the centres, so there is one start and not n_init={starts}"
                warnings.warn(message, RuntimeWarning, stacklevel=4)
            yield {"init": _as_centres(self.init, there)}

    def _nearest(self, X: Any) -> Nearest:
        rows, centres = self._rows_and_centres(X)
        parts = (nearest(block, centres) for block in blocks(rows, centres.device))
        return Nearest(*joined_columns(parts, len(rows)))

    def _rows_and_centres(self, X: Any) -> tuple[Tensor, Tensor]:
        check_is_fitted(self)
        rows, there = self._rows(X, reset=False)
        return rows, _as_centres(self.cluster_centers_, there)

    def _rows(self, X: Any, reset: bool) -> tuple[Tensor, Tensor]:
        """The rows where they lie, and what stands in for them on the device that does the work."""
        if isinstance(X, Tensor):
            exact = widest_dtype(X.device) if X.element_size() > 2 else torch.float32  # for integers
            rows = checked_pool("X", X if X.is_floating_point() or X.is_complex() else X.to(exact))
            validate_data(self, rows, reset=reset, skip_check_array=True)
        else:
            array = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, order="C")
            rows = shared_tensor(array if isinstance(array, np.ndarray) else _dense(array))
        return rows, stand_in(rows, self.device or _best_device(rows))


def _best_device(rows: Tensor) -> torch.device:
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if gpu is None or rows.device.type != "cpu" or rows.dtype.itemsize > widest_dtype(gpu).itemsize:
        return rows.device
    return gpu


def _dense(matrix: Any) -> np.ndarray:
    if math.prod(matrix.shape) > _MOST_DENSE:
        raise ValueError(
            f"a sparse X is made dense, and may then have 2^30 numbers, got shape {list(matrix.shape)}; "
            "reduce its features first, or use sklearn.cluster.KMeans"
        )
    return matrix.toarray()


def _as_centres(centres: Any, there: Tensor) -> Tensor:
    if not isinstance(centres, Tensor):
        centres = shared_tensor(check_array(centres, dtype=_FLOATS, order="C"))
    return centres.to(there.device, working_dtype(there))


def _weights(sample_weight: Any, there: Tensor) -> Tensor:
    if not isinstance(sample_weight, Tensor):
        sample_weight = shared_tensor(_check_sample_weight(sample_weight, np.empty((len(there), 0))))
    return checked_weights(sample_weight.to(there.device, widest_dtype(there.device)), there)


def _like(X: Any, result: Tensor) -> Any:
    return result.to(X.device) if isinstance(X, Tensor) else result.cpu().numpy()


def _labels_like(X: Any, labels: Tensor) -> Any:
    """scikit-learn's are int32, and torch indexes with int64."""
    return _like(X, labels if isinstance(X, Tensor) else labels.int())
