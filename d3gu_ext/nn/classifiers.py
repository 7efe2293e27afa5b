"""The classifier of LAMDA and the classification loss of SDM."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from d3gu_ext.ops.numerics import working_dtype


class CosineClassifier(nn.Module):
    """Logits that are the cosines between a row and each class's vector, over `temperature`."""

    def __init__(self, dim: int, classes: int, temperature: float = 0.1) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_normal_(torch.empty(classes, dim)))
        self.temperature = temperature

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features), F.normalize(self.weight)) / self.temperature


def margin_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """SDM's loss (Xie et al., CVPR 2022): the mean of −ln p_y + Σ_{k≠y} max(0, 1 − s_y + s_k) / C − s_y.

    s is the logits over their length. As in the official code, and unlike its paper, every hinge weighs the same.
    """
    unit = F.normalize(logits.to(working_dtype(logits)))
    return F.cross_entropy(logits, labels) + F.multi_margin_loss(unit, labels) - unit.gather(1, labels[:, None]).mean()
