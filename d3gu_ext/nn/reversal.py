"""Gradient reversal (Ganin and Lempitsky, ICML 2015)."""

import math
from typing import Any

import torch
from torch import Tensor


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, strength: float | Tensor) -> Tensor:
        ctx.strength = strength
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.strength, None


def reverse_gradient(features: Tensor, strength: float | Tensor = 1.0) -> Tensor:
    """The features unchanged; on the way back their gradient is multiplied by `-strength`."""
    return _Reversal.apply(features, strength)


def reversal_strength(progress: float) -> float:
    """η = 2 / (1 + exp(−10 progress)) − 1, which rises from 0 to almost 1 as `progress` goes from 0 to 1."""
    return math.tanh(5 * progress)
