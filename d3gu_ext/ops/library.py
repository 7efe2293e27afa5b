"""The primitives as `torch.ops.d3gu_ext` operators, on plain tensors that have passed the argument checks."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from d3gu_ext.ops.arguments import as_supported
from d3gu_ext.ops.dispatch import kernels_for, prepare_pool
from d3gu_ext.ops.gradient_utility import feature_gradients as feature_gradients_of
from d3gu_ext.ops.gradient_utility import gradient_utility as gradient_utility_of
from d3gu_ext.ops.heads import Heads, Layer
from d3gu_ext.ops.nearest import nearest_exactly
from d3gu_ext.ops.numerics import working_dtype
from d3gu_ext.ops.residuals import empty_gradients, empty_utility
from d3gu_ext.ops.weighted_means import weighted_means as weighted_means_of


def _operator(blank: Callable[..., tuple[Tensor, ...]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function as an operator. `blank` gives its outputs for tracing, and for an input of no rows.

    `torch.library.custom_op` would do, but its first call imports the compiler, which takes seconds.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(rows: Tensor, *rest: Any) -> tuple[Tensor, ...]:
            return tuple((function if len(rows) else blank)(as_supported(rows), *rest))

        name = f"d3gu_ext::{function.__name__}"
        torch.library.define(name, torch.library.infer_schema(function, mutates_args=()))
        torch.library.impl(name, "default", run)
        torch.library.register_autograd(name, _no_gradient, setup_context=_mark_constant)
        torch.library.register_fake(name, lambda *arguments: tuple(blank(*arguments)))
        return getattr(torch.ops.d3gu_ext, function.__name__)

    return register


def _mark_constant(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.mark_non_differentiable(*output)


def _no_gradient(ctx: Any, *gradients: Tensor) -> NoReturn:
    raise RuntimeError("the operators of d3gu_ext are not differentiable")


def _blank_nearest(x: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[0], dtype=torch.int64), x.new_empty(x.shape[0], dtype=working_dtype(x))


def _blank_means(x: Tensor, labels: Tensor, k: int, weights: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_zeros(k, x.shape[1], dtype=working_dtype(x)), x.new_zeros(k, dtype=working_dtype(x))


@_operator(_blank_nearest)
def nearest(x: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    return nearest_exactly(prepare_pool(x, centroids, device=x.device), centroids.to(working_dtype(x)).contiguous())


@_operator(_blank_means)
def weighted_means(x: Tensor, labels: Tensor, k: int, weights: Tensor) -> tuple[Tensor, Tensor]:
    labels, weights = labels.long().contiguous(), weights.to(working_dtype(x)).contiguous()
    return weighted_means_of(x, labels, k, weights, kernels_for(x))


# In both, `weights` and `biases` hold the classifier's layer and then the discriminator's.
@_operator(lambda features, *heads: empty_utility(features))
def gradient_utility(
    features: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], alpha: float | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return gradient_utility_of(features, _heads(features, weights, biases, alpha), kernels_for(features))


@_operator(lambda features, *heads: empty_gradients(features))
def feature_gradients(
    features: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], alpha: float | None
) -> tuple[Tensor, Tensor]:
    return feature_gradients_of(features, _heads(features, weights, biases, alpha), kernels_for(features))


def _heads(features: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], alpha: float | None) -> Heads:
    dtype = working_dtype(features)
    classifier, *discriminator = (
        Layer(weight.to(dtype).contiguous(), bias.to(dtype).contiguous())
        for weight, bias in zip(weights, biases, strict=True)
    )
    return Heads(classifier, discriminator, alpha)
