"""Weighted greedy k-means++ (Arthur and Vassilvitskii, 2007), adding centres in batches.

The textbook method passes over all rows once for each centre. This one usually makes 10 to 30. A round at most
doubles the centres. Each new one is the best of its own group of candidates, as judged by a sample of the rows. The
host waits for the device once a round, to learn how many winners were kept.
"""

import math

import torch
from torch import Generator, Tensor

from d3gu_ext.ops.best_seeds import best_seeds
from d3gu_ext.ops.draw import Draws, draw
from d3gu_ext.ops.gains import gains
from d3gu_ext.ops.kernels import WIDEST, round_up
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.phases import phase
from d3gu_ext.ops.points import AnyPoints

_LARGEST_BATCH = 384  # of a larger one, most winners would be dropped as redundant
_CHEAP_CANDIDATES = 256  # judging this many costs little more than reading the judges, so small batches get more trials


@phase("seeding")
def seeds(points: AnyPoints, weights: Tensor, k: int, generator: Generator) -> Tensor:
    """The values [k, D] of distinct rows of positive weight to start from, or of all of them if there are fewer."""

    def draw_rows(distance: Tensor, count: int) -> Draws:
        luck = torch.rand(count, generator=generator, device=weights.device, dtype=weights.dtype)
        return draw(weights, distance, luck, points.frame.kernels)

    usual_trials = 2 + int(math.log(k))
    newest = points[draw_rows(torch.ones_like(weights), 1).rows]
    chosen, count, distance = [newest.values], 1, torch.full_like(weights, torch.inf)
    while count < k:
        distance = distance.minimum(nearest(points, newest).distance)
        batch = min(count, _LARGEST_BATCH, k - count)
        trials = min(max(usual_trials, _CHEAP_CANDIDATES // batch), 4 * usual_trials)
        # Smaller clusters need more judges to be seen at all.
        drawn = draw_rows(distance, round_up(min(2304 + 5 * count, 4 * len(points)), WIDEST))
        judges = points[drawn.rows]
        entrants = torch.randint(len(judges), (batch * trials,), generator=generator, device=weights.device)
        candidates = judges[entrants]

        # Every draw stands for the same inertia. A candidate's gain on its own row is known exactly, hence the surplus.
        gain = gains(candidates, judges, drawn.distance, drawn.worth)
        winners = best_seeds(candidates, gain + drawn.surplus[entrants], drawn.distance[entrants], batch)
        if len(winners) == 0:
            break
        newest = candidates[winners]
        chosen.append(newest.values)
        count += len(newest)
    return torch.cat(chosen).to(weights.dtype)
