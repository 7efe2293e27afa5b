import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs
from torch.testing import assert_close

import d3gu_ext as d3


def column(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype)[:, None]


def exact_inertia(x, weights, centroids):
    distances = torch.cdist(x.double(), centroids.cpu().double(), compute_mode="donot_use_mm_for_euclid_dist")
    return float(distances.amin(1).square() @ weights.double())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("k", "options"), [(6, {}), (150, {}), (150, {"tol": 0.0}), (150, {"max_iter": 3}), (20, {"tol": 0.1})]
)
def test_from_the_same_centres_it_gives_scikit_learns_result(dtype, k, options):
    torch.manual_seed(0)
    x, weights = torch.randn(3000, 12, dtype=dtype) + 3, torch.rand(3000, dtype=dtype) ** 4
    theirs = KMeans(k, init=x[:k].numpy(), **options).fit(x.numpy(), sample_weight=weights.numpy())
    ours = d3.kmeans(x, k, weights=weights, init=x[:k], **options)
    assert ours.labels.tolist() == theirs.labels_.tolist()
    assert_close(ours.centroids, torch.from_numpy(theirs.cluster_centers_))
    assert ours.inertia == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.iterations == theirs.n_iter_


@pytest.mark.parametrize(
    ("x", "k"),
    [
        (load_digits().data, 60),
        (make_blobs(2000, 16, centers=40, random_state=0)[0], 40),
        (np.random.default_rng(0).normal(size=(2000, 32)), 100),
    ],
    ids=["digits", "blobs", "noise"],
)
def test_its_own_seeds_are_as_good_as_scikit_learns(x, k):
    weights = np.random.default_rng(0).random(len(x)) ** 2
    theirs = [KMeans(k, random_state=seed).fit(x, sample_weight=weights).inertia_ for seed in range(12)]
    ours = [d3.kmeans(torch.tensor(x), k, weights=torch.tensor(weights), seed=seed).inertia for seed in range(12)]
    assert np.mean(ours) <= 1.005 * np.mean(theirs)


def test_the_result_is_a_fixed_point_with_the_inertia_it_reports(form):
    x, weights = torch.randn(600, 5) + 50, torch.rand(600)
    result = d3.kmeans(form(x), 70, weights=form(weights), tol=0)
    distances = torch.cdist(x.double(), result.centroids.cpu().double())
    assert (distances.gather(1, result.labels.cpu()[:, None])[:, 0] <= 1.01 * distances.amin(1) + 1e-5).all()
    assert_close(result.centroids, d3.weighted_means(form(x), result.labels, 70, weights=form(weights)).means)
    assert result.inertia == pytest.approx(exact_inertia(x, weights, result.centroids), rel=1e-3)


def test_tight_clusters_far_apart(form):
    x = 1000 * torch.randn(3, 8).repeat(60, 1) + 0.01 * torch.randn(180, 8)
    result = d3.kmeans(form(x), 9)
    assert result.inertia == pytest.approx(exact_inertia(x, torch.ones(180), result.centroids), rel=1e-3)
    assert result.inertia < 180 * 8 * 0.01**2


def test_an_empty_cluster_moves_to_the_farthest_row(form):
    result = d3.kmeans(form(column(10, 11, 20, 22)), 3, init=form(column(10, 20, 500)))
    assert result.centroids[:, 0].tolist() == [10.5, 20, 22]


def test_a_cluster_whose_rows_weigh_nothing_is_empty(form):
    weights = form(torch.tensor([1.0, 1, 1, 0]))
    result = d3.kmeans(form(column(10, 11, 15, 500)), 2, init=form(column(10, 500)), weights=weights)
    assert result.centroids[:, 0].tolist() == [10.5, 15]


def test_few_distinct_rows_end_with_a_warning(form):
    with pytest.warns(RuntimeWarning, match="only 2 distinct rows"):
        result = d3.kmeans(form(column(1, 1, 1, 5, 5, 5)), 4)
    assert result.centroids.shape == (4, 1)
    assert result.centroids[result.labels, 0].tolist() == [1, 1, 1, 5, 5, 5]
    assert result.inertia == 0


