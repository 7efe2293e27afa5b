"""What must hold for any input, in every form.

Rows lie on a grid of 1/256 and scales are powers of two, so that moving and scaling them adds no rounding.
"""

import copy

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.ops import dispatch, streaming
from d3gu_ext.ops.best_seeds import best_seeds
from d3gu_ext.ops.draw import draw
from d3gu_ext.ops.farthest_first import farthest_first
from d3gu_ext.ops.gains import gains
from d3gu_ext.ops.kernel_sums import kernel_sums
from d3gu_ext.ops.neighbours import neighbours
from d3gu_ext.samplers import SAMPLERS, Labelled
from d3gu_ext.samplers.methods import methods_with

pytestmark = pytest.mark.filterwarnings("ignore:x has only")

SEEDS, DIMS, POWERS, SHIFTS = st.integers(0, 2**31), st.integers(1, 9), st.integers(-30, 30), st.integers(-100, 100)
AWKWARD = {
    "noise": lambda x: x,
    "ties": lambda x: x.sign(),
    "copies": lambda x: x[torch.arange(len(x)) % 5],
    "far apart": lambda x: x / 100 + 1000 * x[torch.arange(len(x)) % 3],
    "all sizes": lambda x: x * 10 ** (8 * torch.rand(len(x), 1) - 4),
    "off centre": lambda x: x + 1e4,
}
KINDS = st.sampled_from(list(AWKWARD))


def rows_of(seed, rows, dim, kind="noise"):
    torch.manual_seed(seed)
    return AWKWARD[kind]((256 * torch.randn(rows, dim)).round() / 256)


def squared(a, b):
    return (a.cpu().double()[:, None] - b.cpu().double()).square().sum(2)


def textbook_lloyd(x, centres):
    """It rejects the example if a cluster empties, or if a row is so near a tie that either choice is allowed."""
    while True:
        distance, labels = squared(x, centres).topk(2, largest=False)
        assume((distance[:, 1] > 1.021 * distance[:, 0]).all() and len(labels[:, 0].unique()) == len(centres))
        means = torch.stack([x[labels[:, 0] == each].double().mean(0) for each in range(len(centres))])
        if torch.equal(means, centres.double()):
            return means, labels[:, 0], distance[:, 0].sum().item()
        centres = means


def heads(dim, form):
    return {"classifier": form(nn.Linear(dim, 4)), "discriminator": form(d3.nn.Discriminator(dim, 2, hidden=16))}


def moved_heads(model, shift):
    """For rows moved by `shift`. The first layers of both are put on the grid, so that this adds no rounding."""
    for layer in map(first_layer, model.values()):
        for tensor in layer.parameters():
            tensor.data = (256 * tensor.data).round() / 256
    moved = copy.deepcopy(model)
    for layer in map(first_layer, moved.values()):
        layer.bias.data -= shift * layer.weight.data.sum(1)
    return moved


def first_layer(head):
    return next(part for part in head.modules() if isinstance(part, nn.Linear))


@settings(max_examples=10)
@given(SEEDS, st.integers(1, 150), DIMS, st.integers(1, 40), POWERS, SHIFTS)
def test_moving_and_scaling_changes_no_nearest_centre(form, seed, rows, dim, k, power, shift):
    x, centres = form(rows_of(seed, rows + k, dim)).split([rows, k])
    plain, changed = d3.nearest(x, centres), d3.nearest((x + shift) * 2.0**power, (centres + shift) * 2.0**power)
    assert torch.equal(changed.index, plain.index)
    assert_close(changed.distance, plain.distance * 4.0**power, atol=0, rtol=1e-6)


@settings(max_examples=10)
@given(SEEDS, st.integers(1, 150), DIMS, st.integers(1, 9), POWERS, SHIFTS)
def test_a_weighted_mean_is_the_plain_mean_of_repeated_rows(form, seed, rows, dim, k, power, shift):
    x, labels, counts = rows_of(seed, rows, dim) + shift, torch.randint(k, (rows,)), torch.randint(4, (rows,))
    means, totals = d3.weighted_means(form(x), form(labels), k, weights=form(counts * 2.0**power))
    x, labels = x.repeat_interleave(counts, 0), labels.repeat_interleave(counts)
    assert_close(means.cpu(), torch.stack([x[labels == each].mean(0) for each in range(k)]).nan_to_num(0))
    assert torch.equal(totals.cpu(), labels.bincount(minlength=k) * 2.0**power)


