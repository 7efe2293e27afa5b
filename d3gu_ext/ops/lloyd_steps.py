"""Iterations of Lloyd's algorithm that are exact, yet revisit only what may have changed.

Each row keeps an upper bound on the distance to its own centre and a lower bound for all the others. When the centres
move, the bounds are renewed in one of two ways. If few moved, those few are compared with every row. Otherwise the
bounds widen by the shifts (Hamerly, 2010). Only rows whose bounds cross are compared with every centre.

This form waits for the device at each step, and serves streamed rows too. `fused_lloyd` has the other.
"""

from typing import NamedTuple

from torch import Tensor

from d3gu_ext.ops.distances import paired_distances
from d3gu_ext.ops.nearest import Ranks, nearest
from d3gu_ext.ops.points import AnyPoints, Points
from d3gu_ext.ops.running_means import RunningMeans

MOST_LISTED = 0.8  # the share of the centres above which listing those that moved saves nothing
_FEW_CENTRES = 128
_ROUNDING = 1.005  # of a distance; a lower bound that shrinks must shed its share of that too


class Status(NamedTuple):
    iterations: int = 0
    converged: bool = False
    blocked: bool = False  # the next iteration would leave a cluster with no weight


class LloydSteps:
    def __init__(self, points: AnyPoints, weights: Tensor, centroids: Tensor, tolerance: Tensor) -> None:
        self._points, self._tolerance, self._iterations = points, tolerance.item(), 0
        self.centres: Points = points.frame.pack(centroids)
        self._take(nearest(points, self.centres))
        self._means = RunningMeans(points.values, self.labels, len(centroids), weights, points.frame.kernels)

    def iterate(self, most: int, allow_empty: bool) -> Status:
        """At least one and at `most` that many iterations, unless it is blocked. An empty cluster's centre stays."""
        means, totals = self._means.of(self.labels)
        if not allow_empty and not totals.all():
            return Status(self._iterations, blocked=True)
        means = means.where(totals[:, None] > 0, self.centres.values)
        shifts = paired_distances(means, self.centres.values, self._points.frame.scale)
        self.centres = self._points.frame.pack(means)
        self._reassign(shifts.sqrt())
        self._iterations += 1
        return Status(self._iterations, converged=shifts.sum().item() <= self._tolerance)

    def relabel(self, rows: Tensor, labels: Tensor) -> None:
        self.labels[rows], self._lower[rows] = labels, 0

    def _take(self, ranks: Ranks) -> None:
        self.labels, self._upper, self._lower = ranks.index, ranks.distance.sqrt_(), ranks.runner_up.sqrt_()

    def _reassign(self, shifts: Tensor) -> None:
        points, centres, moved = self._points, self.centres, shifts.nonzero()[:, 0]
        if len(moved) == 0:
            return
        self._upper += shifts.index_select(0, self.labels)
        if len(centres) > _FEW_CENTRES and len(moved) <= MOST_LISTED * len(centres):
            challenger, distance, runner_up = nearest(points, centres[moved])
            holds = moved[challenger] == self.labels
            self._upper = distance.sqrt().where(holds, self._upper)
            self._lower = self._lower.minimum(runner_up.where(holds, distance).sqrt_())
        else:
            self._lower -= _ROUNDING * shifts.max()

        exposed = (self._upper >= self._lower).nonzero()[:, 0]
        if len(exposed) > 0.8 * len(points):  # gathering them would cost more than it saves
            self._take(nearest(points, centres))
        elif len(exposed):
            index, distance, runner_up = nearest(points, centres, exposed)
            self.labels[exposed] = index
            self._upper[exposed], self._lower[exposed] = distance.sqrt_(), runner_up.sqrt_()
