"""The samplers that rank each row on its own: at random, or by how unsure the model is."""

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.samplers.contract import Pool, Selection, highest
from d3gu_ext.samplers.heads.modules import check_source_side, with_both_sides
from d3gu_ext.samplers.heads.outputs import map_logits


def random(pool: Pool, budget: int) -> Selection:
    """Uniform, without replacement. All rows score the same."""
    return Selection(pool.shuffled_rows()[:budget], torch.ones(len(pool.features), device=pool.device))


def entropy(pool: Pool, budget: int) -> Selection:
    """The largest H(p)."""
    return highest(pool.logits(entropy_of), budget)


def margin(pool: Pool, budget: int) -> Selection:
    """The smallest p₁ − p₂. The score is minus that."""
    return highest(-pool.logits(margin_of), budget)


def aada(pool: Pool, budget: int) -> Selection:
    """AADA (Su et al., WACV 2020): the largest H(p) (1 − q) / q, where q is the discriminator's chance of "source".

    As in the D³GU code, q is a softmax over all outputs, also under the decomposed loss. The score is the logarithm,
    since the odds can overflow.
    """
    if pool.model.discriminator is None:
        raise ValueError("aada needs a discriminator")

    def log_odds(logits: Tensor) -> Tensor:
        check_source_side(logits.shape[1], pool.model.source_side)
        logits = with_both_sides(logits, 1, pool.model.source_side)
        return logits[:, 1:].logsumexp(1) - logits[:, 0]

    odds = map_logits("discriminator", pool.model.discriminator, pool.features, pool.device, log_odds)
    return highest(pool.logits(entropy_of).log() + odds, budget)


def entropy_of(logits: Tensor) -> Tensor:
    log_p = F.log_softmax(logits, 1)
    return -torch.linalg.vecdot(log_p.exp(), log_p)


def margin_of(logits: Tensor) -> Tensor:
    p = logits.softmax(1)
    first, best = p.max(1, keepdim=True)
    return first[:, 0] - p.scatter_(1, best, 0).amax(1)
