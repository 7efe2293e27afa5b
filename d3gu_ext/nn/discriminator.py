"""The domain discriminator of D³GU."""

from typing import Any

from torch import nn

from d3gu_ext.nn.losses import DomainLoss, logit_count


class Discriminator(nn.Sequential):
    """Features [N, dim] to the logits that `domain_loss` takes, through two hidden layers.

    It remembers its `loss`, so the samplers need not be told. It holds no gradient reversal: feed it
    `reverse_gradient(features)` in training.
    """

    def __init__(
        self, dim: int, targets: int, loss: DomainLoss = "decomposed", hidden: int = 512, dropout: float = 0.5
    ) -> None:
        if targets < 1:
            raise ValueError(f"targets must be at least 1, got {targets}")
        super().__init__(
            xavier_linear(dim, hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            xavier_linear(hidden, hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            xavier_linear(hidden, logit_count(loss, targets)),
        )
        self.loss = loss

    def __getitem__(self, index: Any) -> Any:
        return nn.Sequential(*self)[index]  # a slice of the layers is no discriminator


def xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    """A new layer as the paper starts it: Xavier-normal weights and zero biases."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
