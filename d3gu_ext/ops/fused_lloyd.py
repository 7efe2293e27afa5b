"""The CUDA form of `LloydSteps`, for rows on the device. An iteration is a fixed list of launches, bound once.

Which centres moved, which rows are exposed and whether the run is over are known only on the device, so the host
queues several iterations between two looks at the status. Bounds never widen here, since a product with one tile of
centres costs little more than reading the rows.
"""

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import WIDEST, Kernels, Launch, Product, Record, Values, ceil_div, round_up
from d3gu_ext.ops.lloyd_steps import MOST_LISTED, LloydSteps, Status
from d3gu_ext.ops.nearest import Ranks, as_columns, bind_nearest
from d3gu_ext.ops.points import AnyPoints, Points
from d3gu_ext.ops.weighted_means import Means, bind_weighted_means

_STATUS = ("iterations", "converged", "blocked", "was_converged", "listed", "exposed")  # as in csrc/launchers.h
_BLIND_ITERATIONS = 4
_EXPOSED_SPLITS = 4  # they are usually too few rows to fill the card


def lloyd_steps(points: AnyPoints, weights: Tensor, centroids: Tensor, tolerance: Tensor) -> "LloydSteps | FusedLloyd":
    if isinstance(points, Points) and points.frame.kernels:
        return FusedLloyd(points.frame.kernels, points, weights, centroids, tolerance)
    return LloydSteps(points, weights, centroids, tolerance)


class FusedLloyd:
    def __init__(self, kernels: Kernels, points: Points, weights: Tensor, centroids: Tensor, tolerance: Tensor) -> None:
        self._kernels, self._points = kernels, points
        self.centres = points.frame.pack(centroids.clone(memory_format=torch.contiguous_format))
        k, dim = centroids.shape
        self._all, self._ranks = as_columns(self.centres), Ranks.empty(kernels, len(points))
        self.labels = self._ranks.index
        product = kernels.spread(points.operand, self.centres.operand)
        assign_all = bind_nearest(kernels, product, points, self._all, self._ranks)
        kernels.run(assign_all)

        self._status, self._shifts = weights.new_zeros(len(_STATUS), dtype=torch.int32), kernels.empty(k)
        if k <= WIDEST:
            listed, listed_ids, reassign = self._all, None, [assign_all]
        else:
            listed, listed_ids = as_columns(points.frame.pack(centroids.clone())), kernels.empty(k, dtype=torch.int32)
            reassign = self._bind_reassign(product, listed, listed_ids)

        means, changed = Means.zeros(k, dim, weights), weights.new_zeros(k + 1, dtype=torch.int32)
        take_means = bind_weighted_means(kernels, points.values, self.labels, weights, means, changed)
        inputs = Values(means.means), means.totals, points.frame.record, tolerance
        outputs = changed, self._shifts, _record(self._all), _record(listed), listed_ids, self._status
        self._iteration = {
            allow_empty: [
                take_means,
                kernels.bind("move_centres", *inputs, allow_empty, int(MOST_LISTED * k), *outputs),
                *reassign,
            ]
            for allow_empty in (False, True)
        }

    def iterate(self, most: int, allow_empty: bool) -> Status:
        self._kernels.run(*self._iteration[allow_empty], *self._iteration[False] * (min(most, _BLIND_ITERATIONS) - 1))
        iterations, converged, blocked, *_ = self._status.tolist()
        return Status(iterations, bool(converged), bool(blocked))

    def relabel(self, rows: Tensor, labels: Tensor) -> None:
        self.labels[rows], self._ranks.runner_up[rows] = labels, 0

    def _bind_reassign(self, whole: Product, listed: Points, listed_ids: Tensor) -> list[Launch]:
        """Every row against the listed centres, and then the exposed rows against every centre."""
        kernels, points, rows = self._kernels, self._points, len(self._points)
        challengers, exposed_ids = Ranks.empty(kernels, rows), kernels.empty(rows, dtype=torch.int32)
        operand, norms = kernels.empty(*points.operand.shape, dtype=torch.float16), kernels.empty(rows)
        exposed = Points(points.values, None, operand, norms, points.frame)
        with_listed = whole._replace(b=listed.operand, live_cols=self._status[_STATUS.index("listed")])
        span = round_up(ceil_div(len(whole.b), _EXPOSED_SPLITS), WIDEST)
        of_exposed = Product(operand, whole.b, span, live_rows=self._status[_STATUS.index("exposed")])
        inputs = whole, points.norms, self._shifts, listed_ids, Record("Ranks", challengers)
        return [
            bind_nearest(kernels, with_listed, points, listed, challengers),
            kernels.bind(
                "expose_rows", *inputs, Record("Ranks", self._ranks), operand, norms, exposed_ids, self._status
            ),
            bind_nearest(kernels, of_exposed, exposed, self._all, self._ranks, exposed_ids),
        ]


def _record(centres: Points) -> Record:
    return Record("Centres", (centres.values, centres.operand, centres.norms))
