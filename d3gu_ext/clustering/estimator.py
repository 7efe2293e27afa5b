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

from d3gu_ext.clustering.api import KMeansResult, kmeans, nearest
from d3gu_ext.ops.arguments import checked_rows, checked_weights
from d3gu_ext.ops.arrays import shared_tensor
from d3gu_ext.ops.numerics import chunks, full_precision, widest_dtype, working_dtype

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
        rows = self._rows(X, reset=True)
        if len(rows) < self.n_clusters:
            raise ValueError(f"n_samples={len(rows)} should be >= n_clusters={self.n_clusters}.")
        fit = min(self._fits(rows, _weights(sample_weight, rows), X), key=lambda fit: fit.inertia)
        self.cluster_centers_, self.labels_ = _like(X, fit.centroids), _labels_like(X, fit.labels)
        self.inertia_, self.n_iter_, self._n_features_out = fit.inertia, fit.iterations, self.n_clusters
        return self

    def predict(self, X: Any) -> Any:
        """The index [N] of each row's nearest centre."""
        return _labels_like(X, nearest(*self._rows_and_centres(X)).index)

    def transform(self, X: Any) -> Any:
        """The distances [N, K] from each row to each centre."""
        rows, centres = self._rows_and_centres(X)
        wide = centres.to(widest_dtype(rows.device))
        middle = wide.mean(0)  # the products then have less to cancel
        home = X.device if isinstance(X, Tensor) else "cpu"
        distances = torch.empty(len(rows), len(centres), dtype=working_dtype(rows), device=home)
        with full_precision(rows.device):
            for some in chunks(len(rows), max(centres.shape), rows.device):
                distances[some] = torch.cdist(rows[some] - middle, wide - middle)
        return _like(X, distances)

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of each row's squared distance to its nearest centre."""
        rows, centres = self._rows_and_centres(X)
        distance = nearest(rows, centres).distance.to(widest_dtype(rows.device))
        return -(distance * _weights(sample_weight, rows)).sum().item()

    def _fits(self, rows: Tensor, weights: Tensor, X: Any) -> Iterator[KMeansResult]:
        """One for each start that `kmeans` cannot make itself."""
        random = check_random_state(self.random_state)
        options: dict[str, Any] = {"weights": weights, "max_iter": self.max_iter, "tol": self.tol}
        named = self.init if isinstance(self.init, str) else None
        drawn = named == "random" or callable(self.init)
        starts = (10 if drawn else 1) if self.n_init == "auto" else int(self.n_init)
        if named == "k-means++":
            yield kmeans(rows, self.n_clusters, n_init=starts, seed=random.randint(2**31 - 1), **options)
            return
        if not drawn and starts > 1:
            message = f"init gives the centres, so there is one start and not n_init={starts}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        for _ in range(starts if drawn else 1):
            if named == "random":
                chance = weights.cpu().double().numpy()
                centres = rows[random.choice(len(rows), self.n_clusters, replace=False, p=chance / chance.sum())]
            else:
                given = self.init(_like(X, rows), self.n_clusters, random_state=random) if drawn else self.init
                centres = _as_tensor(given, rows)
            yield kmeans(rows, self.n_clusters, init=centres, **options)

    def _rows_and_centres(self, X: Any) -> tuple[Tensor, Tensor]:
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        return rows, _as_tensor(self.cluster_centers_, rows)

    def _rows(self, X: Any, reset: bool) -> Tensor:
        if isinstance(X, Tensor):
            rows = checked_rows("X", X if X.is_floating_point() else X.float())
            validate_data(self, rows, reset=reset, skip_check_array=True)
        else:
            array = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, order="C")
            rows = shared_tensor(array if isinstance(array, np.ndarray) else _dense(array))
        return rows.to(self.device or _best_device(rows))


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


def _as_tensor(centres: Any, rows: Tensor) -> Tensor:
    if not isinstance(centres, Tensor):
        centres = shared_tensor(check_array(centres, dtype=_FLOATS, order="C"))
    return centres.to(rows.device, working_dtype(rows))


def _weights(sample_weight: Any, rows: Tensor) -> Tensor:
    if not isinstance(sample_weight, Tensor):
        sample_weight = shared_tensor(_check_sample_weight(sample_weight, rows))
    return checked_weights(sample_weight.to(rows.device, widest_dtype(rows.device)), rows)


def _like(X: Any, result: Tensor) -> Any:
    return result.to(X.device) if isinstance(X, Tensor) else result.cpu().numpy()


def _labels_like(X: Any, labels: Tensor) -> Any:
    """scikit-learn's are int32, and torch indexes with int64."""
    return _like(X, labels if isinstance(X, Tensor) else labels.int())
