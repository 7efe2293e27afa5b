"""Each primitive beside its rival and the hardware's limit. The run stops if our error is beyond its bound.

The limit is the longer of two times: the arithmetic at the rate of a large matrix product, and one read of the rows at
the rate of a large sum. Both rates are measured in the same run.
"""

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


def work_of(primitive: str, pool: TimingPool, device: str) -> tuple[int, int]:
    """The floating-point operations and the bytes read that it cannot do without."""
    rows, shape = pool.features, pool.shape
    weights = sum(p.numel() for head in (pool.classifier, pool.discriminator) for p in head.parameters())
    return {
        "gradient_utility": (4 * shape.rows * weights, rows.nbytes),
        "nearest": (2 * rows.numel() * shape.budget, rows.nbytes // (2 if device == "cuda" else 1)),
        "weighted_means": (0, rows.nbytes),
    }[primitive]


def hardware_rates(device: str) -> tuple[float, float]:
    """Operations and bytes per millisecond."""
    side, dtype = (8192, torch.float16) if device == "cuda" else (2048, torch.float32)
    square, long = torch.randn(side, side, dtype=dtype, device=device), torch.ones(2**28, device=device)
    return 2 * side**3 / timed(lambda: square @ square, device)[0], long.nbytes / timed(long.sum, device)[0]


def some_centroids(pool: TimingPool) -> Tensor:
    return d3.kmeans(pool.features, pool.shape.budget, init=pool.features[: pool.shape.budget], max_iter=1).centroids


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    rates = hardware_rates(arguments.device)
    print(f"{rates[0] / 1e6:,.0f} GFLOP/s, {rates[1] / 1e6:,.0f} GB/s\n")
    print_header("pool", "primitive", "ours, ms", "rival, ms", "speed-up", "share of the limit", "our error")
    for name in arguments.pools:
        pool = make_pool(SHAPES[name], device=arguments.device)
        for compare in (compare_gradient_utility, compare_nearest, compare_weighted_means):
            ours, theirs, error, bound = compare(pool, arguments.device)
            primitive = compare.__name__.removeprefix("compare_")
            limit = max(
                work / rate for work, rate in zip(work_of(primitive, pool, arguments.device), rates, strict=True)
            )
            times = f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", f"{limit / ours:.0%}"
            print_row(name, primitive, *times, f"{error:.1e}")
            if not error <= bound:
                raise SystemExit(f"{primitive} is beyond its bound of {bound}")
