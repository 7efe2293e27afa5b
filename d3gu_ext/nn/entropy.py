"""The entropies that losses on unlabelled images are made of."""

import torch
from torch import Tensor

from d3gu_ext.ops.numerics import working_dtype


def probabilities(logits: Tensor) -> Tensor:
    """In at least fp32, also under mixed precision."""
    return logits.softmax(-1, dtype=working_dtype(logits))


def mean_entropy(p: Tensor) -> Tensor:
    """The mean of −Σ p ln(p + 1e-5) over the rows of `p`, as the code of DiaNA, MME and SHOT has it."""
    return -(p * torch.log(p + 1e-5)).sum(-1).mean()
