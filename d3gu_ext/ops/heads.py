"""The classifier and the discriminator as plain matrices."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.numerics import widest_dtype


class Layer(NamedTuple):
    weight: Tensor  # [outputs, inputs]
    bias: Tensor  # [outputs]

    def for_rows_less(self, centre: Tensor) -> "Layer":
        """The layer that gives the same outputs for rows from which `centre` has been subtracted."""
        wide = widest_dtype(centre.device)
        bias = self.bias + (self.weight.to(wide) * centre.to(wide)).sum(1)
        return Layer(self.weight, bias.to(self.bias.dtype))


class Heads(NamedTuple):
    classifier: Layer
    discriminator: list[Layer]  # with a ReLU between each two
    alpha: float | None  # of the decomposed loss; None for one softmax over all logits

    @property
    def width(self) -> int:
        return widest([self.classifier, *self.discriminator])

    def centred(self, centre: Tensor) -> "Heads":
        """Heads with the same gradients whose products have less to cancel, for rows less `centre`."""
        weight, bias = self.classifier
        classifier = Layer(weight - weight.mean(0), bias)  # a softmax ignores what all classes share
        first, *rest = self.discriminator
        return Heads(classifier.for_rows_less(centre), [first.for_rows_less(centre), *rest], self.alpha)


def widest(layers: Sequence[Layer]) -> int:
    """The most numbers that a row has at any layer."""
    return max(max(layer.weight.shape) for layer in layers)


def exact_labels(features: Tensor, classifier: Layer) -> Tensor:
    """The predicted classes in float64, on the CPU if the device has none."""
    device = features.device if widest_dtype(features.device) == torch.float64 else torch.device("cpu")
    rows, weight, bias = (tensor.to(device).double() for tensor in (features, *classifier))
    return torch.addmm(bias, rows, weight.T).argmax(1).to(features.device)
