"""Iterations of Lloyd's algorithm that are exact, yet revisit only what may have changed.

Each row keeps an upper bound on the distance to its own centre and a lower bound for all the others. When the centres
move, the bounds are renewed in one of two ways. If few moved, those few are compared with every row. Otherwise the
bounds widen by the shifts (Hamerly, 2010). Only rows whose bounds cross are compared with every centre.

This form waits for the device at each step, and serves streamed rows too. `fused_lloyd` has the other.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import ceil_div
from d3gu_ext.ops.nearest import Ranks, nearest
from d3gu_ext.ops.numerics import chunks
from d3gu_ext.ops.points import AnyPoints, Points
from d3gu_ext.ops.weighted_means import Means, weighted_means

MOST_LISTED = 0.8  # the share of the centres above which listing those that moved saves nothing
_FEW_CENTRES = 128
_ROUNDING = 1.005  # of a distance; a lower bound that shrinks must shed its share of that too
_CELL_ROWS = 32
_MOST_CELL_NUMBERS = 2**26
_FEW_NUMBERS = 2**22


class Status(NamedTuple):
    iterations: int = 0
    converged: bool = False
    blocked: bool = False  # the next iteration would leave a cluster with no weight


class LloydSteps:
    def __init__(self, points: AnyPoints, weights: Tensor, centroids: Tensor, tolerance: Tensor) -> None:
        self._points, self._tolerance, self._iterations = points, tolerance.item(), 0
        self._means = _CellMeans(points, weights, len(centroids))
        self.centres: Points = points.frame.pack(centroids)
        self._take(nearest(points, self.centres))

    def iterate(self, most: int, allow_empty: bool) -> Status:
        """At least one and at `most` that many iterations, unless it is blocked. An empty cluster's centre stays."""
        means, totals = self._means.of(self.labels)
        if not allow_empty and not totals.all():
            return Status(self._iterations, blocked=True)
        means = means.where(totals[:, None] > 0, self.centres.values)
        shifts = (means - self.centres.values).mul_(self._points.frame.scale).square_().sum(1)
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
            return
        for some in chunks(len(exposed), len(points.frame.centre), exposed.device):
            rows = exposed[some]
            index, distance, runner_up = nearest(points[rows], centres)
            self.labels[rows], self._upper[rows], self._lower[rows] = index, distance.sqrt_(), runner_up.sqrt_()


class _CellMeans:
    """The clusters' means, from those of cells: a cluster's rows within one run of the pool.

    Only a cell that gained or lost a row is read again. Subtracting the rows that left would read fewer, but one heavy
    or far row would wipe out the rest of its cluster's sum.
    """

    def __init__(self, points: AnyPoints, weights: Tensor, k: int) -> None:
        self._points, self._weights, self._k = points, weights, k
        rows, dim = len(points), len(points.frame.centre)
        runs = min(rows // _CELL_ROWS, _MOST_CELL_NUMBERS // dim) // k if rows * dim > _FEW_NUMBERS else 1
        self._runs = max(runs, 1)
        self._first_cell = torch.arange(rows, device=weights.device) // ceil_div(rows, self._runs) * k
        self._cells: Tensor | None = None  # of each row, when the means were taken
        self._of_cells = Means.zeros(self._runs * k, dim, weights)

    def of(self, labels: Tensor) -> Means:
        values, kernels = self._points.values, self._points.frame.kernels
        before, cells = self._cells, self._first_cell + labels
        self._cells = cells
        if before is None:
            self._of_cells = weighted_means(values, cells, self._runs * self._k, self._weights, kernels)
        elif len(movers := (before != cells).nonzero()[:, 0]):
            stale = torch.zeros_like(self._of_cells.totals, dtype=torch.bool)
            stale.index_fill_(0, torch.cat([before[movers], cells[movers]]), True)
            rows, renewed = stale.index_select(0, cells).nonzero()[:, 0], stale.nonzero()[:, 0]
            places = stale.cumsum(0).sub_(1)[cells[rows]]
            fresh = weighted_means(values, places, len(renewed), self._weights[rows], kernels, rows)
            self._of_cells.means[renewed], self._of_cells.totals[renewed] = fresh
        if self._runs == 1:
            return self._of_cells
        clusters = torch.arange(self._k, device=labels.device).repeat(self._runs)
        return weighted_means(self._of_cells.means, clusters, self._k, self._of_cells.totals, kernels)
