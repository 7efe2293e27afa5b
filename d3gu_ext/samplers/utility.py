"""The gradient utility of D³GU, for the caller's own classifier and discriminator."""

from itertools import chain
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from d3gu_ext.nn import DOMAIN_LOSSES, Discriminator, DomainLoss
from d3gu_ext.nn.losses import check_logit_count
from d3gu_ext.ops import library
from d3gu_ext.ops.arguments import check_classes, check_not_negative, checked_rows
from d3gu_ext.ops.gradient_utility import Backward, gradients_by, utility_by
from d3gu_ext.ops.heads import Layer
from d3gu_ext.ops.numerics import joined
from d3gu_ext.ops.phases import phase
from d3gu_ext.ops.residuals import Scaled, Utility, class_residual, domain_residual
from d3gu_ext.ops.streaming import blocks
from d3gu_ext.samplers.contract import Model
from d3gu_ext.samplers.heads.autograd import ASSUMED_WIDTH, AutogradHead
from d3gu_ext.samplers.heads.modules import check_source_side, checked_modules, plain_layers, with_both_sides


def gradient_utility(
    features: Tensor,
    classifier: nn.Module | None,
    discriminator: nn.Module | None,
    *,
    loss: str | None = None,
    alpha: float = 1.0,
    source_side: str | None = None,
) -> Utility:
    """φ = ‖g_cls‖ (1 + cos(g_cls, g_da)) for each row of `features` [N, D].

    g_cls is minus the gradient of the cross-entropy for the predicted class, and g_da minus that of the domain loss for
    the label "source". Both heads return logits or their softmax, are scored in eval mode, and are left as they were.

    `loss` is the discriminator's: "binary", "all-way" or "decomposed" (with weight `alpha`), laid out as in
    `d3gu_ext.nn.domain_loss`. Only `d3gu_ext.nn.Discriminator` knows its own. For a binary one, `source_side` is
    "high" if the source was label 1 and "low" if 0; with one output it is required. With `loss="none"` there is no
    discriminator, and φ is ‖g_cls‖.
    """
    features = checked_rows("features", features)
    return _utility(features, _read_heads(features, Model(classifier, discriminator, loss, alpha, source_side)))


@phase("scores")
def utility_scores(features: Tensor, model: Model, device: torch.device) -> Tensor:
    """φ alone, for features that have been checked, and that may stream."""
    parts = blocks(features, device)
    heads = _read_heads(first := next(parts), model)
    return joined((_utility(block, heads).score for block in chain([first], parts)), len(features))


def feature_gradients(
    features: Tensor,
    classifier: nn.Module | None,
    discriminator: nn.Module | None,
    *,
    loss: str | None = None,
    alpha: float = 1.0,
    source_side: str | None = None,
) -> tuple[Tensor, Tensor]:
    """g_cls and g_da [N, D] themselves. They point downhill; see `gradient_utility` for them and the arguments."""
    features = checked_rows("features", features)
    heads = _read_heads(features, Model(classifier, discriminator, loss, alpha, source_side))
    if isinstance(heads, _Matrices):
        return library.feature_gradients(features, *heads)
    return gradients_by(heads, features, max(features.shape[1], ASSUMED_WIDTH))


class _Matrices(NamedTuple):
    weights: list[Tensor]
    biases: list[Tensor]
    alpha: float | None


def _utility(features: Tensor, heads: _Matrices | Backward) -> Utility:
    if isinstance(heads, _Matrices):
        return Utility(*library.gradient_utility(features, *heads))
    return utility_by(heads, features, max(features.shape[1], ASSUMED_WIDTH))


def _read_heads(features: Tensor, model: Model) -> _Matrices | Backward:
    """The heads as matrices for the fused primitives if they are plain, and otherwise as a function on autograd."""
    classifier, discriminator = checked_modules(
        features, classifier=model.classifier, discriminator=_discriminator(model, features)
    )
    loss = _loss_of(discriminator, model.loss)
    check_not_negative("alpha", model.alpha)
    alpha, source_side = float(model.alpha) if loss == "decomposed" else None, model.source_side

    class_layers = plain_layers("classifier", classifier, features.shape[1])
    domain_layers = plain_layers("discriminator", discriminator, features.shape[1])
    if class_layers and len(class_layers) == 1 and domain_layers:
        *hidden, last = domain_layers
        _check_outputs(len(class_layers[0].bias), len(last.bias), loss, source_side)
        last = Layer(with_both_sides(last.weight, 0, source_side), with_both_sides(last.bias, 0, source_side))
        weights, biases = zip(*class_layers, *hidden, last, strict=True)
        return _Matrices(list(weights), list(biases), alpha)

    class_head = AutogradHead("classifier", classifier, features)
    domain_head = AutogradHead("discriminator", discriminator, features)
    _check_outputs(class_head.outputs, domain_head.outputs, loss, source_side)

    def backward(rows: Tensor) -> tuple[Scaled, Scaled, Tensor]:
        logits, to_features = class_head.forward(rows)
        label = logits.argmax(1)
        g_cls = to_features(class_residual(logits, label))
        logits, to_features = domain_head.forward(rows)
        direction, magnitude = domain_residual(with_both_sides(logits, 1, source_side), alpha)
        direction = with_both_sides(direction, 1, source_side)[:, -logits.shape[1] :]  # back in the head's own order
        return g_cls, to_features(Scaled(direction, magnitude)), label

    return backward


def _discriminator(model: Model, features: Tensor) -> nn.Module:
    """For a model without one, a discriminator that has no gradient."""
    if model.loss != "none":
        if model.discriminator is None:
            raise ValueError("the gradient utility needs a discriminator; for a model without one, pass loss='none'")
        return model.discriminator
    if model.discriminator is not None:
        raise ValueError("loss='none' means that there is no discriminator, but one was given")
    indifferent = nn.Linear(1, 2, bias=False, device="meta")
    indifferent.weight = nn.Parameter(features.new_zeros(2, features.shape[1]))
    return indifferent


def _loss_of(discriminator: nn.Module, loss: str | None) -> DomainLoss:
    if loss == "none":
        return "binary"
    if isinstance(discriminator, Discriminator):
        if loss not in (None, discriminator.loss):
            raise ValueError(f"loss is {loss!r}, but the discriminator was built for {discriminator.loss!r}")
        loss = discriminator.loss
    if loss not in DOMAIN_LOSSES:
        raise ValueError(
            f"loss must be the one that the discriminator was trained with ({', '.join(DOMAIN_LOSSES)}), since its "
            f"outputs do not tell; got {loss!r}"
        )
    return cast(DomainLoss, loss)


def _check_outputs(classes: int, domain_logits: int, loss: DomainLoss, source_side: str | None) -> None:
    check_classes(classes)
    if domain_logits > 1 or loss != "binary":
        check_logit_count(loss, domain_logits)
    check_source_side(domain_logits, source_side)