@settings(max_examples=10)
@given(SEEDS, st.integers(4, 150), DIMS, POWERS, SHIFTS)
def test_sums_and_neighbours_go_by_distances_alone(form, seed, rows, dim, power, shift):
    x, weights, reach = rows_of(seed, rows, dim), torch.rand(rows), dim * torch.rand(rows)
    points, between = dispatch.prepare(form((x + shift) * 2.0**power)), squared(x, x)
    unit = (points.frame.scale * 2.0**power).square()
    close = {"atol": 0.03, "rtol": 0.01, "check_dtype": False, "check_device": False}
    assert_close(kernel_sums(points, points, 1 / unit), (-between).exp().sum(1), **close)
    gain = gains(points, points, form(reach) * unit, form(weights)) / unit
    assert_close(gain, (reach - between).relu() @ weights.double(), **close)
    assert_close(neighbours(points, 3)[1] / unit, between.sort().values[:, 1:4], **close)


@settings(max_examples=10)
@given(SEEDS, st.integers(1, 150), st.integers(2, 9), POWERS, SHIFTS)
def test_a_rows_utility_is_its_own_wherever_the_rows_lie(form, seed, rows, dim, power, shift):
    x, model, some = rows_of(seed, rows, dim), heads(dim, form), torch.randint(rows, (rows // 2 + 1,))
    changed = moved_heads(model, shift)
    for layer in map(first_layer, changed.values()):
        layer.weight.data /= 2.0**power
    whole = d3.gradient_utility(form(x), **model)
    part = d3.gradient_utility(form(x[some] + shift) * 2.0**power, **changed)
    smooth = first_layer(model["discriminator"])(form(x[some])).all(1)  # on a ReLU's edge there is no gradient
    assert ((part.score * 2.0**power - whole.score[some])[smooth].abs() <= 4e-3 * whole.cls_norm.max()).all()
    assert torch.equal(part.pseudo_label, whole.pseudo_label[some])
    assert (whole.cosine.abs() <= 1).all() and (whole.score >= 0).all()


@settings(max_examples=10)
@given(SEEDS, st.integers(1, 300), st.integers(1, 300), POWERS)
def test_a_row_is_drawn_as_often_as_its_repeats(form, seed, rows, count, power):
    distance, counts = rows_of(seed, rows, 1)[:, 0].abs() + 1, torch.randint(4, (rows,))
    assume(counts.any())
    luck, copies = form(torch.rand(count)), torch.arange(rows).repeat_interleave(counts)
    kernels = dispatch.kernels_for(luck)
    weighted = draw(form(counts * 2.0**power), form(distance), luck, kernels)
    repeated = draw(form(torch.ones(len(copies))), form(distance[copies]), luck, kernels)
    assert torch.equal(weighted.rows.cpu(), copies[repeated.rows.cpu()])


@settings(max_examples=10)
@given(SEEDS, st.integers(1, 40), st.integers(1, 5), DIMS, KINDS)
def test_the_seeds_kept_win_their_groups_and_all_differ(form, seed, groups, trials, dim, kind):
    x, gain = rows_of(seed, groups * trials, dim, kind), torch.rand(groups * trials)
    kept = best_seeds(dispatch.prepare(form(x)), form(gain), form(torch.rand(len(x)) + 1), groups).cpu()
    assert gain.argmax() in kept and len(x[kept].unique(dim=0)) == len(kept)
    assert torch.equal(gain[kept], gain.view(trials, groups).amax(0)[kept % groups])


@settings(max_examples=10)
@given(SEEDS, st.integers(2, 90), DIMS, KINDS)
def test_each_step_takes_the_row_farthest_from_those_before(form, seed, rows, dim, kind):
    x = rows_of(seed, rows, dim, kind)
    between = form(squared(x, x).float().fill_diagonal_(-1))
    picks = farthest_first(between, between[0], form(torch.tensor(-1)), rows // 2, dispatch.kernels_for(between))
    order = [0, *picks.tolist()]
    assert order[1:] == [int(between[order[:step]].amin(0).argmax()) for step in range(1, rows // 2 + 1)]


@settings(max_examples=10)
@given(SEEDS, DIMS, st.integers(2, 4), POWERS, SHIFTS, st.floats(1e-9, 1e9))
def test_from_given_centres_weights_are_repeats_wherever_the_rows_lie(form, seed, dim, k, power, shift, factor):
    x, counts = rows_of(seed, 16, dim), torch.randint(1, 4, (16,))
    centroids, labels, inertia = textbook_lloyd(x.repeat_interleave(counts, 0), x[:k])
    moved = form((x + shift) * 2.0**power)
    repeated = d3.kmeans(moved.repeat_interleave(form(counts), 0), k, init=moved[:k], tol=0)
    weighted = d3.kmeans(moved, k, weights=form(counts * factor), init=moved[:k], tol=0)
    assert repeated.labels.tolist() == weighted.labels.cpu().repeat_interleave(counts).tolist() == labels.tolist()
    for result, weight in (repeated, 1), (weighted, factor):
        assert_close(result.centroids.cpu().double() / 2.0**power - shift, centroids, atol=1e-4, rtol=0)
        assert result.inertia / 4.0**power / weight == pytest.approx(inertia, rel=1e-4)


@settings(max_examples=10)
@given(SEEDS, st.integers(20, 70), DIMS, st.integers(1, 9), KINDS, st.booleans(), st.booleans())
def test_inertia_never_rises_and_no_cluster_ends_empty(form, seed, rows, dim, k, kind, seeded, streamed):
    x, weights = rows_of(seed, rows, dim, kind), torch.rand(rows) ** 6 * (torch.arange(rows) % 4 > 0)
    options = {"weights": form(weights), "tol": 0, "device": form.device, "seed": seed}
    options["init"] = None if seeded else form(x[torch.randint(rows, (k,))])
    with pytest.MonkeyPatch.context() as patch:
        if streamed:
            patch.setattr(streaming, "_MOST_COPIED_ON_CPU", 0)
            patch.setattr(streaming, "_room", lambda device: 0)
        results = [d3.kmeans(x, k, max_iter=most, **options) for most in (1, 2, 100)]
    inertias = torch.stack([squared(x, result.centroids).amin(1) @ weights.double() for result in results])
    rounding = (1e-6 * x.double()).square().sum(1) @ weights.double()
    assert (inertias[1:] <= (1.002 if form.fp16 else 1.00001) * inertias[:-1] + rounding).all()
    assert results[-1].iterations < 100
    assert len(results[-1].labels.cpu()[weights > 0].unique()) == min(k, len(x[weights > 0].unique(dim=0)))


@pytest.mark.parametrize("method", SAMPLERS)
@settings(max_examples=4)
@given(SEEDS, st.integers(1, 24), DIMS, st.floats(0, 1), KINDS, st.integers(0, 5))
def test_picks_are_distinct_and_the_rows_are_left_alone(form, method, seed, rows, dim, share, kind, known):
    x, budget = form(rows_of(seed, rows, dim, kind)), max(1, round(share * rows))
    labelled = Labelled(x[:known], form(torch.randint(4, (len(x[:known]),)))) if known else None
    before, options = x.clone(), {"method": method, "labelled": labelled, "seed": seed, **heads(dim, form)}
    picks = d3.select(x, budget, **options).indices.tolist()
    assert len(picks) == len(set(picks) & set(range(rows))) == budget
    assert torch.equal(x, before)


@pytest.mark.parametrize("method", [name for name in SAMPLERS if name != "lamda"])  # its kernel has a fixed width
@settings(max_examples=2)
@given(SEEDS, st.integers(1, 8), st.sampled_from([-3, -1, 2, 4]), POWERS)
def test_the_units_of_rows_and_weights_change_no_pick(form, method, seed, budget, power, weight_power):
    x, model = form(rows_of(seed, 40, 6)), heads(6, form)
    scaled = copy.deepcopy(model)
    for head in scaled.values():
        next(head.parameters()).data /= 2.0**power
    if method in methods_with("weights"):
        model["weights"] = form(torch.rand(40))
        scaled["weights"] = model["weights"] * 2.0**weight_power
    picks = d3.select(x, budget, method=method, **model).indices
    assert torch.equal(d3.select(x * 2.0**power, budget, method=method, **scaled).indices, picks)


# BADGE's embeddings and LAS's cosines depend on where the origin is.
@pytest.mark.parametrize("method", [name for name in SAMPLERS if name not in ("badge", "las")])
@settings(max_examples=2)
@given(SEEDS, st.integers(1, 8), SHIFTS)
def test_moving_the_rows_changes_no_pick(form, method, seed, budget, shift):
    x, model = form(rows_of(seed, 40, 6)), heads(6, form)
    moved = moved_heads(model, shift)
    options = {"method": method, "weights": form(torch.rand(40)) if method in methods_with("weights") else None}
    picks = d3.select(x, budget, **model, **options).indices
    assert torch.equal(d3.select(x + shift, budget, **moved, **options).indices, picks)
