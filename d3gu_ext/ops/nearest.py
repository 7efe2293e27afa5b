"""The nearest centre of each row, with no rows x centres matrix and a bound on rounding.

Centres are ranked by the score ‖c‖² − 2 x·c, which is one matrix product. Its error has a part relative to the squared
distance, at most 0.44%, and a part that is not, the row's `noise`. Where the noise is at most 0.5% of the distance the
ranking stands. Any other row is measured exactly against each centre whose score is within twice its noise of the best.

So the squared distance returned is within 0.94% of the chosen centre's, and at most that much above any other's.
Results for different sets of centres can therefore be merged, and still no row goes to a centre 1% too far.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.distances import paired_distances
from d3gu_ext.ops.kernels import Kernels, Values, per_column
from d3gu_ext.ops.numerics import chunks, dot_error, full_precision
from d3gu_ext.ops.points import Points

_TRUST = 200  # times the noise
_CENTRES_AT_ONCE = 4096


class Nearest(NamedTuple):
    index: Tensor  # type: ignore[assignment]  # [N] int64; it hides tuple.index
    distance: Tensor  # [N], squared

    def closer(self, other: "Nearest") -> "Nearest":
        """The better of the two for each row; a tie goes to the lower index."""
        wins = (other.distance < self.distance) | ((other.distance == self.distance) & (other.index < self.index))
        return Nearest(other.index.where(wins, self.index), torch.minimum(self.distance, other.distance))


def nearest(points: Points, centres: Points) -> Nearest:
    """For each of `points` the nearest of `centres`, with distances in their frame. Ties go to the lowest index."""
    if points.frame.kernels:
        return _with_kernels(points.frame.kernels, points, centres)
    with full_precision(points.norms.device):
        best = _with_torch(points, centres[:_CENTRES_AT_ONCE])
        for first in range(_CENTRES_AT_ONCE, len(centres), _CENTRES_AT_ONCE):
            index, distance = _with_torch(points, centres[first : first + _CENTRES_AT_ONCE])
            best = best.closer(Nearest(index + first, distance))
    return best


def _with_kernels(kernels: Kernels, points: Points, centres: Points) -> Nearest:
    # With u = 2⁻¹¹, rounding to fp16 moves a distance d by at most u (2‖x‖ + d), and so d² by 4u‖x‖d + 2ud², where
    # 4‖x‖d ≤ 0.6‖x‖² + 6.7d². The second term is for the fp32 sums, and the floor for fp16's subnormal numbers.
    depth = points.operand.shape[1]
    noise = kernels.module.Noise(0.61 * 2**-11 + (depth / 16 + 8) * 2**-20, depth * 1e-10, _TRUST)
    product = kernels.spread(points.operand, centres.operand)
    result = Nearest(kernels.empty(len(points), dtype=torch.int64), kernels.empty(len(points)))
    kernels.launch(
        "nearest",
        product,
        Values(points.values),
        Values(centres.values),
        points.norms,
        per_column(centres.norms, torch.inf),
        points.frame.scale,
        noise,
        kernels.empty(product.splits, len(points), 4),
        *result,
    )
    return result


def _with_torch(points: Points, centres: Points) -> Nearest:
    index, distance = torch.empty_like(points.norms, dtype=torch.int64), torch.empty_like(points.norms)
    noise_per_norm = 4 * dot_error(points.values.shape[1], distance.dtype)
    for rows in chunks(len(points), len(centres), distance.device):
        chunk = points[rows]
        scores = torch.addmm(centres.norms, chunk.operand, centres.operand.T, alpha=-2)
        best, index[rows] = scores.min(1)
        distance[rows] = best + chunk.norms
        doubtful = (distance[rows] < _TRUST * noise_per_norm * chunk.norms).nonzero()[:, 0]
        if len(doubtful):
            limit = best[doubtful] + 2 * noise_per_norm * chunk.norms[doubtful]
            close = scores[doubtful] <= limit[:, None]
            distance[rows][doubtful], index[rows][doubtful] = _measure(chunk[doubtful], centres, close).min(1)
    return Nearest(index, distance)


def _measure(points: Points, centres: Points, wanted: Tensor) -> Tensor:
    """Exact squared distances [N, K] where `wanted`, and infinity elsewhere."""
    exact = torch.full_like(wanted, torch.inf, dtype=points.norms.dtype)
    pairs = wanted.nonzero()
    for some in chunks(len(pairs), points.values.shape[1], pairs.device):
        row, centre = pairs[some].T
        exact[row, centre] = paired_distances(points.values[row], centres.values[centre], points.frame.scale)
    return exact
