import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import d3gu_ext as d3
from d3gu_ext.clustering.picks import distinct_nearest_rows
from d3gu_ext.ops import dispatch
from d3gu_ext.samplers import SAMPLERS, Labelled


def heads(dim, device="cpu"):
    classifier, discriminator = nn.Linear(dim, 4), d3.nn.Discriminator(dim, 2, hidden=16)
    return {"classifier": classifier.to(device), "discriminator": discriminator.to(device)}


def test_gu_kmeans_is_weighted_kmeans_on_the_utility(form):
    features, model = form(torch.randn(400, 8)), heads(8, form.device)
    selection = d3.select(features, 10, beta=3.0, seed=5, **model)
    utility = d3.gradient_utility(features, **model).score
    assert torch.equal(selection.scores, utility)
    clustering = d3.kmeans(features, 10, weights=(utility / utility.max()) ** 3.0, seed=5)
    assert torch.equal(selection.centroids, clustering.centroids)
    distances = torch.cdist(selection.centroids, features)
    assert (distances.gather(1, selection.indices[:, None])[:, 0] <= 1.01 * distances.amin(1) + 1e-3).all()


def test_the_ablations_without_clustering_take_the_highest_scores():
    features, model = torch.randn(200, 8), heads(8)
    utility = d3.gradient_utility(features, **model)
    assert torch.equal(d3.select(features, 7, method="gu", **model).indices, utility.score.topk(7).indices)
    by_norm = d3.select(features, 7, method="gu-cls", classifier=model["classifier"])
    assert torch.equal(by_norm.indices, utility.cls_norm.topk(7).indices)


def test_beta_zero_is_plain_kmeans():
    features = torch.randn(200, 8)
    plain = d3.select(features, 9, method="kmeans")
    assert torch.equal(d3.select(features, 9, beta=0, **heads(8)).indices, plain.indices)


def test_a_model_without_a_discriminator_is_scored_by_its_class_gradient():
    features, model = torch.randn(200, 8), heads(8)
    selection = d3.select(features, 9, classifier=model["classifier"], loss="none")
    assert torch.equal(selection.scores, d3.gradient_utility(features, **model).cls_norm)


def test_the_closest_centroid_keeps_a_shared_row(form):
    rows, centroids = torch.tensor([[0.0], [10], [13], [30]]), torch.tensor([[8.0], [9.5], [11], [29]])
    # Three want 10. 9.5 keeps it; 8 and 11 then both want 13, which 11 keeps; 8 is left with 0.
    assert distinct_nearest_rows(dispatch.prepare(form(rows)), form(centroids)).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize(("positions", "budget"), [(1, 4), (2, 6), (2, 10), (10, 9)])
def test_degenerate_pools_give_distinct_rows(form, method, positions, budget):
    features = form(torch.randn(positions, 3).repeat(10 // positions, 1))
    indices = d3.select(features, budget, method=method, **heads(3, form.device)).indices
    assert len(indices) == len(indices.unique()) == budget


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize("kind", ["one row", "zeros", "saturated", "huge", "tiny", "fp16", "float64"])
def test_odd_pools_give_distinct_rows(method, kind):
    torch.manual_seed(0)
    features, model = torch.randn(1 if kind == "one row" else 60, 3), heads(3)
    features *= {"zeros": 0, "huge": 1e15, "tiny": 1e-15}.get(kind, 1)
    features = features.to({"fp16": torch.float16, "float64": torch.float64}.get(kind, torch.float32))
    if kind == "saturated":
        model["classifier"].bias.data[0] = 1e4
    budget = min(7, len(features))
    selection = d3.select(
        features, budget, method=method, labelled=Labelled(features[:2], torch.arange(4)[: len(features[:2])]), **model
    )
    assert len(selection.indices) == len(selection.indices.unique()) == budget
    assert selection.scores.shape == (len(features),) and not selection.scores.isnan().any()


@given(st.integers(0, 2**31), st.integers(1, 40), st.floats(0, 1), st.sampled_from([0, 4, 1000]), st.booleans())
def test_picks_are_distinct_whatever_the_weights(seed, rows, share, beta, subsample):
    torch.manual_seed(seed)
    features, budget = torch.randint(3, (rows, 2)) * 50.0, max(1, round(share * rows))
    selection = d3.select(features, budget, beta=beta, subsample=budget + 1 if subsample else None, **heads(2))
    assert len(selection.indices) == len(selection.indices.unique()) == len(selection.centroids) == budget


def test_a_pool_with_no_utility_is_weighted_uniformly():
    features, model = torch.randn(100, 8), heads(8)
    model["classifier"].bias.data[0] = 1e4
    assert torch.equal(d3.select(features, 5, **model).indices, d3.select(features, 5, method="kmeans").indices)


def test_a_subsample_names_rows_of_the_whole_pool():
    features = torch.arange(4.0).repeat_interleave(100)[:, None] + 0.01 * torch.randn(400, 1)
    assert sorted((d3.select(features, 4, method="kmeans", subsample=60).indices // 100).tolist()) == [0, 1, 2, 3]


def test_random_favours_no_row():
    picks = torch.cat([d3.select(torch.zeros(10, 1), 3, method="random", seed=seed).indices for seed in range(1000)])
    assert ((picks.bincount() - 300).abs() < 60).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": 11}, r"budget must be at most the size of the pool \(10 rows\), got 11"),
        ({"method": "best"}, "method must be a function or one of random"),
        ({"classifier": None}, "classifier must be a torch.nn.Module"),
        ({"features": torch.full((10, 3), torch.inf)}, "features must be finite"),
        ({"beta": -1}, "beta must be finite and not negative"),
        ({"subsample": 2}, "subsample must be at least 3"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        d3.select(**{"features": torch.randn(10, 3), "budget": 3, **heads(3)} | changes)


def test_select_loads_nothing_but_torch():
    script = """
import sys, torch, d3gu_ext as d3
d3.select(torch.randn(50, 4), 3, classifier=torch.nn.Linear(4, 2), discriminator=d3.nn.Discriminator(4, 1))
print(*{"sklearn", "timm", "torchvision", "pydantic", "PIL", "torch._dynamo", "sympy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
