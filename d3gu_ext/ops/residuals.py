"""Both ends of a backward pass through a head, in torch: logits to a residual, and gradients to a score."""

from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.numerics import working_dtype


class Scaled(NamedTuple):
    """Rows as a direction of ordinary size times a magnitude, so that a confident row keeps its angle."""

    direction: Tensor  # [N, width]
    magnitude: Tensor  # [N]

    def value(self) -> Tensor:
        return self.direction * self.magnitude[:, None]


class Utility(NamedTuple):
    score: Tensor  # [N], φ = cls_norm × (1 + cosine)
    cls_norm: Tensor  # [N], ‖g_cls‖
    cosine: Tensor  # [N], of g_cls and g_da; 0 where either is zero
    pseudo_label: Tensor  # [N] int64, the predicted class


def empty_utility(features: Tensor) -> Utility:
    dtypes = [working_dtype(features)] * 3 + [torch.int64]
    return Utility(*(features.new_empty(features.shape[0], dtype=dtype) for dtype in dtypes))


def empty_gradients(features: Tensor) -> tuple[Tensor, Tensor]:
    dtype = working_dtype(features)
    return features.new_empty(features.shape, dtype=dtype), features.new_empty(features.shape, dtype=dtype)


def class_residual(logits: Tensor, label: Tensor) -> Scaled:
    """1_label − softmax(logits). Its magnitude sums the other probabilities, since 1 − p would cancel."""
    label = label[:, None]
    others = logits.scatter(1, label, -torch.inf)
    largest = others.amax(1, keepdim=True)
    total = others.sub_(largest).exp_().sum(1, keepdim=True)
    magnitude = torch.sigmoid(largest - logits.gather(1, label) + total.log())
    return Scaled(others.div_(-total).scatter_(1, label, 1), magnitude[:, 0])


def domain_residual(logits: Tensor, alpha: float | None) -> Scaled:
    """Minus the gradient by the logits of the loss for calling each row a source row.

    With `alpha` the loss is the decomposed one; with None it is one softmax over all logits.
    """
    source = torch.zeros(len(logits), dtype=torch.int64, device=logits.device)
    if alpha is None:
        return class_residual(logits, source)
    binary = class_residual(logits[:, :2], source)
    all_way = class_residual(torch.cat([logits[:, :1], logits[:, 2:]], 1), source)
    magnitude = binary.magnitude + alpha * all_way.magnitude
    divisor = magnitude.where(magnitude > 0, 1)
    parts = [
        binary.direction[:, :1],
        binary.direction[:, 1:] * (binary.magnitude / divisor)[:, None],
        all_way.direction[:, 1:] * (alpha * all_way.magnitude / divisor)[:, None],
    ]
    return Scaled(torch.cat(parts, 1), magnitude)


def utility_of(g_cls: Scaled, g_da: Scaled, pseudo_label: Tensor) -> Utility:
    class_length, domain_length = g_cls.direction.norm(dim=1), g_da.direction.norm(dim=1)
    cls_norm = class_length * g_cls.magnitude
    cosine = torch.linalg.vecdot(g_cls.direction, g_da.direction) / class_length / domain_length
    cosine = cosine.clamp(-1, 1).where((cls_norm > 0) & (domain_length > 0) & (g_da.magnitude > 0), 0)
    return Utility(cls_norm * (1 + cosine), cls_norm, cosine, pseudo_label)
