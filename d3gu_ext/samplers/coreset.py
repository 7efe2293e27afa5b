"""Coreset (Sener and Savarese, ICLR 2018)."""

import torch
from torch import Tensor

from d3gu_ext.ops.dispatch import prepare
from d3gu_ext.ops.distances import pairwise_distances
from d3gu_ext.ops.farthest_first import MOST_ROWS, farthest_first
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.points import Points
from d3gu_ext.samplers.contract import Pool, Selection


def coreset(pool: Pool, budget: int) -> Selection:
    """Greedy k-centre: again and again, the row farthest from its nearest labelled or picked row.

    With no labelled row it starts from row 0, as the D³GU code always does. It leaves out the paper's integer program.
    The score is a row's distance from the labelled rows, or without any, from row 0.
    """
    points = prepare(pool.features, pool.labelled)
    has_labels = len(pool.labelled) > 0
    distance = nearest(points, points.frame.pack(pool.labelled) if has_labels else points[:1]).distance
    scores = distance.sqrt() / points.frame.scale
    picks = torch.zeros(0 if has_labels else 1, dtype=torch.int64, device=distance.device)
    while len(picks) < budget:
        if not distance.any():  # all rows tie, and searching on would measure every copy against every other
            free = torch.ones_like(distance).index_fill_(0, picks, 0).nonzero()[:, 0]
            return Selection(torch.cat([picks, free[: budget - len(picks)]]), scores)
        new = _certain_picks(points, distance.index_fill(0, picks, -torch.inf), budget - len(picks))
        picks = torch.cat([picks, new])
        distance = torch.minimum(distance, nearest(points, points[new]).distance)
    return Selection(picks, scores)


def _certain_picks(points: Points, distance: Tensor, wanted: int) -> Tensor:
    """As many of the next picks as a short list of the farthest rows can settle.

    Distances only fall. So the list's last row, if its distance is held still, stands in for all that are not listed,
    and until that row would win, the greedy steps are those of the whole pool, to within `nearest`'s rounding.
    """
    ranked = distance.argsort(descending=True, stable=True)[: min(MOST_ROWS, 4 * wanted + 32)]
    listed = ranked.sort().values
    stands_in = (listed == ranked[-1]) & (len(listed) < len(points))
    between = pairwise_distances(points[listed]).masked_fill_(stands_in, torch.inf).fill_diagonal_(-torch.inf)
    stop = stands_in.int().argmax().where(stands_in.any(), -1)  # nowhere, if the list is the whole pool
    return listed[farthest_first(between, distance[listed], stop, min(wanted, len(listed)), points.frame.kernels)]
