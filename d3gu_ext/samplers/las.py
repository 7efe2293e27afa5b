"""LAS, the sampler of LADA (Sun et al., ICCV 2023)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.ops.dispatch import prepare
from d3gu_ext.ops.neighbours import neighbours
from d3gu_ext.ops.numerics import chunks, working_dtype
from d3gu_ext.samplers.clusters import kmeans
from d3gu_ext.samplers.contract import Pool, Selection, highest

_SHORTLIST = 11  # times the budget


def las(pool: Pool, budget: int) -> Selection:
    """Rows whose predictions differ from their neighbours', spread out by k-means on the unit features.

    With ω the cosines to a row's neighbours over their sum, I = −Σ ω p·p', and the score is I + Σ ω I'. Unlike the
    official code, a negative cosine counts as zero, so that the sum cannot vanish or change sign.
    """
    p = pool.logits(lambda logits: logits.softmax(1))
    unit = _unit_rows(pool.features)
    scores = p.new_zeros(len(p))
    if len(p) > 1:
        points = prepare(unit)
        index, squared = neighbours(points, min(pool.neighbours, len(p) - 1))
        omega = F.normalize((1 - points.frame.unscaled(squared) / 2).relu(), p=1)
        inconsistency = torch.cat(
            [
                -torch.linalg.vecdot(
                    p[rows], F.embedding_bag(index[rows], p, mode="sum", per_sample_weights=omega[rows])
                )
                for rows in chunks(len(p), p.shape[1], p.device)
            ]
        )
        scores = inconsistency + (omega * inconsistency[index]).sum(1)

    shortlist = highest(scores, _SHORTLIST * budget).indices
    return Selection(shortlist[kmeans(replace(pool, features=unit[shortlist]), budget).indices], scores)


def _unit_rows(features: Tensor) -> Tensor:
    """A row of zeros gets a direction of its own, so that its cosine with any other is 0."""
    rows = features.to(working_dtype(features))
    unit = F.normalize(F.normalize(rows, p=torch.inf, eps=torch.finfo(rows.dtype).tiny))  # so that no square overflows
    zero = ~unit.any(1, keepdim=True)
    return torch.cat([unit, zero], 1) if zero.any() else unit
