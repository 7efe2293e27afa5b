"""A step of DiaNA, MME and SHOT against float64 autograd of their formulas, and the strong views."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from d3gu_ext.data.dataset import Dataset, Sample
from d3gu_ext.data.strong import strong_views
from d3gu_ext.training.batches import TrainingSet
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.model import Model
from d3gu_ext.training.recipes import with_recipe
from d3gu_ext.training.settings import Settings
from d3gu_ext.training.trainer import Trainer

# Every part is smaller than its batch, so a step takes all of its rows.
SOURCE, TARGETS = {0: 0, 1: 1, 2: 2, 3: 1}, [np.arange(4, 12), np.arange(12, 18)]
LABELLED, UNLABELLED = {5: 2, 6: 0, 13: 1}, list(range(4, 18))
SETS = {"cc": [4, 7, 12], "uc": [7, 8, 14, 15], "ui": [9, 16], "ci": [10, 17]}
PLAIN, STRONG = torch.randn(2, 18, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


class TwoViews:
    def for_training(self, steps, strong_rows):
        return (torch.cat([PLAIN[plain], STRONG[strong]]) for plain, strong in steps)


class Step:
    """The model, for a formula's gradients, and then the trainer's."""

    def __init__(self, source=SOURCE, labelled=LABELLED, sets=SETS, **settings):
        settings = Settings(source="s", bottleneck=4, **settings)
        self.model = Model(nn.Linear(5, 7), 7, classes=3, targets=2, settings=settings).double()
        sets = {name: np.array(rows, dtype=np.int64) for name, rows in sets.items()}
        data = TrainingSet([np.array(list(source), dtype=np.int64), *TARGETS], source | labelled, sets=sets)
        self.trainer = Trainer(Learner(self.model, TwoViews(), torch.device("cpu")), data, settings, stage=1)
        self.weights = dict(self.model.named_parameters())

    def p(self, rows, views=PLAIN):
        z, head = self.model(views[list(rows)]), self.model.classifier
        if isinstance(head, nn.Linear):
            return (z @ head.weight.T + head.bias).softmax(1)
        return (torch.cosine_similarity(z[:, None], head.weight, dim=2) / 0.05).softmax(1)

    def cross_entropy(self, labels):
        return -self.p(labels)[range(len(labels)), list(labels.values())].log().mean() if labels else 0

    def consistency(self, rows):
        return -self.p(rows, STRONG)[range(len(rows)), self.p(rows).argmax(1)].log().mean()

    def gradients(self, loss):
        return dict(zip(self.weights, torch.autograd.grad(loss, list(self.weights.values())), strict=True))

    def check(self, expected):
        self.trainer.take_step()
        for name, gradient in expected.items():
            torch.testing.assert_close(self.weights[name].grad, gradient, rtol=0, atol=1e-12)


def entropy(p):
    return -(p * (p + 1e-5).log()).sum(-1).mean()


@pytest.mark.parametrize(
    ("settings", "consistent", "uncertain"),
    [
        ({}, SETS["cc"], SETS["uc"]),
        ({"consistency_sets": "cc+ci"}, SETS["cc"] + SETS["ci"], SETS["uc"]),
        ({"consistency_sets": "ui", "entropy_sets": "uc+cc"}, SETS["ui"], SETS["uc"] + SETS["cc"]),
    ],
)
def test_diana_gives_each_set_its_loss(settings, consistent, uncertain):
    step = Step(objective="diana", **settings)
    supervised = step.cross_entropy(LABELLED) + 0.1 * step.cross_entropy(SOURCE)
    step.check(step.gradients(supervised + 0.5 * step.consistency(consistent) + 0.1 * entropy(step.p(uncertain))))


def test_diana_with_other_weights_and_no_source():
    step = Step(source={}, objective="diana", consistency_weight=2, entropy_weight=3)
    unsupervised = 2 * step.consistency(SETS["cc"]) + 3 * entropy(step.p(SETS["uc"]))
    step.check(step.gradients(step.cross_entropy(LABELLED) + unsupervised))


def test_diana_omits_the_loss_of_a_dropped_or_unwanted_set():
    step = Step(sets=SETS | {"cc": []}, objective="diana", entropy_sets="none", source_weight=0.7)
    step.check(step.gradients(step.cross_entropy(LABELLED) + 0.7 * step.cross_entropy(SOURCE)))


def test_under_mme_the_classifier_raises_the_entropy_and_the_features_lower_it():
    step = Step(objective="mme")

    def loss(sign):
        return (step.cross_entropy(SOURCE) + step.cross_entropy(LABELLED)) / 2 + sign * entropy(step.p(UNLABELLED))

    step.check(step.gradients(loss(0.1)) | {"classifier.weight": step.gradients(loss(-0.1))["classifier.weight"]})


@pytest.mark.parametrize(("source", "labelled"), [(SOURCE, LABELLED), ({}, LABELLED), ({}, {})])
def test_shot_maximises_information_under_a_fixed_classifier(source, labelled):
    step = Step(source, labelled, objective="shot")
    before, p = {name: weight.clone() for name, weight in step.weights.items()}, step.p(UNLABELLED)
    expected = step.gradients(step.cross_entropy(labelled) + entropy(p) - entropy(p.mean(0)))
    step.check({name: gradient for name, gradient in expected.items() if not name.startswith("classifier")})
    unchanged = {name for name, weight in step.weights.items() if weight.equal(before[name])}
    assert unchanged == {"classifier.weight", "classifier.bias"}


def test_the_weights_of_mme_and_shot_scale_their_losses():
    step = Step({}, {}, objective="mme", mme_weight=0.7)
    step.check({"classifier.weight": step.gradients(-0.7 * entropy(step.p(UNLABELLED)))["classifier.weight"]})
    step = Step({}, {}, objective="shot", shot_weight=3)
    p = step.p(UNLABELLED)
    step.check({"backbone.weight": step.gradients(3 * (entropy(p) - entropy(p.mean(0))))["backbone.weight"]})


@pytest.mark.parametrize(
    ("domains", "classes", "expected"),
    [
        (["real", "clipart"], 345, ("resnet34.tv_in1k", "adam", 1e-5, 64, 50 * 100, 500, 10, 20)),
        (["Art", "Clipart"], 65, ("resnet50.tv_in1k", "adadelta", 0.1, 32, 10 * 200, 44, 5, None)),
    ],
)
def test_under_dianas_objective_the_paper_recipe_is_dianas(domains, classes, expected):
    samples = [Sample("", 0, 0, True, False)] * 6400 + [Sample("", 1, 0, True, True)] * 4365
    dataset = Dataset(Path(), domains, [str(label) for label in range(classes)], samples, [])
    settings = with_recipe(Settings(source=domains[0], recipe="paper", objective="diana", target_batch=7), dataset)
    names = "backbone optimiser stage_lr labelled_batch pretrain_steps budget stages labelled_epochs"
    assert tuple(getattr(settings, name) for name in names.split()) == expected
    assert (settings.loss, settings.bottleneck, settings.target_batch) == ("none", 0, 7)


def test_labelled_epochs_set_the_length_of_a_stage():
    assert Step(objective="diana", labelled_epochs=20, labelled_batch=1).trainer.steps == 20 * 2


def test_a_seeded_strong_view_follows_from_its_image_and_seed_alone():
    pixels = torch.randint(256, (3, 37, 37, 3), dtype=torch.uint8)
    before, state = pixels.clone(), torch.get_rng_state()
    views = strong_views(pixels, 32, seeds=[1, 2, 3])
    assert torch.equal(torch.get_rng_state(), state) and torch.equal(pixels, before)
    assert torch.equal(strong_views(pixels[2:], 32, seeds=[3]), views[2:])
    assert not torch.equal(strong_views(pixels[2:], 32, seeds=[4]), views[2:])


def test_strong_views_all_differ_and_have_a_grey_square_of_half_the_side():
    views = strong_views(torch.randint(256, (1, 37, 37, 3), dtype=torch.uint8).expand(60, -1, -1, -1), 32)
    assert views.shape == (60, 32, 32, 3) and len(views.unique(dim=0)) == 60
    grey = (views == 127).all(3).float()
    assert (nn.functional.avg_pool2d(grey, 16, stride=1).amax((1, 2)) == 1).all()
