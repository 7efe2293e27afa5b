"""Weighted greedy k-means++ (Arthur and Vassilvitskii, 2007), adding centres in batches.

The textbook method passes over all rows once for each centre. This one makes a few dozen passes in all. A round adds a
share of the centres so far, each the best of its own group of candidates, as judged by a sample of the rows. Those
winners were chosen without knowing of each other, so the poor and the redundant among them are dropped.
"""

import math

import torch
from torch import Generator, Tensor

from d3gu_ext.ops.gains import gains
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.points import Points

_GROWTH = 0.25
_LARGEST_BATCH = 1024
_CHEAP_CANDIDATES = 256  # judging this many costs little more than reading the judges, so small batches get more trials


def seed_rows(points: Points, weights: Tensor, k: int, generator: Generator) -> Tensor:
    """`k` distinct rows of positive weight to start from, or all of them if there are fewer."""
    usual_trials = 2 + int(math.log(k))
    chosen = _draw(weights, 1, generator)
    distance = nearest(points, points[chosen]).distance
    while len(chosen) < k:
        batch = min(math.ceil(_GROWTH * len(chosen)), _LARGEST_BATCH, k - len(chosen))
        trials = min(max(usual_trials, _CHEAP_CANDIDATES // batch), 4 * usual_trials)
        inertia = weights * distance
        candidates = _draw(inertia, batch * trials, generator)
        if len(candidates) == 0:
            break
        # Smaller clusters need more judges to be seen at all.
        judges, worth = _draw_judges(inertia, weights, 4096 + 3 * len(chosen), generator)
        gain = gains(points[candidates], points[judges], distance[judges], worth[judges])
        gain += ((weights - worth) * distance)[candidates]  # a candidate's gain on its own row is known exactly

        winners, gain = _best_of_groups(candidates, gain, min(batch, len(candidates)))
        winners = winners[_worth_keeping(points[winners], distance[winners], gain)]
        chosen = torch.cat([chosen, winners])
        distance = torch.minimum(distance, nearest(points, points[winners]).distance)
    return chosen


def _draw(chance: Tensor, count: int, generator: Generator) -> Tensor:
    """Up to `count` different rows, in proportion to `chance`: the winners of a race between exponential clocks."""
    uniform = torch.empty_like(chance).uniform_(generator=generator)
    speed, rows = (chance / uniform.clamp_min_(1e-20).log_().neg_()).topk(min(count, len(chance)))
    return rows[speed > 0]


def _draw_judges(inertia: Tensor, weights: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """About `count` rows, drawn in proportion to their inertia, and weights [N] that make their sum unbiased."""
    likelihood = (inertia / inertia.sum() * count).clamp_max(1)
    drawn = torch.empty_like(inertia).uniform_(generator=generator) < likelihood
    return drawn.nonzero()[:, 0], (weights / likelihood).where(drawn, 0)


def _best_of_groups(candidates: Tensor, gain: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """The winner of each group and its gain, best first."""
    gain, trial = gain[: len(gain) // groups * groups].view(-1, groups).max(0)
    gain, group = gain.sort(descending=True, stable=True)
    return candidates[trial[group] * groups + group], gain


def _worth_keeping(winners: Points, distance: Tensor, gain: Tensor) -> Tensor:
    """Those whose gain is near the round's mean, and who are about as far from better winners as from the old centres.

    Without this, two winners would often share a natural cluster and leave another bare.
    """
    rows = (winners.values - winners.values[:1].to(distance.dtype)) * winners.frame.scale
    between = torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist").square()
    to_better = between.masked_fill(torch.ones_like(between, dtype=torch.bool).triu(), torch.inf).amin(1)
    return (gain >= torch.minimum(0.75 * gain.mean(), gain[0])) & (to_better > 0.9 * distance)
