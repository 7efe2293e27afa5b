import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import d3gu_ext as d3


def assert_matches_float64(form, x, labels, k, weights, atol=1e-6):
    means, totals = d3.weighted_means(form(x), form(labels), k, weights=form(weights))
    members = F.one_hot(labels.long(), k).T * weights.double()
    assert_close(totals.cpu().double(), members.sum(1), rtol=1e-6, atol=0)
    expected = (members @ x.double() / members.sum(1, keepdim=True)).nan_to_num(0)
    assert_close(means.cpu().double(), expected, rtol=2e-7, atol=atol)


@pytest.mark.parametrize(
    ("rows", "dim", "k"),
    [(0, 3, 2), (1, 1, 1), (127, 127, 1), (128, 128, 1), (129, 129, 1), (3000, 5, 4), (90, 300, 400), (50, 2, 2**15)],
)
def test_matches_float64(form, rows, dim, k):
    assert_matches_float64(form, torch.randn(rows, dim), torch.randint(k, (rows,)), k, torch.rand(rows))


def test_worked_example(form):
    x, labels = torch.tensor([[0.0], [4.0], [7.0], [9.0]]), torch.tensor([0, 0, 2, 3], dtype=torch.int32)
    means, totals = d3.weighted_means(form(x), form(labels), 4, weights=form(torch.tensor([1, 3, 2, 0])))
    assert means[:, 0].tolist() == [3, 0, 7, 0]
    assert totals.tolist() == [4, 0, 2, 0]


def test_weights_of_very_different_sizes(form):
    labels = torch.arange(600) % 3
    weights = torch.rand(600) * torch.tensor([1e-30, 1, 1e30])[labels]
    assert_matches_float64(form, torch.randn(600, 4), labels, 3, weights)


def test_a_long_sum_far_from_the_origin_does_not_drift(form):
    assert_matches_float64(form, torch.randn(20_000, 2) + 1e5, torch.zeros(20_000).long(), 1, torch.rand(20_000), 0)


def test_fp16_rows_do_not_overflow_and_weights_may_be_expanded(form):
    x = torch.full((500, 3), 60_000, dtype=torch.float16)
    assert_matches_float64(form, x, torch.arange(500) % 2, 2, torch.ones(1).expand(500))


def test_float64_weights_beyond_fp32s_range():
    x, weights = torch.tensor([[1.0], [3], [5], [9]]), torch.tensor([1e-60, 1e-60, 1e60, 1e60], dtype=torch.float64)
    assert d3.weighted_means(x, torch.tensor([0, 0, 1, 1]), 2, weights=weights).means[:, 0].tolist() == [2, 7]
