"""DiaNA's sampler, against plain loops over rows in float64."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.mixture import GaussianMixture
from torch import nn

import d3gu_ext as d3
from d3gu_ext.samplers import CATEGORIES, Division, Labelled, diagnose
from d3gu_ext.samplers.diana import mixture
from d3gu_ext.samplers.diana.similarity import top_entries

CLASSES, TOP_K, TAU = 5, 4, 0.7
CATEGORY = {(True, True): 0, (False, True): 1, (False, False): 2, (True, False): 3}  # by confident, consistent


class World:
    """Classes that overlap, seen through a backbone with ReLUs and a bottleneck, so that no category is empty."""

    def __init__(self, rows=300, labelled=200):
        centres, bottleneck = torch.randn(CLASSES, 24).double(), torch.randn(24, 10).double() / 5
        labels = torch.randint(CLASSES, (rows + labelled,))
        wide = (centres[labels] + 1.3 * torch.randn(rows + labelled, 24)).relu()
        narrow = wide @ bottleneck
        self.classifier = nn.Linear(10, CLASSES).double().requires_grad_(False)
        means = torch.stack([narrow[labels == label].sum(0) / max(1, (labels == label).sum()) for label in range(5)])
        self.classifier.weight.copy_(2 * means), self.classifier.bias.copy_(-means.square().sum(1))
        self.pool, self.known = (Labelled(narrow[part], labels[part], wide[part]) for part in np.s_[:rows, rows:])
        self.p = self.classifier(self.pool.features).softmax(1).numpy()

    def select(self, budget=10, **changes):
        given = {"method": "diana", "source": self.known, "tau": TAU, "top_k": TOP_K} | changes
        return d3.select(
            self.pool.features, budget, classifier=self.classifier, backbone_features=self.pool[2], **given
        )

    def similarity_labels(self, features, labels):
        def top(row):
            return set(sorted(range(len(row)), key=lambda place: -row[place])[:TOP_K])

        tops = {label: top(features[labels == label].mean(0).tolist()) for label in sorted(set(labels.tolist()))}
        return [
            max(tops, key=lambda label: (len(own & tops[label]) / len(own | tops[label]), p[label]))
            for own, p in zip(map(top, self.pool.backbone_features.tolist()), self.p, strict=True)
        ]


def part_of(rows, which):
    return Labelled(*(tensor[which] for tensor in rows))


def textbook_em(known, categories, unknown, starts):
    """Shares, means and deviations by the authors' formulas, with their weight a."""
    a, (shares, means, deviations) = 0.5, starts
    values, weights = np.r_[known, unknown], np.r_[np.full(len(known), a), np.full(len(unknown), 1 - a)]

    def likelihood():
        own = sum(
            math.log(shares[j] * norm.pdf(x, means[j], deviations[j])) for x, j in zip(known, categories, strict=True)
        )
        return a * own + (1 - a) * np.log(norm.pdf(unknown[:, None], means, deviations) @ shares).sum()

    for _ in range(20):
        before, joint = likelihood(), shares * norm.pdf(unknown[:, None], means, deviations)
        gamma = weights[:, None] * np.r_[np.eye(len(shares))[categories], joint / joint.sum(1, keepdims=True)]
        shares = gamma.sum(0) / (a * len(known) + (1 - a) * len(unknown))
        means = values @ gamma / gamma.sum(0)
        deviations = np.sqrt((gamma * (values[:, None] - means) ** 2).sum(0) / gamma.sum(0))
        if (after := likelihood()) < before or abs(after - before) <= 1e-3 * abs(before):
            break
    return shares, means, deviations


def moments(values, categories):
    parts = [values[categories == category] for category in range(categories.max() + 1)]
    return np.array([[len(part) / len(values), part.mean(), part.std()] for part in parts]).T


def fitted(values, categories, labelled, components):
    members = torch.tensor(categories) == torch.arange(components)[:, None]
    fit = mixture.fit_mixture(torch.tensor(values), members, labelled)
    return torch.cat([fit.shares, fit.means, fit.variances.sqrt()], 1).T.numpy()


@given(st.integers(0, 2**31), st.integers(1, 9))
def test_ties_among_the_top_entries_go_to_the_lowest_index(seed, k):
    rows = torch.randint(-1, 2, (6, 9), generator=torch.Generator().manual_seed(seed)).float()
    expected = torch.zeros(6, 9).scatter(1, rows.argsort(descending=True, stable=True)[:, :k], 1)
    assert torch.equal(top_entries(rows, k), expected)


