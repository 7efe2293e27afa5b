"""What only a real GPU can show."""

import pytest
import torch
from torch import nn

import d3gu_ext as d3
from d3gu_ext.bench.pools import SHAPES, make_pool
from d3gu_ext.ops import dispatch
from d3gu_ext.samplers import SAMPLERS

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


@pytest.fixture(autouse=True, params=["best", "portable"])
def main_loop(request, monkeypatch):
    monkeypatch.setenv("D3GU_KERNELS", request.param)
    assert dispatch.kernels_for(torch.ones(1, 1, device="cuda")) is not None


@pytest.mark.parametrize("name", ["officehome", "domainnet"])
def test_the_utility_meets_its_bound_at_full_size(name):
    pool = make_pool(SHAPES[name], device="cuda")
    got, exact = (
        d3.gradient_utility(
            features, pool.classifier, pool.discriminator, loss="decomposed", alpha=pool.shape.alpha
        ).score
        for features in (pool.features, pool.features.double())
    )
    assert (got - exact).abs().quantile(0.999) <= 2e-3 * exact.max()


def test_scoring_holds_nothing_the_size_of_the_pool():
    features = torch.randn(500_000, 512, device="cuda")
    heads = nn.Linear(512, 345).cuda(), d3.nn.Discriminator(512, 5, hidden=1024).cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    d3.gradient_utility(features, *heads)
    assert torch.cuda.max_memory_allocated() - before < features.nbytes / 3


def test_offsets_beyond_32_bits():
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of GPU memory")
    x = torch.randn(2**20 + 1, 2048, dtype=torch.float16, device="cuda")
    x[-1] = 8
    labels = d3.nearest(x, torch.stack([torch.zeros_like(x[0]), x[-1]])).index
    assert labels.nonzero().tolist() == [[2**20]]
    assert (d3.weighted_means(x, labels, 2).means[1] == 8).all()


def test_twenty_runs_give_the_same_bits():
    x = torch.randn(100_000, 64, device="cuda")
    first, *others = (d3.kmeans(x, 64, max_iter=20).centroids for _ in range(20))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("method", SAMPLERS)
def test_with_deterministic_algorithms_required(method, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    heads = {"classifier": nn.Linear(16, 5).cuda(), "discriminator": d3.nn.Discriminator(16, 2).cuda()}
    torch.use_deterministic_algorithms(True)
    try:
        assert len(d3.select(torch.randn(500, 16, device="cuda"), 20, method=method, **heads).indices.unique()) == 20
    finally:
        torch.use_deterministic_algorithms(False)


def test_input_made_on_a_side_stream():
    x = torch.randn(200_000, 256, device="cuda")
    expected = d3.nearest(2 * x, 2 * x[:300]).index
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.equal(d3.nearest(2 * x, 2 * x[:300]).index, expected)
