"""One step of training against the paper's formulas, written out in NumPy, and the batches that steps take."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from d3gu_ext.training.batches import TrainingSet, batches, labelled_part, source_part, unlabelled_part
from d3gu_ext.training.devices import seeded
from d3gu_ext.training.inputs import Features
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.model import Model, Standardise
from d3gu_ext.training.optimisers import Optimiser
from d3gu_ext.training.settings import Settings
from d3gu_ext.training.trainer import Trainer

# Every domain is smaller than its batch, so each step takes all rows, and their order does not matter.
DOMAINS = np.array([0] * 6 + [1] * 4 + [2] * 3)
SOURCE_LABELS = {0: 0, 1: 1, 2: 2, 3: 0, 4: 1, 5: 1}
TARGET_LABELS = {7: 2, 9: 0, 11: 1}
INPUTS = np.random.default_rng(0).normal(size=(13, 5))
ALPHA = 0.3


def cross_entropy_gradient(logits, labels):
    return (softmax(logits, axis=1) - np.eye(logits.shape[1])[labels]) / len(labels)


def domain_gradient(logits, loss):
    if loss == "all-way":
        return cross_entropy_gradient(logits, DOMAINS)
    gradient = np.zeros_like(logits)
    gradient[:, :2] = cross_entropy_gradient(logits[:, :2], np.minimum(DOMAINS, 1))
    if loss == "decomposed":
        gradient[:, [0, 2, 3]] += ALPHA * cross_entropy_gradient(logits[:, [0, 2, 3]], DOMAINS)
    return gradient


def gradients_by_hand(weights, label_sets, loss, reversal):
    gradients = {name: np.zeros_like(weight) for name, weight in weights.items()}

    def forward(layer, x):
        return x @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]

    def backward(layer, x, gradient):
        gradients[f"{layer}.weight"] += gradient.T @ x
        gradients[f"{layer}.bias"] += gradient.sum(axis=0)
        return gradient @ weights[f"{layer}.weight"]

    pooled = forward("backbone", INPUTS)
    z = forward("bottleneck", pooled)
    to_z = np.zeros_like(z)
    for labels in label_sets:
        rows = list(labels)
        to_logits = cross_entropy_gradient(forward("classifier", z[rows]), list(labels.values())) / len(label_sets)
        to_z[rows] += backward("classifier", z[rows], to_logits)
    if loss != "none":
        first = forward("discriminator.0", z).clip(min=0)
        second = forward("discriminator.3", first).clip(min=0)
        to_second = backward("discriminator.6", second, domain_gradient(forward("discriminator.6", second), loss))
        to_first = backward("discriminator.3", first, to_second * (second > 0))
        to_z -= reversal * backward("discriminator.0", z, to_first * (first > 0))
    backward("backbone", INPUTS, backward("bottleneck", pooled, to_z))
    return gradients


def small_trainer(stage, **settings):
    settings = Settings(source="s", bottleneck=4, hidden=16, alpha=ALPHA, pretrain_steps=8, stage_steps=8, **settings)
    with seeded(0):
        model = Model(nn.Linear(5, 7), 7, classes=3, targets=2, settings=settings).double()
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    labels = SOURCE_LABELS | (TARGET_LABELS if stage else {})
    data = TrainingSet([np.flatnonzero(domain == DOMAINS) for domain in range(3)], labels)
    learner = Learner(model, Features(torch.from_numpy(INPUTS)), torch.device("cpu"), bf16=False)
    return model, Trainer(learner, data, settings, stage)


@pytest.mark.parametrize("loss", ["binary", "all-way", "decomposed", "none"])
@pytest.mark.parametrize("stage", [0, 1])
def test_gradients_and_updates_follow_the_paper(loss, stage):
    model, trainer = small_trainer(stage, loss=loss, recipe="paper", pretrain_lr=0.1, stage_lr=0.03)
    weights = {name: weight.detach().numpy().copy() for name, weight in model.named_parameters()}
    momentum = dict.fromkeys(weights, 0.0)
    for step in range(3):
        trainer.take_step()
        reversal = 1 if stage else 2 / (1 + np.exp(-10 * (step + 1) / 8)) - 1
        rate = 0.03 * (1 + step / 8) ** -0.75 if stage else 0.1 * (1 + 10 * step / 8) ** -0.75
        expected = gradients_by_hand(weights, [SOURCE_LABELS, TARGET_LABELS][: stage + 1], loss, reversal)
        for name, weight in model.named_parameters():
            np.testing.assert_allclose(weight.grad, expected[name], atol=1e-12, err_msg=name)
            decayed = expected[name] + 0.0005 * weights[name]
            momentum[name] = 0.9 * momentum[name] + decayed
            direction = decayed + 0.9 * momentum[name] if stage else momentum[name]  # Nesterov's in stages only
            weights[name] -= rate * (0.1 if name.startswith("backbone") else 1) * direction
            np.testing.assert_allclose(weight.detach(), weights[name], atol=1e-12, err_msg=name)


@pytest.mark.parametrize(("name", "theirs"), [("adam", torch.optim.Adam), ("adadelta", torch.optim.Adadelta)])
def test_adam_and_adadelta_step_as_torchs_classes_do(name, theirs):
    ours, twin = (nn.Parameter(torch.linspace(-1, 1, 5)) for _ in range(2))
    settings = Settings(source="a", optimiser=name, stage_lr=0.1, weight_decay=0.01)
    optimiser = Optimiser({"backbone.weight": ours, "unused": nn.Parameter(torch.ones(1))}, settings, stage=1)
    reference = theirs([twin], lr=0.1 * settings.backbone_lr_scale, weight_decay=0.01)
    for step in range(4):
        ours.grad = twin.grad = torch.randn(5)
        reference.step()
        optimiser.step(step / 4)
    torch.testing.assert_close(ours, twin, atol=1e-7, rtol=1e-6)


def test_batches_drop_short_ends_except_of_labelled_images_and_take_small_domains_whole():
    source, large, small = np.arange(9), np.arange(9, 29), np.arange(29, 32)
    labels = {row: row % 3 for row in [*range(9), 10, 11, 12]}
    settings = Settings(source="s", source_batch=8, target_batch=8, labelled_batch=2)
    data = TrainingSet([source, large, small], labels)
    parts = {part.__name__: part(data, settings) for part in (source_part, unlabelled_part, labelled_part)}
    steps = [np.concatenate([*batch.plain.values()]) for batch in itertools.islice(batches(parts, seed=0), 40)]
    for step, rows in enumerate(steps):
        assert data.row_domains[rows].tolist() == [0] * 8 + [1] * 8 + [2] * 3 + [1] * (2, 1)[step % 2]
        assert sorted(rows[16:19]) == [29, 30, 31]
    assert Counter(row for rows in steps for row in rows[19:]) == {10: 20, 11: 20, 12: 20}
    assert len({*steps[0][8:16], *steps[1][8:16]}) == 16
    assert {row for rows in steps for row in rows[:16]} == set(range(29))


def test_frozen_features_are_centred_and_get_a_mean_length_of_16():
    features = np.array([[1, 1], [7, 9]], dtype=np.float32)  # (3, 4) either side of their mean
    torch.testing.assert_close(
        Standardise(features)(torch.tensor(features)), torch.tensor([[-9.6, -12.8], [9.6, 12.8]])
    )
