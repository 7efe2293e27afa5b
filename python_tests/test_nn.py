"""Gradient reversal, the discriminator and the domain losses, against values worked on paper."""

import math

import pytest
import torch

from d3gu_ext.nn import Discriminator, domain_loss, reversal_strength, reverse_gradient


def test_reversal_passes_values_on_and_turns_gradients_round():
    features = torch.tensor([1.0, -2.0], requires_grad=True)
    reversed_features = reverse_gradient(features, 0.25)
    reversed_features.backward(torch.tensor([4.0, 8.0]))
    assert reversed_features.tolist() == [1, -2]
    assert features.grad.tolist() == [-1, -2]


@pytest.mark.parametrize("progress", [0, 0.01, 0.3, 1])
def test_reversal_strength_is_the_papers_schedule(progress):
    assert reversal_strength(progress) == pytest.approx(2 / (1 + math.exp(-10 * progress)) - 1)


# Each row's logits are the logarithms of `odds`, and the rows come from the source, target 1 and target 2.
@pytest.mark.parametrize(
    ("loss", "odds", "probabilities", "all_way_probabilities"),
    [
        ("binary", [1, 3], [1 / 4, 3 / 4, 3 / 4], [1]),
        ("all-way", [1, 2, 5], [1 / 8, 2 / 8, 5 / 8], [1]),
        ("decomposed", [1, 3, 2, 5], [1 / 4, 3 / 4, 3 / 4], [1 / 8, 2 / 8, 5 / 8]),
    ],
)
def test_domain_losses(loss, odds, probabilities, all_way_probabilities):
    logits = torch.tensor([odds] * 3, dtype=torch.float64).log()
    expected = -(math.log(math.prod(probabilities)) + 0.2 * math.log(math.prod(all_way_probabilities))) / 3
    assert domain_loss(logits, torch.arange(3), loss, alpha=0.2).item() == pytest.approx(expected)


@pytest.mark.parametrize(("loss", "outputs"), [("binary", 2), ("all-way", 4), ("decomposed", 5)])
def test_the_discriminator_has_the_outputs_that_its_loss_needs(loss, outputs):
    assert Discriminator(6, targets=3, loss=loss, hidden=4)(torch.zeros(7, 6)).shape == (7, outputs)


@pytest.mark.parametrize(
    ("loss", "outputs", "message"),
    [("binary", 3, "2 outputs, got 3"), ("decomposed", 2, "at least 3 outputs, got 2"), ("dann", 2, "got 'dann'")],
)
def test_a_loss_refuses_logits_of_another(loss, outputs, message):
    with pytest.raises(ValueError, match=message):
        domain_loss(torch.zeros(2, outputs), torch.arange(2), loss)
