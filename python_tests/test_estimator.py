import doctest

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Clue
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import d3gu_ext as d3
from d3gu_ext.clustering import estimator

X, BLOB = make_blobs(300, n_features=5, centers=6, cluster_std=0.5, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0, 2, len(X))

# scikit-learn's own KMeans fails these two: a seed drawn by weight is not the seed drawn from repeated rows.
ALSO_FAIL_THERE = {f"check_sample_weight_equivalence_on_{kind}_data": "random seeding" for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore:x has only")
@parametrize_with_checks([d3.KMeans(2)], expected_failed_checks=lambda _: ALSO_FAIL_THERE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_takes_all_of_scikit_learns_parameters_with_the_same_defaults():
    assert d3.KMeans().get_params() == sklearn.cluster.KMeans().get_params() | {"device": None}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_from_the_same_centres_it_gives_scikit_learns_results(dtype):
    rows, others = X.astype(dtype), X[:40].astype(dtype) + 1
    ours, theirs = (
        kind(9, init=rows[:9]).fit(rows, sample_weight=WEIGHTS) for kind in (d3.KMeans, sklearn.cluster.KMeans)
    )
    for result in (
        lambda model: model.cluster_centers_,
        lambda model: model.labels_,
        lambda model: model.predict(others),
        lambda model: model.transform(others),
    ):
        assert_allclose(result(ours), result(theirs), rtol=1e-4, atol=1e-4, strict=True)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.score(others, sample_weight=2) == pytest.approx(theirs.score(others, sample_weight=2), rel=1e-5)


@pytest.mark.parametrize(
    "init", ["k-means++", "random", lambda X, k, random_state: X[random_state.permutation(len(X))[:k]]]
)
def test_each_kind_of_start_finds_the_blobs_and_repeats(init):
    first, again = (d3.KMeans(6, init=init, n_init=30, random_state=1).fit(X) for _ in range(2))
    assert len(set(zip(first.labels_, BLOB, strict=True))) == 6
    assert_array_equal(first.cluster_centers_, again.cluster_centers_)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int64])
def test_tensors_in_give_tensors_out(form, dtype):
    rows = form(torch.tensor([[0], [4], [100], [108]], dtype=dtype))
    model = d3.KMeans(2, init=[[0], [100]], device=form.device)
    distances = model.fit_transform(rows, sample_weight=torch.tensor([3, 1, 1, 1]))
    assert model.cluster_centers_.tolist() == [[1], [104]] and model.inertia_ == pytest.approx(44)
    assert distances.tolist() == [[1, 104], [3, 100], [99, 4], [107, 4]]
    assert model.labels_.tolist() == model.predict(rows).tolist() == [0, 0, 1, 1]
    assert all(result.device == rows.device for result in (distances, model.labels_, model.cluster_centers_))
    assert_array_equal(model.predict([[90.0]]), np.array([1], dtype=np.int32), strict=True)


def test_large_integers_stay_apart():
    assert sorted(d3.KMeans(2).fit(torch.tensor([[2**30], [2**30 + 1]])).labels_) == [0, 1]


def test_a_reversed_view():
    assert d3.KMeans(1).fit(np.array([[1.0], [3.0]])[:, ::-1]).cluster_centers_ == [[2]]


def test_distances_stay_exact_far_from_the_origin():
    rows = (X + 1e4).astype(np.float32)
    model = d3.KMeans(6, random_state=0).fit(rows)
    exact = np.linalg.norm(rows[:, None].astype(float) - model.cluster_centers_, axis=2)
    assert_allclose(model.transform(rows), exact, rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (torch.full((9, 2), torch.nan), None, "X must be finite"),
        (X, -WEIGHTS, "not negative"),
        (torch.ones(9, 2), torch.ones(8), r"shape \[N=9\]"),
        (X[:3], None, "n_samples=3 should be >= n_clusters=8"),
        (scipy.sparse.eye(40_000), None, "sparse X is made dense"),
    ],
)
def test_bad_input_is_named(rows, weights, message):
    with pytest.raises(ValueError, match=message):
        d3.KMeans().fit(rows, sample_weight=weights)


def test_clue_picks_the_same_rows_with_either_kmeans():
    labels = np.where(np.arange(len(X)) < 30, BLOB, -1)
    classifier = SklearnClassifier(LogisticRegression(C=0.01), missing_label=-1)
    ours, theirs = (
        Clue(cluster_algo=kind, cluster_algo_dict={"n_init": 5, "random_state": 0}, missing_label=-1).query(
            X, labels, classifier, batch_size=6
        )
        for kind in (d3.KMeans, sklearn.cluster.KMeans)
    )
    assert sorted(ours) == sorted(theirs) and sorted(BLOB[ours]) == list(range(6))


def test_its_docstring_is_right():
    assert doctest.testmod(estimator) == (0, 1)
