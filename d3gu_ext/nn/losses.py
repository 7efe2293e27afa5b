"""The three domain losses of D³GU. Domain 0 is the source and 1..T are the targets."""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

DomainLoss = Literal["binary", "all-way", "decomposed"]
DOMAIN_LOSSES: tuple[DomainLoss, ...] = get_args(DomainLoss)


def check_loss(loss: str) -> None:
    if loss not in DOMAIN_LOSSES:
        raise ValueError(f"loss must be one of {', '.join(DOMAIN_LOSSES)}, got {loss!r}")


def logit_count(loss: DomainLoss, targets: int) -> int:
    """How many outputs a discriminator needs under `loss`."""
    check_loss(loss)
    return {"binary": 2, "all-way": 1 + targets, "decomposed": 2 + targets}[loss]


def check_logit_count(loss: DomainLoss, count: int) -> None:
    fewest = logit_count(loss, targets=1)
    if count < fewest or (loss == "binary" and count > fewest):
        wanted = fewest if loss == "binary" else f"at least {fewest}"
        raise ValueError(f"the {loss} loss needs a discriminator with {wanted} outputs, got {count}")


def domain_loss(logits: Tensor, domains: Tensor, loss: DomainLoss = "decomposed", alpha: float = 1.0) -> Tensor:
    """The mean domain loss of `logits` [N, outputs] for rows from `domains` [N].

    | loss       | outputs                        | value                                  |
    |------------|--------------------------------|----------------------------------------|
    | binary     | source, any target             | cross-entropy of source against target |
    | all-way    | source, target 1..T            | cross-entropy over all domains         |
    | decomposed | source, any target, target 1..T| binary + alpha × all-way               |

    The two terms of the decomposed loss (D³) share the source logit.
    """
    check_logit_count(loss, logits.shape[1])
    if loss == "all-way":
        return F.cross_entropy(logits, domains)
    binary = F.cross_entropy(logits[:, :2], (domains > 0).long())
    if loss == "binary":
        return binary
    return binary + alpha * F.cross_entropy(torch.cat([logits[:, :1], logits[:, 2:]], dim=1), domains)