def test_the_whole_selection_follows_the_formulas():
    world = World()
    selection = world.select(source=part_of(world.known, np.s_[:150]), labelled=part_of(world.known, np.s_[150:]))

    similar = world.similarity_labels(world.known.backbone_features, world.known.labels)
    p = np.r_[world.classifier(world.known.features).softmax(1).numpy(), world.p]
    labels = np.r_[world.known.labels.numpy(), similar]
    x = -np.log(p[np.arange(len(p)), labels])
    x = (x - x.min()) / (x.max() - x.min())
    rule = np.array([CATEGORY[row.max() > TAU, row.argmax() == y] for row, y in zip(p, labels, strict=True)])
    assert min(np.bincount(rule[:200])) >= 2
    shares, means, deviations = textbook_em(x[:200], rule[:200], x[200:], moments(x[:200], rule[:200]))
    joint = shares * norm.pdf(x[200:, None], means, deviations)
    posteriors = joint / joint.sum(1, keepdims=True)

    assert selection.division.similar.tolist() == similar
    np.testing.assert_allclose(selection.division.log_odds.sigmoid().T, posteriors, atol=1e-9)
    assert selection.indices.tolist() == np.argsort(-posteriors[:, 2])[:10].tolist()


def test_the_kernels_give_the_same_division(form):
    world = World()
    expected = world.select(set_size=20)
    world.pool, world.known = (
        Labelled(form(rows.features.float()), form(rows.labels), form(rows.backbone_features.float()))
        for rows in (world.pool, world.known)
    )
    form(world.classifier.float())
    selection = world.select(set_size=20)
    assert torch.equal(selection.division.similar.cpu(), expected.division.similar)
    assert set(selection.indices.tolist()) == set(expected.indices.tolist())
    assert selection.scores.dtype == torch.float32


def test_rows_stay_with_their_backbone_features_across_chunks():
    features = torch.eye(600)[torch.randint(600, (9000,))]
    source = Labelled(torch.zeros(600, 2), torch.arange(600), torch.eye(600))
    selection = d3.select(
        torch.randn(9000, 2),
        3,
        method="diana",
        classifier=nn.Linear(2, 600),
        source=source,
        backbone_features=features,
        top_k=1,
    )
    assert torch.equal(selection.division.similar, features.argmax(1))


@pytest.mark.filterwarnings("ignore:Best performing initialization")
def test_with_no_labelled_row_the_mixture_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(mixture, "_TOLERANCE", 0)
    values = np.random.default_rng(0).beta(0.7, 2, 400)
    categories = np.digitize(values, [0.1, 0.4])
    shares, means, deviations = moments(values, categories)
    theirs = GaussianMixture(3, covariance_type="spherical", tol=0, reg_covar=0, max_iter=20)
    theirs.set_params(weights_init=shares, means_init=means[:, None], precisions_init=deviations**-2.0)
    theirs.fit(values[:, None])
    expected = [theirs.weights_, theirs.means_[:, 0], theirs.covariances_**0.5]
    np.testing.assert_allclose(fitted(values, categories, 0, 3), expected, rtol=1e-8)


def test_a_thin_category_starts_from_the_pool_or_is_dropped():
    random = np.random.default_rng(0)
    known, unknown = np.r_[random.uniform(0, 0.3, 20), 0.7], random.uniform(0, 1, 60)
    categories, guessed = np.r_[np.zeros(20, int), 1], (unknown > 0.5).astype(int)
    starts = np.c_[[20 / 22, known[:20].mean(), known[:20].std()], moments(unknown, guessed)[:, 1]]
    starts[0] /= starts[0].sum()
    expected = textbook_em(known, categories, unknown, starts)
    # Category 2 has one labelled row and none in the pool; category 3 has no row at all.
    ours = fitted(np.r_[known, 0.9, unknown], np.r_[categories, 2, guessed], 22, 4)
    np.testing.assert_allclose(ours[:, :2], expected, rtol=1e-9)
    assert ours[0, 2:].tolist() == [0, 0]


def test_without_uncertain_rows_it_picks_the_most_informative_and_has_no_uncertain_sets():
    selection = World().select(tau=0.0, set_size=20)
    assert torch.equal(selection.indices, selection.division.informativeness.topk(10).indices)
    assert [len(selection.sets[name]) for name in CATEGORIES] == [20, 0, 0, 20]


def test_a_class_with_no_labelled_row_is_never_the_similarity_label():
    world = World()
    source = part_of(world.known, world.known.labels != 3)
    similar = world.select(source=source).division.similar.tolist()
    assert similar == world.similarity_labels(source.backbone_features, source.labels)
    assert 3 not in similar and 3 in world.p.argmax(1)


def test_equal_losses_scale_to_zero():
    rows = Labelled(torch.ones(6, 3), torch.zeros(6, dtype=torch.int64))
    selection = d3.select(rows.features, 2, method="diana", classifier=nn.Linear(3, 2), source=rows)
    assert selection.scores.tolist() == [0] * 6 and selection.indices.tolist() == [0, 1]


