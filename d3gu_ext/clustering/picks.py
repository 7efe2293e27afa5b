"""From centroids to as many different rows."""

import torch
from torch import Tensor

from d3gu_ext.ops.distances import distances
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.points import Points


def distinct_nearest_rows(points: Points, centroids: Tensor) -> Tensor:
    """A different row [K] for each centroid.

    Each takes its nearest row. Where several want the same one, the closest keeps it and the others try again among
    the free rows. The official code instead fills up with the second-nearest rows of the first centroids.
    """
    centres = points.frame.pack(centroids)
    picks = torch.empty(len(centres), dtype=torch.int64, device=centroids.device)
    waiting = torch.arange(len(centres), device=centroids.device)
    while len(waiting):
        askers = centres[waiting]
        wanted = nearest(askers, points).index
        by_distance = distances(askers, points, wanted).argsort(stable=True)
        queue = by_distance[wanted[by_distance].argsort(stable=True)]  # by row, and the closest first within each
        wins = wanted[queue].diff(prepend=wanted.new_tensor([-1])) > 0
        winners = queue[wins]
        picks[waiting[winners]] = wanted[winners]
        points = points.without(wanted[winners])
        waiting = waiting[queue[~wins]].sort().values
    return picks
