"""Each of the paper's other samplers against its formula, written out naively in float64."""

import copy
from collections import Counter
from itertools import permutations

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import chisquare
from torch import nn
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.samplers import Selection, highest
from d3gu_ext.samplers.las import _unit_rows


class Problem:
    def __init__(self, rows=300, dim=12, classes=6, sharpness=3):
        self.features = torch.randn(rows, dim) + torch.randn(4, dim)[torch.arange(rows) % 4]
        self.classifier, self.discriminator = nn.Linear(dim, classes), d3.nn.Discriminator(dim, 2, hidden=16)
        self.classifier.weight.data *= sharpness
        self.z = self.features.double()
        self.exact_classifier, exact_discriminator = (
            copy.deepcopy(head).double().eval().requires_grad_(False) for head in (self.classifier, self.discriminator)
        )
        self.logits, self.domain_logits = self.exact_classifier(self.z), exact_discriminator(self.z)
        self.p = self.logits.softmax(1)
        self.entropy = -(self.p * self.p.log()).sum(1)
        self.margin = -self.p.topk(2).values.diff()[:, 0]

    def select(self, method, budget, form=lambda thing: thing, **options):
        heads = {"classifier": form(self.classifier), "discriminator": form(self.discriminator)}
        return d3.select(form(self.features), budget, method=method, **heads | options)


def assert_takes_the_highest(selection, scores, budget):
    assert_close(selection.scores.cpu().double(), scores, rtol=0, atol=2e-5)
    assert selection.indices.tolist() == scores.topk(budget).indices.tolist()


def test_entropy_margin_and_aada(form):
    problem = Problem()
    as_source = problem.domain_logits.softmax(1)[:, 0]
    assert_takes_the_highest(problem.select("entropy", 20, form), problem.entropy, 20)
    assert_takes_the_highest(problem.select("margin", 20, form), -problem.margin, 20)
    assert_takes_the_highest(problem.select("aada", 20, form), (problem.entropy * (1 / as_source - 1)).log(), 20)


def test_any_classifier_gives_logits():
    problem, classifier = Problem(), d3.nn.CosineClassifier(12, 5)
    p = (10 * F.cosine_similarity(problem.z[:, None], classifier.weight.detach().double(), dim=2)).softmax(1)
    assert_takes_the_highest(problem.select("entropy", 9, classifier=classifier), -(p * p.log()).sum(1), 9)


def test_clue_is_kmeans_weighted_by_entropy(form):
    problem = Problem()
    p = (problem.logits / 0.5).softmax(1) + 1e-8
    selection = problem.select("clue", 8, form, temperature=0.5, seed=3)
    assert_close(selection.scores.cpu().double(), -(p * p.log()).sum(1), rtol=0, atol=2e-5)
    assert torch.equal(
        selection.centroids, d3.kmeans(form(problem.features), 8, weights=selection.scores, seed=3).centroids
    )


def test_sdm(form):
    problem, budget, expected = Problem(rows=120), 30, []
    weight = problem.exact_classifier.weight

    def gradient(z, label):
        z = z.clone().requires_grad_()
        logits = problem.exact_classifier(z)
        s = logits / logits.norm()
        hinges = sum((1 - s[label] + s[other]).relu() for other in range(len(s)) if other != label)
        loss = -logits.log_softmax(0)[label] + hinges / len(s) - s[label]
        assert_close(d3.nn.margin_loss(logits[None], label[None]), loss)
        return torch.autograd.grad(loss, z)[0]

    for z, p in zip(problem.z, problem.p, strict=True):
        (p1, p2, *_), (c1, c2, *rest) = p.sort(descending=True)
        q = p1 * (1 - p1) * weight[c1] - p2 * (1 - p2) * weight[c2] - (p1 - p2) * sum(p[k] * weight[k] for k in rest)
        expected.append(0.01 * F.cosine_similarity(q, -p1 * gradient(z, c1) - p2 * gradient(z, c2), dim=0) - (p1 - p2))
    selection, expected = problem.select("sdm", budget, form), torch.stack(expected).topk(budget)
    assert selection.indices.tolist() == expected.indices.tolist()
    assert_close(selection.scores[selection.indices].cpu().double(), expected.values, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("rows", "dim", "budget", "labelled"), [(1500, 2, 60, 0), (400, 30, 50, 7), (40, 5, 40, 3)])
def test_coreset(form, rows, dim, budget, labelled):
    features, known = torch.randn(rows, dim), torch.randn(labelled, dim)
    picks = d3.select(form(features), budget, method="coreset", labelled=form(known)).indices.tolist()
    assert len(set(picks)) == budget and (labelled or picks[0] == 0)
    for step in range(0 if labelled else 1, budget):
        distance = torch.cdist(features.double(), torch.cat([known, features[picks[:step]]]).double()).amin(1)
        assert distance[picks[step]] >= distance.max() * (0.99 if form.fp16 else 0.9999)


def test_coreset_breaks_ties_by_the_lowest_index(form):
    features, expected = torch.randint(6, (500, 2)).float(), [0]
    while len(expected) < 45:
        distance = (features[:, None] - features[expected]).square().sum(2).amin(1)
        expected.append(int(distance.index_fill(0, torch.tensor(expected), -1).argmax()))
    assert d3.select(form(features), 45, method="coreset").indices.tolist() == expected


