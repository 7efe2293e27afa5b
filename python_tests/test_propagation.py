"""The graph against scikit-learn, the beliefs against a linear solve, and what training makes of them."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import cohen_kappa_score
from sklearn.neighbors import kneighbors_graph
from torch import nn

from d3gu_ext.data.dataset import UNKNOWN, Dataset, Sample
from d3gu_ext.training import beliefs
from d3gu_ext.training import graph as graphs
from d3gu_ext.training.batches import TrainingSet
from d3gu_ext.training.beliefs import spread
from d3gu_ext.training.graph import Graph, link_rows, nearest_by_cosine
from d3gu_ext.training.inputs import Features
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.model import Model, Standardise
from d3gu_ext.training.objectives import propagation
from d3gu_ext.training.objectives.propagation import Propagation, propagate, trust
from d3gu_ext.training.recipes import with_recipe
from d3gu_ext.training.settings import Settings
from d3gu_ext.training.trainer import Trainer


def dense(graph):
    return torch.zeros(len(graph.nearest), len(graph.nearest)).scatter_add(1, graph.nearest.cpu(), graph.weights.cpu())


def test_links_go_to_the_nearest_by_cosine_and_weigh_its_cube(form):
    features = torch.randn(200, 12) + 3
    unit = F.normalize(features - features.mean(0)).double()
    chosen = (torch.from_numpy(kneighbors_graph(unit, 5).toarray()) * (unit @ unit.T) ** 3).float()
    graph = link_rows(form(features.clone()), 5)
    both_ways = graph.averager()(form(torch.eye(200))).cpu()
    torch.testing.assert_close(both_ways, F.normalize(chosen + chosen.T, p=1), atol=1e-4, rtol=0)
    torch.testing.assert_close(dense(graph.mutual()), F.normalize(chosen * (chosen.T > 0), p=1), atol=1e-4, rtol=0)


def test_the_search_within_cells_finds_nearly_all_neighbours_and_each_once(monkeypatch):
    unit = F.normalize(torch.randn(3000, 6) @ torch.randn(6, 32))
    exact, _ = nearest_by_cosine(unit, 5)
    monkeypatch.setattr(graphs, "_MOST_EXACT_ROWS", 1000)
    monkeypatch.setattr(graphs, "_ROWS_PER_CELL", 40)
    index, cosines = nearest_by_cosine(unit, 5)
    assert 0.97 < (index[:, :, None] == exact[:, None]).any(2).float().mean() < 1
    assert all(len({row, *found}) == 6 for row, found in enumerate(index.tolist()))
    torch.testing.assert_close(cosines, (unit[index] * unit[:, None]).sum(2))


def test_the_search_within_cells_takes_many_copies_of_few_rows(monkeypatch):
    monkeypatch.setattr(graphs, "_MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(graphs, "_ROWS_PER_CELL", 20)
    monkeypatch.setattr(graphs, "_MOST_ROWS_IN_GROUP", 64)
    originals = torch.arange(600) % 3
    index, _ = nearest_by_cosine(torch.eye(3)[originals], 5)
    assert (originals[index] == originals[:, None]).all()


def test_beliefs_solve_the_linear_system():
    graph, own = link_rows(torch.randn(120, 5), 5), torch.randn(120, 70).softmax(1)  # several blocks of classes
    labels = torch.randint(70, (120,)).where(torch.arange(120) % 3 == 0, UNKNOWN)
    known = (labels != UNKNOWN)[:, None]
    system = torch.eye(120) - 0.9 * F.normalize(dense(graph) + dense(graph).T, p=1) * ~known
    expected = torch.linalg.solve(system, torch.where(known, F.one_hot(labels.relu(), 70), 0.1 * own))
    spread_out = spread(graph, torch.where(known, F.one_hot(labels.relu(), 70), own), known.flatten())
    torch.testing.assert_close(spread_out, expected, atol=0.005, rtol=0)
    predicted, belief, classes = propagate(graph, nn.Identity(), own.log(), labels)
    assert predicted.equal(own.argmax(1))
    torch.testing.assert_close(belief, expected.amax(1), atol=0.005, rtol=0)
    torch.testing.assert_close(belief, expected[torch.arange(120), classes], atol=0.005, rtol=0)


@pytest.mark.parametrize("classes", [129, 144, 1000])
def test_a_grid_of_classes_finds_every_sure_class_and_little_else(classes, monkeypatch):
    truth, rows = torch.randint(classes, (40,)).repeat(25), torch.arange(1000)
    graph = link_rows(torch.randn(classes, 16)[truth] + 0.6 * torch.randn(1000, 16), 5)
    logits, labels = 2 * torch.randn(1000, classes) + 8 * F.one_hot(truth, classes), truth.where(rows < 30, UNKNOWN)
    _, exact, exact_classes = propagate(graph, nn.Identity(), logits, labels)
    monkeypatch.setattr(beliefs, "_MOST_EXACT_BELIEFS", 0)
    _, belief, found = propagate(graph, nn.Identity(), logits, labels)
    sure = belief > 0.6
    assert 0.1 < sure.float().mean() < 0.99
    assert sure[exact > 0.6].all()
    assert found[sure].equal(exact_classes[sure])
    assert (belief - exact <= (1 - exact) / 3 + 1e-5)[sure].all()
    assert 0 < (belief - exact)[sure].mean() < 0.03
    assert found.max() < classes


@pytest.mark.parametrize("changed", [0, 10, 14, 16, 40])
def test_trust_follows_cohens_kappa(changed):
    """Rows 2i and 2i + 1 are linked, and the first `changed` pairs disagree."""
    partner, predicted = torch.arange(120) ^ 1, torch.arange(60).repeat_interleave(2) % 4
    predicted[: 2 * changed : 2] += 1
    expected = np.interp(cohen_kappa_score(predicted, predicted[partner]), [0.6, 0.8], [0, 1])
    graph = Graph(partner[:, None], torch.ones(120, 1))
    assert trust(graph, predicted, torch.ones(120, dtype=torch.bool)).item() == pytest.approx(expected, abs=1e-5)


def test_a_model_that_calls_everything_one_class_is_not_trusted():
    graph, everywhere = link_rows(torch.randn(50, 4), 5), torch.ones(50, dtype=torch.bool)
    assert trust(graph, torch.full((50,), 2), everywhere) == 0


def learner_of(features, classes, targets, settings):
    model = Model(Standardise(features.numpy()), features.shape[1], classes, targets, settings)
    return Learner(model, Features(features), torch.device("cpu"))


def shifted_clusters(rows_per_class):
    """A source of ten classes, and a target in which each has moved its own way."""
    classes = torch.cat([torch.arange(10).repeat(20), torch.arange(10).repeat_interleave(torch.tensor(rows_per_class))])
    means, in_target = torch.randn(10, 48), (torch.arange(len(classes)) >= 200)[:, None]
    features = means[classes] + in_target * 1.4 * torch.randn(10, 48)[classes] + torch.randn(len(classes), 48)
    return features, classes


@pytest.mark.parametrize("rows_per_class", [[40] * 10, [150, 100, 60, 30, 20, 10, 8, 6, 6, 6], [80] * 4 + [0] * 6])
def test_it_raises_the_trained_models_accuracy_whatever_the_balance(rows_per_class):
    features, classes = shifted_clusters(rows_per_class)
    rows = np.arange(len(classes))
    data = TrainingSet([rows[:200], rows[200:]], dict(enumerate(classes[:200].tolist())))

    def accuracy(propagation):
        torch.manual_seed(0)
        settings = Settings(source="a", loss="none", bottleneck=32, pretrain_steps=160, propagation=propagation)
        learner = learner_of(features, 10, 1, settings)
        trainer = Trainer(learner, data, settings, 0)
        while trainer.step < trainer.steps:
            trainer.take_step()
        return (learner.model.classifier(learner.features(rows[200:])).argmax(1) == classes[200:]).float().mean()

    assert accuracy(True) > accuracy(False) + 0.03


@pytest.mark.parametrize("features", [torch.ones(1, 4), torch.eye(2, 4), torch.ones(9, 4)], ids=["1", "2", "copies"])
def test_a_pool_with_nothing_to_spread_adds_nothing_to_the_loss(features):
    """With no source either, as in a source-free run."""
    settings, rows = Settings(source="a", loss="none", bottleneck=8), np.arange(len(features))
    with torch.no_grad():
        state = Propagation(TrainingSet([rows[:0], rows], {}), settings, 1).refresh(
            learner_of(features, 3, 1, settings)
        )
    assert state["emphasis"].tolist() == [0] * len(features)


def test_a_frozen_backbones_graph_is_the_same_whichever_stage_builds_it_and_is_built_once(monkeypatch):
    monkeypatch.setattr(graphs, "_MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(graphs, "_ROWS_PER_CELL", 10)
    features, settings, rows = torch.randn(400, 16), Settings(source="a", loss="none", bottleneck=8), np.arange(400)
    data, built = TrainingSet([rows[:0], rows], {}), []
    monkeypatch.setattr(propagation, "link_rows", lambda *given: built.append(link_rows(*given)) or built[-1])
    for stages in ([1, 2], [2]):
        learner = learner_of(features, 3, 1, settings)
        for stage in stages:
            with torch.no_grad():
                Propagation(data, settings, stage).refresh(learner)
    unbroken, resumed = built
    assert unbroken.nearest.equal(resumed.nearest)


def recipe_for(target_images, **given):
    samples = [
        Sample(f"{row}.png", domain=min(row, 1), label=0, train=True, test=True) for row in range(1 + target_images)
    ]
    return with_recipe(Settings(source="a", **given), Dataset(Path(), ["a", "b"], ["cat", "dog"], samples, []))


@pytest.mark.parametrize(
    ("given", "on"),
    [({}, True), ({"recipe": "finetune"}, True), ({"recipe": "paper"}, False), ({"objective": "diana"}, False)],
)
def test_published_methods_run_without_it(given, on):
    assert recipe_for(10, **given).propagation == on
    assert recipe_for(10, **given, propagation=not on).propagation != on


def test_with_it_a_stage_passes_twice_over_a_large_pool():
    assert recipe_for(32_000).stage_steps == 2000
    assert recipe_for(32_000, propagation=False).stage_steps == 120
