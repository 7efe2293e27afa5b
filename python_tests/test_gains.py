import pytest
import torch
from torch.testing import assert_close

from d3gu_ext.ops import dispatch
from d3gu_ext.ops.gains import gains


@pytest.mark.parametrize(("candidates", "dim", "judges"), [(1, 1, 1), (129, 65, 63), (7, 20, 1500), (300, 8, 257)])
def test_matches_float64(form, candidates, dim, judges):
    x, weights = torch.randn(candidates + judges, dim), torch.rand(judges)
    between = torch.cdist(x[:candidates].double(), x[candidates:].double()).square()
    distance = 1.2 * between.mean(0)
    points = dispatch.prepare(form(x))
    got = gains(points[:candidates], points[candidates:], form(distance.float()) * points.frame.scale**2, form(weights))
    expected = (distance - between).relu() @ weights.double()
    assert_close(points.frame.unscaled(got).cpu().double(), expected, rtol=0, atol=5e-3 * float(expected.max()))
