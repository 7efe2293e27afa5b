"""From centroids to as many different rows."""

from torch import Tensor

from d3gu_ext.ops.distances import paired_distances
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.phases import phase
from d3gu_ext.ops.points import AnyPoints, without


@phase("picks")
def distinct_nearest_rows(points: AnyPoints, centroids: Tensor) -> Tensor:
    """A different row [K] for each centroid.

    Each takes its nearest row. Where several want the same one, the closest keeps it and the others try again among
    the free rows. The official code instead fills up with the second-nearest rows of the first centroids.
    """
    centres = points.frame.pack(centroids)
    picks = nearest(centres, points).index
    while True:
        by_distance = paired_distances(centroids, points[picks].values, points.frame.scale).argsort(stable=True)
        wanted, order = picks[by_distance].sort(stable=True)  # by row, and the closest first within each
        losers = by_distance[order[1:]][wanted.diff() == 0]
        if len(losers) == 0:
            return picks
        picks[losers] = nearest(centres[losers], without(points, picks)).index
