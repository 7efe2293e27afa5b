"""The nearest centre of each row, with no rows x centres matrix and a bound on rounding.

Centres are ranked by the score ‖c‖² − 2 x·c, which is one matrix product. Its error has a part relative to the squared
distance, at most 0.44%, and a part that is not, the row's `noise`. Where the noise is at most 0.5% of the distance the
ranking stands. Any other row is measured exactly against each centre whose score is within twice its noise of the best.

So the squared distance returned is within 0.94% of the chosen centre's, and the runner-up's is at most that much above
any other centre's. Results can therefore be compared and merged, and still no row goes to a centre 1% too far.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.distances import distances, paired_distances
from d3gu_ext.ops.kernels import Kernels, Launch, Product, Record, Values, per_column
from d3gu_ext.ops.numerics import chunks, dot_error, full_precision, joined_columns
from d3gu_ext.ops.points import AnyPoints, Points

_TRUST = 200  # times the noise
_CENTRES_AT_ONCE = 4096


class Ranks(NamedTuple):
    index: Tensor  # type: ignore[assignment]  # [N] int64; it hides tuple.index
    distance: Tensor  # [N], squared
    runner_up: Tensor  # [N], squared; no other centre is nearer

    @classmethod
    def empty(cls, kernels: Kernels, rows: int) -> "Ranks":
        return cls(kernels.empty(rows, dtype=torch.int64), kernels.empty(rows), kernels.empty(rows))

    def merge(self, later: "Ranks", first: int) -> "Ranks":
        """The ranks among these centres and `later` ones, whose numbers start at `first`."""
        index = (later.index + first).where(later.distance < self.distance, self.index)
        runner_up = self.distance.maximum(later.distance).minimum(self.runner_up).minimum(later.runner_up)
        return Ranks(index, self.distance.minimum(later.distance), runner_up)


def nearest(points: AnyPoints, centres: AnyPoints, rows: Tensor | None = None) -> Ranks:
    """For each of `points`, or of only those `rows`, the nearest of `centres`.

    Distances are in their frame. Ties go to the lowest index.
    """
    parts = (_among_blocks(block, centres) for block in points.blocks(rows))
    return Ranks(*joined_columns(parts, len(points if rows is None else rows)))


def nearest_exactly(points: AnyPoints, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """The same index, with the squared distance measured from the caller's values, and in their units."""
    centres = points.frame.pack(centroids)
    index = nearest(points, centres).index
    return index, points.frame.unscaled(distances(points, centres, index))


def bind_nearest(
    kernels: Kernels,
    product: Product,
    points: Points,
    centres: Points,
    ranks: Ranks,
    row_ids: Tensor | None = None,
) -> Launch:
    """The launch that writes `ranks`. The centres' norms are a per-column vector; see `nearest` in launchers.h."""
    # With u = 2⁻¹¹, rounding to fp16 moves a distance d by at most u (2‖x‖ + d), and so d² by 4u‖x‖d + 2ud², where
    # 4‖x‖d ≤ 0.6‖x‖² + 6.7d². The second term is for the fp32 sums, and the floor for fp16's subnormal numbers.
    depth = points.frame.depth
    noise = Record("Noise", (0.61 * 2**-11 + (depth / 16 + 8) * 2**-20, depth * 1e-10, _TRUST))
    values, norms = (Values(points.values), row_ids, Values(centres.values)), (points.norms, centres.norms)
    leaders = kernels.empty(product.splits, len(points), 4)
    return kernels.bind("nearest", product, *values, *norms, points.frame.scale, noise, leaders, Record("Ranks", ranks))


def as_columns(centres: Points) -> Points:
    """With norms that an overhanging tile may read."""
    return Points(centres.values, None, centres.operand, per_column(centres.norms, torch.inf), centres.frame)


def _among_blocks(points: Points, centres: AnyPoints) -> Ranks:
    form, blocks = _with_kernels, centres.blocks()
    if not points.frame.kernels:
        starts = range(0, len(centres), _CENTRES_AT_ONCE)
        form, blocks = _with_torch, (centres[start : start + _CENTRES_AT_ONCE] for start in starts)
    block = next(blocks)
    best, first = form(points, block), len(block)
    for block in blocks:
        best, first = best.merge(form(points, block), first), first + len(block)
    return best


def _with_kernels(points: Points, centres: Points) -> Ranks:
    kernels = points.frame.kernels
    assert kernels
    ranks, product = Ranks.empty(kernels, len(points)), kernels.spread(points.operand, centres.operand)
    kernels.run(bind_nearest(kernels, product, points, as_columns(centres), ranks))
    return ranks


def _with_torch(points: Points, centres: Points) -> Ranks:
    with full_precision(points.norms.device):
        runs = chunks(len(points), len(centres), points.norms.device)
        return Ranks(*joined_columns((_rank(points[rows], centres) for rows in runs), len(points)))


def _rank(points: Points, centres: Points) -> Ranks:
    scores = torch.addmm(centres.norms, points.operand, centres.operand.T, alpha=-2)
    index, best, second = _best_two(scores)
    ranks = Ranks(index, best + points.norms, second + points.norms)
    noise = 4 * dot_error(points.operand.shape[1], scores.dtype) * points.norms
    doubtful = (ranks.distance < _TRUST * noise).nonzero()[:, 0]
    if len(doubtful):
        close = scores[doubtful] <= (best + 2 * noise)[doubtful, None]
        close.scatter_(1, index[doubtful, None], True)
        exact = _best_two(_measure(points[doubtful], centres, close))
        # If the leader changed, the old one was measured, so the exact runner-up accounts for it.
        runner_up = exact.runner_up.minimum((ranks.runner_up - noise)[doubtful]).maximum(exact.distance)
        ranks.index[doubtful], ranks.distance[doubtful], ranks.runner_up[doubtful] = *exact[:2], runner_up
    return ranks


def _best_two(scores: Tensor) -> Ranks:
    """It overwrites each row's best score with infinity."""
    best, index = scores.min(1)
    return Ranks(index, best, scores.scatter_(1, index[:, None], torch.inf).amin(1))


def _measure(points: Points, centres: Points, wanted: Tensor) -> Tensor:
    """Exact squared distances [N, K] where `wanted`, and infinity elsewhere."""
    exact = torch.full_like(wanted, torch.inf, dtype=points.norms.dtype)
    pairs = wanted.nonzero()
    for some in chunks(len(pairs), points.operand.shape[1], pairs.device):
        row, centre = pairs[some].T
        exact[row, centre] = paired_distances(points.values[row], centres.values[centre], points.frame.scale)
    return exact
