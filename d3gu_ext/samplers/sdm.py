"""SDM (Xie et al., CVPR 2022)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.ops.numerics import full_precision
from d3gu_ext.samplers.contract import Pool, Selection, highest
from d3gu_ext.samplers.heads.modules import checked_module, plain_layers
from d3gu_ext.samplers.ranking import margin_of

_LAMBDA = 0.01


def sdm(pool: Pool, budget: int) -> Selection:
    """The smallest p₁ − p₂ − λ cos(Q, G), as in the official code. The score is minus that.

    Q is the direction in which the margin grows, and G the descent that the margin loss expects from a label. A row
    whose margin is too large to be picked at any cosine is scored by its margin alone.
    """
    classifier = checked_module("classifier", pool.model.classifier, pool.features)
    layers = plain_layers("classifier", classifier, pool.features.shape[1])
    if layers is None or len(layers) > 1:
        raise ValueError("sdm needs a classifier that is one Linear layer")
    margins = pool.logits(margin_of)
    weight = layers[0].weight.to(margins.dtype)
    contenders = (margins <= margins.topk(budget, largest=False).values[-1] + 2 * _LAMBDA).nonzero()[:, 0]
    cosines = replace(pool, features=pool.features[contenders]).logits(lambda logits: _cosine(logits, weight))
    return highest((-margins).index_add_(0, contenders, cosines, alpha=_LAMBDA), budget)


def _cosine(logits: Tensor, weight: Tensor) -> Tensor:
    p = logits.softmax(1)
    top, classes = p.topk(2)
    (p1, p2), (c1, c2) = top.split(1, dim=1), classes.split(1, dim=1)
    q = (-(p1 - p2) * p).scatter_(1, c1, p1 * (1 - p1)).scatter_(1, c2, -p2 * (1 - p2))
    g = -p1 * _loss_gradient(logits, p, c1) - p2 * _loss_gradient(logits, p, c2)
    with full_precision(logits.device):
        return torch.linalg.vecdot(F.normalize(q @ weight, eps=1e-30), F.normalize(g @ weight, eps=1e-30))


def _loss_gradient(logits: Tensor, p: Tensor, label: Tensor) -> Tensor:
    """Of `nn.margin_loss`, by the logits."""
    length = logits.norm(dim=1, keepdim=True).clamp_min(1e-12)
    s = logits / length
    v = (1 - s.gather(1, label) + s > 0).to(p.dtype).scatter_(1, label, 0) / logits.shape[1]
    v.scatter_(1, label, -1 - v.sum(1, keepdim=True))
    return p.scatter(1, label, p.gather(1, label) - 1) + (v - torch.linalg.vecdot(s, v)[:, None] * s) / length