@pytest.mark.parametrize("method", ["diana", "kmeans"])
@pytest.mark.parametrize("size", [3, 23, 200])
def test_the_sets_are_drawn_from_each_class_up_to_a_quota(method, size):
    world = World()
    selection = world.select(method=method, set_size=size)
    assert torch.equal(selection.indices, world.select(method=method).indices)
    rest, predicted = [row for row in range(300) if row not in selection.indices], world.p.argmax(1)
    for name, odds in zip(CATEGORIES, world.select().division.log_odds.tolist(), strict=True):
        ranked = sorted(rest, key=lambda row: -odds[row])
        by_class = [[row for row in ranked if predicted[row] == label] for label in range(CLASSES)]
        quota = size // CLASSES + 1
        while len(offered := {row for rows in by_class for row in rows[:quota]}) < size:
            quota += 1
        rows = set(selection.sets[name].tolist())
        assert len(rows) == size and rows <= offered


def test_the_kept_rows_vary_with_the_seed_and_reach_the_whole_quota():
    world = World()
    seen = Counter(row for seed in range(30) for row in world.select(set_size=5, seed=seed).sets["cc"].tolist())
    assert len(seen) == 2 * CLASSES


@pytest.mark.parametrize(("rows", "labelled"), [(1, 0), (1, 1), (2, 1), (3, 0), (3, 40), (8, 3)])
def test_tiny_pools(rows, labelled):
    world = World(rows, labelled)
    selection = world.select(1, set_size=50)
    assert selection.scores.isfinite().all()
    assert all(len(each) in (0, rows - 1) and selection.indices not in each for each in selection.sets.values())
    found = diagnose(selection.division, torch.tensor(world.p).log(), world.pool.labels, selection.indices)
    assert sum(found.categories.values()) == rows


@pytest.mark.parametrize(("sharpness", "budget"), [(1, 10), (0.2, 10), (1, 250), (1e-3, 10)])
def test_without_a_source_it_follows_the_supplements_thresholds(sharpness, budget):
    world = World()
    for parameter in world.classifier.parameters():
        parameter *= sharpness
    if sharpness < 0.01:
        world.classifier.bias[4] = -50  # never predicted, so the threshold falls to 0
    world.p = world.classifier(world.pool.features).softmax(1).numpy()
    confidence, predicted, threshold = world.p.max(1), world.p.argmax(1), 0.95
    while threshold > 0 and len(set(predicted[confidence >= threshold])) < CLASSES:
        threshold -= 0.1
    sure = confidence >= threshold
    similar = world.similarity_labels(world.pool.backbone_features[sure], torch.tensor(predicted[sure]))
    expected = sorted(range(300), key=lambda row: (predicted[row] == similar[row], confidence[row]))[:budget]

    some_classes = part_of(world.known, world.known.labels > 0)
    for labelled in (None, some_classes):
        assert world.select(budget, source=None, labelled=labelled).indices.tolist() == expected


def test_without_a_source_the_mixture_takes_over_once_every_class_has_a_label():
    world = World()
    assert torch.equal(world.select(source=None, labelled=world.known).scores, world.select().scores)


def test_diagnostics_worked_out_on_paper():
    logits = torch.tensor([[4.0, 0], [3, 0], [0, 1], [1, 0], [0, 5]])
    labels = torch.tensor([0, 0, 1, 1, 0])  # so the losses rise down the rows
    confidence, predicted = logits.softmax(1).max(1)
    similar, likeliest = torch.tensor([0, 0, 0, 0, 0]), torch.tensor([0, 1, 2, 2, 2])
    division = Division(
        predicted, confidence, confidence > 0.9, similar, confidence, torch.eye(4)[likeliest].T, 2, False
    )
    found = diagnose(division, logits, labels, picks=torch.tensor([2, 1]))
    rates = [(rate.quantile, round(rate.well_learnt), round(rate.underfitted)) for rate in found.consistency]
    assert rates == [(0.25, 100, 33), (0.5, 67, 50), (0.75, 75, 0)]
    # By the true class they are cc, cc, uc, ui, ci; by the similarity label cc, cc, ui, uc, ci.
    assert (found.category_accuracy, found.category_agreement) == (40, 40)
    assert found.categories == {"cc": 2, "uc": 1, "ui": 1, "ci": 1}
    assert found.picked == {"cc": 1, "uc": 0, "ui": 1, "ci": 0}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda rows: {"labelled": rows.features}, "needs the classes of the labelled rows"),
        (lambda rows: {"source": rows.features}, "source must be a Labelled"),
        (lambda rows: {"source": rows[:2]}, "needs those of source and labelled too"),
        (lambda rows: {"source": rows._replace(labels=rows.labels + 1)}, r"labels must lie in 0\.\.4"),
        (lambda rows: {"source": rows._replace(labels=rows.labels - 1)}, "must not be negative"),
        (lambda rows: {"source": rows._replace(labels=rows.labels[1:])}, r"integer tensor of shape \[200\]"),
        (lambda rows: {"source": rows._replace(backbone_features=rows.features)}, "must have 24 features"),
        (lambda rows: {"source": rows._replace(backbone_features=rows[2][1:])}, "must have 200 rows"),
        (lambda rows: {"top_k": 25}, "top_k must be at most 24"),
        (lambda rows: {"tau": 95}, "tau must lie between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    world = World()
    with pytest.raises((ValueError, TypeError), match=message):
        world.select(**changes(world.known))