def test_equal_rows_have_next_to_no_inertia(form):
    assert d3.kmeans(form(torch.full((60, 8), 99840.0)), 1).inertia < 1


def test_spare_centres_do_not_chase_the_rounding_of_copies(form):
    x = form(torch.randn(4, 33).repeat(75, 1))
    assert d3.kmeans(x, 6, weights=form(torch.rand(300)), init=x[:6], tol=0).iterations < 10


def test_a_row_of_no_weight_is_never_a_seed(form):
    for seed in range(10):
        result = d3.kmeans(form(column(0, 4, 1000)), 2, weights=form(torch.tensor([1.0, 1, 0])), seed=seed)
        assert sorted(result.centroids[:, 0].tolist()) == [0, 4]


def test_fp16_rows_do_not_overflow(form):
    result = d3.kmeans(form(column(-300, 300, dtype=torch.float16)), 1)
    assert (result.centroids.item(), result.inertia) == (0, 180_000)


def test_as_many_clusters_as_rows(form):
    result = d3.kmeans(form(torch.randn(40, 3)), 40)
    assert (len(result.labels.unique()), result.inertia) == (40, 0)


def test_a_seed_fixes_the_bits_and_leaves_the_global_generator_alone(form):
    x, state = form(torch.randn(300, 6)), torch.get_rng_state()
    first, again, other = (d3.kmeans(x, 12, seed=seed).centroids for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_more_starts_are_never_worse():
    x = torch.tensor(load_digits().data)
    once, often = ([d3.kmeans(x, 20, n_init=starts, seed=seed).inertia for seed in range(3)] for starts in (1, 4))
    assert all(np.less_equal(often, once)) and sum(often) < sum(once)


@given(st.integers(-80, 80), st.integers(-80, 80))
def test_scaling_rows_or_weights_changes_no_label(row_power, weight_power):
    torch.manual_seed(0)
    x, weights = torch.randn(100, 4), torch.rand(100)
    plain, scaled = (
        d3.kmeans(x, 8, weights=weights),
        d3.kmeans(x * 2.0**row_power, 8, weights=weights * 2.0**weight_power),
    )
    assert torch.equal(plain.labels, scaled.labels)
    assert scaled.inertia == pytest.approx(plain.inertia * 2.0 ** (2 * row_power + weight_power), rel=1e-6, abs=0)


X = torch.arange(8.0).view(4, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: d3.kmeans(X, 5), r"k must be at most the number of rows \(4\), got 5"),
        (lambda: d3.kmeans(X, 0), "k must be at least 1"),
        (lambda: d3.kmeans(X, 2.0), "k must be an integer"),
        (lambda: d3.kmeans(X.numpy(), 2), "x must be a torch.Tensor"),
        (lambda: d3.kmeans(X.long(), 2), "x must hold floating-point numbers"),
        (lambda: d3.kmeans(X[0], 2), r"x must have shape \[rows, features\], got \[2\]"),
        (lambda: d3.kmeans(X.where(X != 5, torch.nan), 2), "row 2 holds NaN"),
        (lambda: d3.kmeans(X, 2, weights=torch.ones(3)), r"weights must have shape \[N=4\], got \[3\]"),
        (lambda: d3.kmeans(X, 2, weights=torch.tensor([1, -2, 1, 1])), "weight 1 is -2"),
        (lambda: d3.kmeans(X, 2, weights=torch.zeros(4)), "must not all be zero"),
        (lambda: d3.kmeans(X, 2, weights=torch.ones(4, device="meta")), r"same device as x \(cpu\), got meta"),
        (lambda: d3.kmeans(X, 2, init=X[:3]), "init must have k=2 rows"),
        (lambda: d3.nearest(X, torch.ones(2, 3)), "centroids must have 2 features like x"),
        (lambda: d3.nearest(X, X[:0]), "at least one row"),
        (lambda: d3.weighted_means(X, torch.tensor([0, 1, 2, 0]), 2), r"labels must lie in 0\.\.1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
