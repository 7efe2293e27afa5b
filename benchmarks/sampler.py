"""`select` from features to picks, beside the rival sampler. Inertia is in float64, as a mean over the timed runs."""

from itertools import count
from statistics import mean

import rivals
import torch
from measure import parse_arguments, print_header, print_row, timed

import d3gu_ext as d3
from d3gu_ext.bench.pools import SHAPES, make_pool


def compare(name: str, device: str) -> None:
    pool, seeds = make_pool(SHAPES[name], device=device), count()
    heads = {"classifier": pool.classifier, "discriminator": pool.discriminator}
    our_runs, their_runs = [], []

    def ours() -> None:
        budget, alpha = pool.shape.budget, pool.shape.alpha
        our_runs.append(d3.select(pool.features, budget, **heads, loss="decomposed", alpha=alpha, seed=next(seeds)))

    our_time, _ = timed(ours, device, seconds=5)
    their_time, _ = timed(lambda: their_runs.append(rivals.sampler(pool)), device, seconds=5)
    if any(len(run.indices.unique()) != pool.shape.budget for run in our_runs):
        raise SystemExit("our picks are not distinct")
    weights = rivals.utility_weights(rivals.autograd_utility(pool, torch.float64))
    our_inertia = mean(rivals.exact_inertia(pool.features, weights, run.centroids) for run in our_runs)
    their_inertia = mean(rivals.exact_inertia(pool.features, weights, centroids) for _, centroids in their_runs)
    ratios = f"{their_time / our_time:.1f}", f"{our_inertia / their_inertia:.4f}"
    print_row(name, f"{our_time:.0f}", f"{their_time:.0f}", *ratios)


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    print_header("pool", "ours, ms", "rival, ms", "speed-up", "inertia, ours / rival's")
    for name in arguments.pools:
        compare(name, arguments.device)