def test_badge_draws_from_the_distribution_of_kmeans_plus_plus():
    problem, draws = Problem(rows=5, dim=2, classes=3, sharpness=1), 1200
    residuals = problem.p - F.one_hot(problem.p.argmax(1), 3)
    embeddings = (residuals[:, :, None] * problem.z[:, None]).flatten(1)
    squared, first = torch.cdist(embeddings, embeddings).square(), int(embeddings.norm(dim=1).argmax())
    chances = {}
    for second, third in permutations(set(range(5)) - {first}, 2):
        then = torch.minimum(squared[first], squared[second])
        chances[first, second, third] = float(squared[first, second] / squared[first].sum() * then[third] / then.sum())

    selections = [problem.select("badge", 3, seed=seed) for seed in range(draws)]
    seen = Counter(tuple(selection.indices.tolist()) for selection in selections)
    assert seen.keys() <= chances.keys()
    assert chisquare([seen[order] for order in chances], [draws * chance for chance in chances.values()]).pvalue > 0.01
    assert_close(selections[0].scores.double(), embeddings.norm(dim=1), rtol=1e-5, atol=0)


def test_badge_covers_every_tight_cluster(form):
    problem = Problem(rows=25, sharpness=1)
    problem.features = problem.features.repeat(80, 1)
    assert sorted((problem.select("badge", 25, form).indices % 25).tolist()) == list(range(25))


@pytest.mark.parametrize("dim", [2, 3, 8])
def test_badge_ends_when_only_copies_are_left(form, dim):
    for seed in range(6):
        problem = Problem(rows=5, dim=dim)
        problem.features = problem.features.repeat(3, 1)[:11]
        picks = problem.select("badge", 10, form, seed=seed).indices
        assert len(picks.unique()) == 10 and len((picks[:5] % 5).unique()) == 5


@pytest.mark.parametrize("gap", [14, 52])
def test_badge_tells_confident_rows_apart_from_copies_of_unsure_ones(gap):
    classifier = nn.Linear(16, 5, bias=False)
    classifier.weight.data = torch.eye(5, 16)
    distinct = 0.2 * torch.randn(12, 16) + gap * torch.eye(5, 16).repeat(3, 1)[:12]
    distinct[:2] *= 1 if gap > 50 else 0.01
    picks = d3.select(distinct.repeat(50, 1), 12, method="badge", classifier=classifier).indices
    assert sorted((picks % 12).tolist()) == list(range(12))


def prototypes_in_order(z):
    """Each is the row that leaves the smallest MMD² between the prototypes and all rows."""
    kernel, order = (-torch.cdist(z, z).square() / z.shape[1]).exp(), []

    def mmd(rows):
        return kernel[rows][:, rows].mean() - 2 * kernel[rows].mean()

    while len(order) < len(z):
        order.append(min(set(range(len(z))) - set(order), key=lambda row: mmd([*order, row])))
    return order, kernel.mean(1)


def test_lamda_minimises_mmd(form):
    problem = Problem(rows=70)
    order, density = prototypes_in_order(problem.z)
    selection = d3.select(form(problem.features), 12, method="lamda")
    assert selection.indices.tolist() == order[:12] and selection.prototypes is None
    assert_close(selection.scores.cpu().double(), density, rtol=1e-3 if form.fp16 else 1e-5, atol=0)


@pytest.mark.parametrize(("budget", "allowance"), [(8, 0), (8, 3), (8, 100), (38, 100)])
def test_lamda_pays_only_for_unsure_unlabelled_prototypes(budget, allowance):
    problem, paid, free = Problem(rows=50, sharpness=10), [], []
    for row in prototypes_in_order(problem.z)[0]:
        if row < 40 and len(paid) < budget:
            (free if problem.margin[row] > 0.8 else paid).append(row)
            if len(free) > allowance:
                paid.append(free.pop(0))
    while len(paid) < budget:
        paid.append(free.pop(0))
    problem.features, labelled = problem.features.split([40, 10])
    selection = problem.select("lamda", budget, labelled=labelled, free_prototypes=allowance)
    assert sorted(selection.indices.tolist()) == sorted(paid)
    assert allowance == 0 or selection.prototypes.tolist() == free != []


@pytest.mark.parametrize(("rows", "count"), [(600, 10), (130, 14), (9, 3)])
def test_las(form, rows, count):
    problem = Problem(rows=rows)
    unit = F.normalize(problem.z)
    cosines, index = (unit @ unit.T).fill_diagonal_(-2).topk(count)
    omega = cosines.relu() / cosines.relu().sum(1, keepdim=True)
    inconsistency = -(omega * (problem.p[:, None] * problem.p[index]).sum(2)).sum(1)
    scores = inconsistency + (omega * inconsistency[index]).sum(1)

    selection = problem.select("las", 4, form, neighbours=count)
    assert_close(selection.scores.cpu().double(), scores, rtol=0, atol=2e-5)
    shortlist = scores.topk(min(44, rows)).indices
    spread = d3.select(_unit_rows(form(problem.features))[shortlist], 4, method="kmeans").indices
    assert selection.indices.tolist() == shortlist[spread.cpu()].tolist()


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("aada", {"discriminator": None}, "aada needs a discriminator"),
        ("aada", {"discriminator": nn.Linear(12, 1)}, "needs source_side"),
        ("entropy", {"classifier": None}, "classifier must be a torch.nn.Module"),
        ("lamda", {"classifier": None, "free_prototypes": 2}, "classifier must be a torch.nn.Module"),
        ("sdm", {"classifier": d3.nn.CosineClassifier(12, 3)}, "one Linear layer"),
        ("las", {"neighbours": 16}, "neighbours must be at most 15"),
        ("coreset", {"labelled": torch.ones(2, 3)}, "labelled must have 12 features"),
        (lambda pool, budget: torch.arange(budget), {}, "must return a Selection"),
        (lambda pool, budget: highest(pool.features[:, 0], budget + 1), {}, r"shape \[budget=3\]"),
        (lambda pool, budget: Selection(torch.tensor([1, 1, 2]), pool.features[:, 0]), {}, "must all differ"),
    ],
)
def test_what_a_method_lacks_is_named(method, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Problem().select(method, 3, **changes)
