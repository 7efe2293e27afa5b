"""The primitives inside other people's programs: compiled, under autocast or inference mode, and in CUDA graphs."""

import pytest
import torch
from operations import counted
from torch import nn
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.ops import library


@pytest.fixture
def work(form):
    """All four public primitives, with ordinary torch before and after them."""
    torch.compiler.reset()
    heads = form(nn.Linear(6, 3)), form(d3.nn.Discriminator(6, 2, hidden=8))

    def run(x):
        x = 2 * x
        utility = d3.gradient_utility(x, *heads)
        index, distance = d3.nearest(x, x[:4])
        means, totals = d3.weighted_means(x, index, 4, weights=utility.score)
        return *utility, *d3.feature_gradients(x, *heads), index, distance + 1, means, totals

    return run


@pytest.mark.parametrize("requires_grad", [False, True])
def test_opcheck(form, requires_grad):
    def tensor(*shape):
        return form(torch.rand(shape)).requires_grad_(requires_grad)

    x, heads = tensor(20, 4), ([tensor(3, 4), tensor(2, 4)], [tensor(3), tensor(2)], None)
    for operator, arguments in [
        (library.nearest, (x, tensor(3, 4))),
        (library.weighted_means, (x, form(torch.arange(20) % 3), 3, tensor(20))),
        (library.gradient_utility, (x, *heads)),
        (library.feature_gradients, (x, *heads)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}
        assert not any(output.requires_grad for output in operator(*arguments))


def test_compiled_as_one_graph(form, work):
    # Inductor takes half a minute on a CPU, and treats the operators as aot_eager does.
    compiled = torch.compile(work, fullgraph=True, backend="inductor" if form.device.type == "cuda" else "aot_eager")
    for rows in (30, 47):
        x = form(torch.randn(rows, 6))
        assert_close(compiled(x), work(x))


def test_a_compiled_graph_still_refuses_nan():
    compiled = torch.compile(lambda x: d3.nearest(x, torch.ones(1, 2)), fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="x must be finite"):
        compiled(torch.tensor([[0, torch.nan]]))


def test_autocast_and_inference_mode_change_no_bit(form, work):
    x = form(torch.randn(30, 6))
    expected = *work(x), d3.kmeans(x, 4).centroids
    for mode in (torch.autocast(form.device.type, torch.bfloat16), torch.inference_mode()):
        with mode:
            assert_close((*work(x), d3.kmeans(x, 4).centroids), expected, rtol=0, atol=0)


def test_in_a_cuda_graph(form, work, monkeypatch):
    if not form.fp16:
        pytest.skip("the torch forms wait for the device")
    x = form(torch.randn(30, 6))
    expected = work(-x)
    if x.is_cuda:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            got = work(x)
        x.neg_()
        graph.replay()
    else:  # what capture needs of the host: that it never waits
        monkeypatch.setattr("d3gu_ext.ops.arguments.is_recording", lambda tensor: True)
        monkeypatch.setattr(torch, "_assert_async", lambda condition, message: None)
        with counted() as operations:
            got = work(-x)
        assert operations.waits == 0 < operations.launches
    assert_close(got, expected, rtol=0, atol=0)
