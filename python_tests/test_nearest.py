from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.ops import dispatch
from d3gu_ext.ops.distances import distances
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.points import without

# One either side of every tile edge: 128 rows, 64 features, and 64, 128 and 256 centres.
SHAPES = [
    (1, 1, 1),
    (1, 5, 300),
    (127, 63, 63),
    (128, 64, 64),
    (129, 65, 65),
    (70, 3, 127),
    (70, 8, 129),
    (50, 40, 255),
    (257, 130, 257),
    (1100, 20, 30),
    (9, 16, 9000),
    (40, 700, 20),
]


def exact_distances(x, centroids):
    return torch.cdist(x.cpu().double(), centroids.cpu().double(), compute_mode="donot_use_mm_for_euclid_dist")


def assert_within_bound(form, x, centroids, excess=0.01):
    index, squared = d3.nearest(form(x), form(centroids))
    exact = exact_distances(x, centroids)
    assert index.dtype == torch.int64
    chosen = exact.gather(1, index.cpu()[:, None])[:, 0]
    assert (chosen <= exact.amin(1) * (1 + excess)).all()
    assert_close(squared.cpu().double(), chosen.square(), rtol=1e-4, atol=0)
    return index.cpu()


@pytest.mark.parametrize(("rows", "dim", "k"), SHAPES)
def test_matches_float64_at_tile_edges(form, rows, dim, k):
    assert_within_bound(form, torch.randn(rows, dim), torch.randn(k, dim), excess=3e-3 if form.fp16 else 1e-4)


def test_no_rows(form):
    index, squared = d3.nearest(form(torch.empty(0, 4)), form(torch.randn(3, 4)))
    assert index.shape == squared.shape == (0,)


def test_each_row_finds_itself(form):
    x = torch.randn(300, 12)
    assert assert_within_bound(form, x, x).tolist() == list(range(300))


def test_ties_go_to_the_lowest_index(form):
    grid = torch.randint(-2, 3, (600, 2)).float()
    x = torch.cat([grid[:60], grid[:60] + 0.5, grid[:60] * 9])
    assert torch.equal(assert_within_bound(form, x, grid), exact_distances(x, grid).argmin(1))


def test_a_row_at_the_origin_is_not_given_to_padding(form):
    assert_within_bound(form, torch.zeros(1, 7), torch.randn(5, 7) + 1000)


@pytest.mark.parametrize("spread", [1e-1, 1e-2, 1e-3, 1e-5])
def test_tight_clusters_far_apart(form, spread):
    sites = torch.randn(4, 24)
    x, centroids = (sites.repeat(count, 1) + spread * torch.randn(4 * count, 24) for count in (30, 80))
    assert_within_bound(form, x, centroids)


@pytest.mark.parametrize("size", [1e4, 1e9, 1e15])
def test_one_wild_outlier(form, size):
    x, centroids = torch.randn(100, 9), torch.randn(20, 9)
    x[0] = centroids[3] = size
    assert_within_bound(form, x, centroids)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e5)])
def test_any_scale_and_offset(form, scale, offset):
    assert_within_bound(form, torch.randn(90, 33) * scale + offset, torch.randn(17, 33) * scale + offset)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(form, dtype):
    x, centroids = (300 * torch.randn(count, 10).to(dtype) for count in (150, 11))
    assert_within_bound(form, x, centroids)
    assert d3.nearest(form(x), form(centroids)).distance.dtype == torch.promote_types(dtype, torch.float32)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[:, ::2], lambda x: x[:, :3].contiguous()[1:]])
def test_strided_rows_are_read_rightly_and_left_unchanged(form, view):
    base = form(torch.randn(50, 50))
    before, x = base.clone(), view(base)
    assert_within_bound(form, x, x[::7] + 0.1)
    assert torch.equal(base, before)


@pytest.fixture
def beyond_32_bits():
    """Pages of zeros take no memory until they are written. test_cuda.py has the same rows on a card."""
    x = torch.from_numpy(np.zeros((2**20 + 1, 2048), np.float16))
    x[-1] = 8
    return x


def test_the_last_of_two_billion_numbers_gets_its_label(beyond_32_bits):
    assert d3.nearest(beyond_32_bits, beyond_32_bits[[0, -1]]).index.nonzero().tolist() == [[2**20]]


def test_a_centre_beyond_32_bit_offsets_is_read(form, beyond_32_bits):
    if form.device.type != "cpu":
        pytest.skip("it would be copied whole")
    points = dispatch.prepare(torch.tensor([[0.0], [7.0]]).repeat(1, 2048))
    measured = distances(points, replace(points, source=beyond_32_bits), torch.tensor([2**20, 2**20]))
    assert points.frame.unscaled(measured).tolist() == [64 * 2048, 2048]


def test_rows_left_out_are_never_chosen(form):
    points = dispatch.prepare(form(torch.randn(3, 5).repeat(200, 1)))
    taken = form(torch.arange(300))
    assert nearest(points[:3], without(points, taken)).index.tolist() == [300, 301, 302]


def test_autocast_and_low_matmul_precision_change_nothing(form):
    x, centroids = form(torch.randn(400, 64)), form(torch.randn(70, 64))
    expected = d3.nearest(x, centroids)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(form.device.type, dtype=torch.bfloat16):
            assert_close(d3.nearest(x, centroids), expected, rtol=0, atol=0)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_an_inherited_precision_setting_stays_inherited():
    with torch.backends.flags(fp32_precision="tf32"):
        d3.nearest(torch.randn(5, 3), torch.randn(2, 3))
    assert torch.backends.mkldnn.matmul.fp32_precision != "tf32"


@given(st.integers(1, 60), st.integers(1, 6), st.integers(1, 150), st.floats(-5, 0), st.integers(0, 2**31))
def test_unsettled_distances_keep_their_contract(form, rows, dim, k, log_spread, seed):
    """Lloyd merges these distances across calls, which is safe only within 0.94%."""
    torch.manual_seed(seed)
    sites = torch.randn(3, dim)
    x, centroids = (sites[torch.arange(count) % 3] + 10**log_spread * torch.randn(count, dim) for count in (rows, k))
    points = dispatch.prepare(form(x), form(centroids))
    index, distance, _ = nearest(points, points.frame.pack(form(centroids)))
    reported, exact = points.frame.unscaled(distance).cpu(), exact_distances(x, centroids).square()
    assert (exact.gather(1, index.cpu()[:, None])[:, 0] <= 1.0095 * reported).all()
    assert (reported <= 1.0095 * exact.amin(1)).all()
