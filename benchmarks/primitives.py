"""Each primitive beside its rival. The error is against float64, and the run stops if ours is beyond its bound."""

import rivals
import torch
from measure import parse_arguments, print_header, print_row, timed
from torch import Tensor

import d3gu_ext as d3
from d3gu_ext.bench.pools import SHAPES, TimingPool, make_pool
from d3gu_ext.ops.dispatch import prepare
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.weighted_means import weighted_means

# Our time, the rival's, our error and its bound.
Comparison = tuple[float, float, float, float]


def compare_gradient_utility(pool: TimingPool, device: str) -> Comparison:
    """The public call, with its checks. The error is the 99.9th percentile, relative to the largest score."""
    arguments = pool.features, pool.classifier, pool.discriminator
    ours, (got,) = timed(lambda: d3.gradient_utility(*arguments, loss="decomposed", alpha=pool.shape.alpha), device)
    theirs, _ = timed(lambda: rivals.utility(pool), device)
    exact = rivals.autograd_utility(pool, torch.float64)
    return (
        ours,
        theirs,
        float((got.score - exact).abs().quantile(0.999) / exact.max()),
        2e-3 if device == "cuda" else 1e-4,
    )


def compare_nearest(pool: TimingPool, device: str) -> Comparison:
    """Both get rows that are already centred and rounded. The error is how much farther than the nearest centre."""
    points, centroids = prepare(pool.features), some_centroids(pool)
    centres = points.frame.pack(centroids)
    ours, (got,) = timed(lambda: nearest(points, centres), device)
    mean, dtype = pool.features.mean(0), torch.float16 if device == "cuda" else torch.float32
    x, rounded = (pool.features - mean).to(dtype), (centroids - mean).to(dtype)
    theirs, _ = timed(lambda: rivals.assign(x, rounded), device)
    worst = 0.0
    for rows, index in zip(pool.features.split(8192), got.index.split(8192), strict=True):
        exact = torch.cdist(rows.double(), centroids.double()) + 1e-6
        worst = max(worst, float((exact.gather(1, index[:, None])[:, 0] / exact.amin(1)).max()) - 1)
    return ours, theirs, worst, 1e-2


def compare_weighted_means(pool: TimingPool, device: str) -> Comparison:
    """The rival gets its rows already multiplied by their weights."""
    x, k, kernels = pool.features, pool.shape.budget, prepare(pool.features).frame.kernels
    labels, weights = d3.nearest(x, some_centroids(pool)).index, torch.rand(len(x), device=device)
    ours, (got,) = timed(lambda: weighted_means(x, labels, k, weights, kernels), device)
    weighted = x * weights[:, None]
    theirs, _ = timed(lambda: rivals.update(weighted, weights, labels, k), device)
    exact = rivals.update(x.double() * weights[:, None], weights.double(), labels, k)[0].nan_to_num()
    return ours, theirs, float((got.means - exact).abs().max() / exact.abs().max()), 1e-6


def some_centroids(pool: TimingPool) -> Tensor:
    return d3.kmeans(pool.features, pool.shape.budget, init=pool.features[: pool.shape.budget], max_iter=1).centroids


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    print_header("pool", "primitive", "ours, ms", "rival, ms", "speed-up", "our error")
    for name in arguments.pools:
        pool = make_pool(SHAPES[name], device=arguments.device)
        for compare in (compare_gradient_utility, compare_nearest, compare_weighted_means):
            ours, theirs, error, bound = compare(pool, arguments.device)
            primitive = compare.__name__.removeprefix("compare_")
            print_row(name, primitive, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", f"{error:.1e}")
            if not error <= bound:
                raise SystemExit(f"{primitive} is beyond its bound of {bound}")
