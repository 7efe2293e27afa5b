"""The two primitives of a seeding round that `gains` leaves, against values worked out on paper."""

import pytest
import torch
from torch.testing import assert_close

from d3gu_ext.ops import dispatch
from d3gu_ext.ops.best_seeds import best_seeds
from d3gu_ext.ops.draw import draw


def drawn(form, weights, distance, luck):
    inputs = [form(torch.as_tensor(each, dtype=torch.float32)) for each in (weights, distance, luck)]
    return [each.cpu() for each in draw(*inputs, dispatch.kernels_for(inputs[0]))]


def test_draws_fall_where_the_running_total_says(form):
    # The inertias are 0, 1, 6, 0 and 1, so the four strata are 2 long and the draws fall at 0, 3, 5 and 7.5.
    rows, distance, worth, surplus = drawn(form, [0, 1, 2, 1, 0.25], [5, 1, 3, 0, 4], [0, 0.5, 0.5, 0.75])
    assert rows.tolist() == [1, 2, 2, 4]
    assert distance.tolist() == [1, 3, 3, 4]
    assert worth.tolist() == pytest.approx([1, 2 / 3, 0, 1 / 4])
    assert surplus.tolist() == [-0.5, 1, 1, -0.5]


@pytest.mark.parametrize(("rows", "count"), [(1, 5), (33, 1000), (40_000, 700)])
def test_each_row_gets_its_share_of_the_draws(form, rows, count):
    weights, distance = torch.rand(rows) ** 8, torch.rand(rows)
    weights[1::3] = 0
    got, *_, surplus = drawn(form, weights, distance, torch.rand(count))
    share = (weights * distance).double() / (weights * distance).sum() * count
    times = got.bincount(minlength=rows)
    assert (times.cumsum(0) - share.cumsum(0)).abs().max() < 1.001
    assert (weights[got] > 0).all()
    assert_close(surplus, (share - times)[got].float(), rtol=0, atol=1e-3)


def test_a_draw_with_no_inertia_can_neither_judge_nor_win(form):
    _, distance, worth, surplus = drawn(form, [1, 0], [0, 7], [0.1, 0.9])
    assert (distance.tolist(), worth.tolist(), surplus.tolist()) == ([0, 0], [0, 0], [-torch.inf] * 2)


def test_poor_redundant_and_covered_winners_are_dropped(form):
    # Five groups of two. The winners are 5, 1, 2, 8 and 4: 1 lies beside 5, 2 gains little, and 4 is a centre already.
    positions = [90, 0.5, 30, 70, 50, 0, 60, 80, 10, 40]
    gain = form(torch.tensor([1.0, 9, 2, 1, 8, 10, 9, 1, 7, 3]))
    points = dispatch.prepare(form(torch.tensor(positions)[:, None]))
    distance = form(torch.tensor([4.0, 4, 4, 4, 0, 4, 4, 4, 4, 4])) * points.frame.scale**2
    assert best_seeds(points, gain, distance, 5).tolist() == [5, 8]
