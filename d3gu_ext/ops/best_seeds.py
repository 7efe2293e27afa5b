"""Choosing a batch of seeds from candidates that were each rated on their own."""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import Values
from d3gu_ext.ops.points import Points

_LEAST_GAIN = 0.75  # of the winners' mean
_LEAST_DISTANCE = 0.9  # from a better winner, squared, over that from the nearest old centre


def best_seeds(candidates: Points, gain: Tensor, distance: Tensor, groups: int) -> Tensor:
    """The positions of the candidates to keep. Candidate i is in group i % groups, and the highest `gain` wins each.

    A winner is dropped if its gain is poor, if a better winner is nearer to it than the old centres are at `distance`,
    or if that is 0. Otherwise two winners would often share a natural cluster and leave another bare.
    """
    frame = candidates.frame
    if kernels := frame.kernels:
        winners, kept = kernels.empty(groups, dtype=torch.int64), kernels.empty(groups, dtype=torch.bool)
        inputs = Values(candidates.values), gain, distance, frame.scale, groups, _LEAST_GAIN, _LEAST_DISTANCE
        kernels.launch("best_seeds", *inputs, kernels.empty(groups), winners, kept)
        return winners[kept]

    gain, trial = gain.view(-1, groups).max(0)
    group = torch.arange(groups, device=gain.device)
    winners = trial * groups + group
    rows = candidates[winners].values.to(distance.dtype)
    rows = (rows - rows[0]) * frame.scale
    between = torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist").square_()  # 0 for equal rows
    better = (gain > gain[:, None]) | ((gain == gain[:, None]) & (group < group[:, None]))
    distance = distance[winners]
    apart = between.where(better, torch.inf).amin(1) > _LEAST_DISTANCE * distance
    return winners[apart & (distance > 0) & (gain >= torch.minimum(_LEAST_GAIN * gain.mean(), gain.max()))]
