"""An iteration skips most of the work. Each one must still be a textbook iteration."""

import pytest
import torch
from operations import counted
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.ops import dispatch
from d3gu_ext.ops.fused_lloyd import lloyd_steps
from d3gu_ext.ops.running_means import RunningMeans


def exact_means(x, labels, k, weights):
    members = torch.nn.functional.one_hot(labels.cpu(), k).T * weights.double()
    return members @ x.double() / members.sum(1, keepdim=True)


@pytest.mark.parametrize(
    ("rows", "dim", "k", "offset"), [(700, 6, 9, 0), (1500, 5, 290, 0), (1200, 3, 600, 0), (420, 4, 270, 3e3)]
)
def test_each_iteration_is_the_textbook_one(form, rows, dim, k, offset):
    x, weights = torch.randn(rows, dim), torch.rand(rows) ** 3
    x[::2] += offset
    steps = lloyd_steps(dispatch.prepare(form(x)), form(weights), form(x[:k]), form(torch.tensor(0.0)))
    for iteration in range(1, 100):
        before, means = steps.centres.values.cpu().double(), exact_means(x, steps.labels, k, weights)
        status = steps.iterate(1, allow_empty=True)
        centres = steps.centres.values.cpu().double()
        assert_close(centres, means.where(means.isfinite(), before), rtol=1e-6, atol=2e-6)
        distances = torch.cdist(x.double(), centres, compute_mode="donot_use_mm_for_euclid_dist")
        assert (distances.gather(1, steps.labels.cpu()[:, None])[:, 0] <= 1.01 * distances.amin(1)).all()
        assert status == (iteration, torch.equal(centres, before), False)
        if status.converged:
            break
    assert status.converged and iteration > 1


@pytest.mark.parametrize("max_iter", [1, 3, 4, 6])
def test_queued_iterations_stop_at_the_limit(form, max_iter):
    x = torch.randn(400, 2)
    assert d3.kmeans(form(x), 20, init=form(x[:20]), max_iter=max_iter, tol=0).iterations == max_iter


def test_empty_clusters_among_many_are_refilled(form):
    x = torch.randn(600, 3)
    start = torch.cat([x[:100], torch.full((5, 3), 50.0), x[100:260]])
    assert len(d3.kmeans(form(x), len(start), init=form(start)).labels.unique()) == len(start)


@pytest.mark.parametrize(("value", "weight"), [(1e25, 1.0), (3.0, 1e25)])
def test_a_far_or_heavy_row_leaves_no_trace_in_the_cluster_that_it_left(value, weight):
    x, weights, labels = torch.randn(400, 2), torch.rand(400), torch.arange(400) % 3
    x[0], weights[0] = value, weight
    running = RunningMeans(x, labels, 3, weights, None)
    for row, label in [(0, 1), (7, 2), (0, 2), (9, 1)]:
        labels[row] = label
        assert_close(running.of(labels).means, exact_means(x, labels, 3, weights).float())


def test_with_the_kernels_the_host_waits_once_in_several_iterations(form):
    if not form.fp16:
        pytest.skip("the torch form waits at each step")
    x = form(torch.rand(900, 2))
    with counted() as operations:
        iterations = d3.kmeans(x, 12, init=x[:12] / 2 + 0.25, tol=0).iterations
    assert iterations > 15 and operations.waits <= 8 + iterations / 4
