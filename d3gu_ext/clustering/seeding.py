"""Weighted greedy k-means++ (Arthur and Vassilvitskii, 2007), adding centres in batches.

The textbook method passes over all rows once for each centre. This one makes a few dozen passes in all, with three
changes: a round adds a share of the centres so far; candidates are judged on a sample of the rows; and a winner is
dropped with the probability by which the round's other winners have made it redundant.
"""

import math

import torch
from torch import Generator, Tensor

from d3gu_ext.ops.gains import gains
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.points import Points

_GROWTH = 0.25
_LARGEST_BATCH = 1024
_JUDGES = 32_768


def seed_rows(points: Points, weights: Tensor, k: int, generator: Generator) -> Tensor:
    """`k` distinct rows of positive weight to start from, or all of them if there are fewer."""
    trials = 2 + int(math.log(k))
    chosen = _draw(weights, 1, generator)
    distance = nearest(points, points[chosen]).distance
    while len(chosen) < k:
        batch = min(math.ceil(_GROWTH * len(chosen)), _LARGEST_BATCH, k - len(chosen))
        candidates = _draw(weights * distance, batch * trials, generator)
        if len(candidates) == 0:
            break
        batch = min(batch, len(candidates))
        groups = candidates[: len(candidates) // batch * batch].view(-1, batch)
        gain = _estimate_gains(points, weights, distance, groups.flatten(), generator).view_as(groups)
        winners = groups.gather(0, gain.argmax(0, keepdim=True))[0]
        winners = winners[_still_needed(points[winners], distance[winners], generator)]
        chosen = torch.cat([chosen, winners])
        distance = torch.minimum(distance, nearest(points, points[winners]).distance)
    return chosen


def _draw(chance: Tensor, count: int, generator: Generator) -> Tensor:
    """Up to `count` different rows, in proportion to `chance`: the winners of a race between exponential clocks."""
    clocks = torch.empty_like(chance).exponential_(generator=generator).clamp_min_(1e-20)
    speed, rows = (chance / clocks).topk(min(count, len(chance)))
    return rows[speed > 0]


def _estimate_gains(
    points: Points, weights: Tensor, distance: Tensor, candidates: Tensor, generator: Generator
) -> Tensor:
    """Rows judge in proportion to their part of the inertia, and count for more by as much as they were unlikely to."""
    part = weights * distance
    likelihood = (part / part.sum() * _JUDGES).clamp_max(1)
    drawn = torch.empty_like(part).uniform_(generator=generator) < likelihood
    worth = (weights / likelihood).where(drawn, 0)
    judges = drawn.nonzero()[:, 0]
    estimate = gains(points[candidates], points[judges], distance[judges], worth[judges])
    return estimate + ((weights - worth) * distance)[candidates]  # a candidate's gain on its own row is known exactly


def _still_needed(winners: Points, distance: Tensor, generator: Generator) -> Tensor:
    """Keep each with probability fresh distance / stale distance, or two would share a cluster and leave one bare."""
    rows = (winners.values - winners.values[:1].to(distance.dtype)) * winners.frame.scale
    apart = torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist").square()
    to_earlier = apart.masked_fill(torch.ones_like(apart, dtype=torch.bool).triu(), torch.inf).amin(1)
    return torch.empty_like(distance).uniform_(generator=generator) * distance < to_earlier
