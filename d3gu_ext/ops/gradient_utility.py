"""Per-row feature gradients of both losses in closed form, and the utility made from them, φ = ‖g_cls‖ (1 + cos).

g_cls = Wᵀ(1_ŷ − p), and g_da is the same residual for the label "source", taken back through the discriminator.
Rows go through in chunks, so the only pool-sized tensors are the results.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from d3gu_ext.ops.arguments import is_recording
from d3gu_ext.ops.fused_heads import FusedHeads
from d3gu_ext.ops.heads import Heads, exact_labels
from d3gu_ext.ops.kernels import Kernels
from d3gu_ext.ops.layers import ALWAYS_PRECISE
from d3gu_ext.ops.numerics import chunks, dot_error, full_precision, typical_row
from d3gu_ext.ops.residuals import (
    Scaled,
    Utility,
    class_residual,
    domain_residual,
    empty_gradients,
    empty_utility,
    utility_of,
)

_SAMPLE = 2**13

# From a chunk of features to g_cls, g_da and the pseudo-labels.
Backward = Callable[[Tensor], tuple[Scaled, Scaled, Tensor]]


def gradient_utility(features: Tensor, heads: Heads, kernels: Kernels | None) -> Utility:
    if kernels is None:
        return utility_by(_closed_form(features, heads), features, heads.width)
    centre = typical_row(features)
    if len(features) <= ALWAYS_PRECISE or is_recording(features):
        return FusedHeads(kernels, heads, centre, precise=True).utility(features)

    # fp16 opens or shuts the odd ReLU that is close to zero. How far that turns a gradient depends on the
    # discriminator, so a sample shows whether 99.9% of the scores are within 2e-3 of the largest, with room for chance.
    quick = FusedHeads(kernels, heads, centre, precise=False).utility(features)
    precise, step = FusedHeads(kernels, heads, centre, precise=True), len(features) // _SAMPLE
    errors = (precise.utility(features[::step].contiguous()).score - quick.score[::step]).abs()
    return quick if (errors > 1.6e-3 * quick.score.max()).sum() <= len(errors) // 1000 else precise.utility(features)


def feature_gradients(features: Tensor, heads: Heads, kernels: Kernels | None) -> tuple[Tensor, Tensor]:
    if kernels is None:
        return gradients_by(_closed_form(features, heads), features, heads.width)
    return FusedHeads(kernels, heads, typical_row(features), precise=True).gradients(features)


def utility_by(backward: Backward, features: Tensor, width: int) -> Utility:
    """The utility, from any way to get a chunk's gradients whose widest scratch has `width` numbers a row."""
    result = empty_utility(features)
    with full_precision(features.device):
        for rows in chunks(len(features), width, features.device):
            for column, part in zip(result, utility_of(*backward(features[rows])), strict=True):
                column[rows] = part
    return result


def gradients_by(backward: Backward, features: Tensor, width: int) -> tuple[Tensor, Tensor]:
    g_cls, g_da = empty_gradients(features)
    with full_precision(features.device):
        for rows in chunks(len(features), width, features.device):
            g_cls[rows], g_da[rows] = (gradient.value() for gradient in backward(features[rows])[:2])
    return g_cls, g_da


def _closed_form(features: Tensor, heads: Heads) -> Backward:
    centre = typical_row(features)
    classifier, (*hidden, last), alpha = heads.centred(centre)
    error, longest_weight = dot_error(len(centre), centre.dtype), classifier.weight.norm(dim=1).max()

    def backward(chunk: Tensor) -> tuple[Scaled, Scaled, Tensor]:
        rows = chunk - centre
        logits = torch.addmm(classifier.bias, rows, classifier.weight.T)
        best, label = logits.max(1)
        margin = 2 * error * (rows.norm(dim=1) * longest_weight + best.abs())
        tied = (logits.scatter(1, label[:, None], -torch.inf).amax(1) >= best - margin).nonzero()[:, 0]
        if len(tied):
            label[tied] = exact_labels(chunk[tied], heads.classifier)
        to_class = class_residual(logits, label)

        activations = [rows]
        for weight, bias in hidden:
            activations.append(torch.addmm(bias, activations[-1], weight.T).relu_())
        to_source = domain_residual(torch.addmm(last.bias, activations[-1], last.weight.T), alpha)
        direction = to_source.direction @ last.weight
        for weight, _ in reversed(hidden):
            direction = direction.mul_(activations.pop().sign_()) @ weight

        g_cls = Scaled(to_class.direction @ classifier.weight, to_class.magnitude)
        return g_cls, Scaled(direction, to_source.magnitude), label

    return backward
