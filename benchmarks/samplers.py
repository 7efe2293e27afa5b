"""`select` from features to picks, beside each method's rival. The last column shows that both did the same job."""

from collections.abc import Callable, Sequence
from itertools import count
from statistics import mean
from typing import Any

import rivals
import textbook
import torch
from measure import parse_arguments, print_header, print_row, timed
from torch import Tensor

from d3gu_ext.bench.measures import peak_bytes
from d3gu_ext.bench.pools import SHAPES, TimingPool, make_pool
from d3gu_ext.bench.throughput import selector
from d3gu_ext.samplers import SAMPLERS, Selection

# Of the methods that cluster.
WEIGHTS: dict[str, Callable[[TimingPool], Tensor]] = {
    "gu-kmeans": lambda pool: rivals.utility_weights(rivals.utility(pool)),
    "clue": textbook.entropies,
    "kmeans": lambda pool: torch.ones_like(pool.features[:, 0]),
}


def compare(name: str, pool: TimingPool, method: str, device: str) -> None:
    seeds, budget, select = count(), pool.shape.budget, selector(pool, method)

    def ours() -> Selection:
        return select(seed=next(seeds))

    def theirs() -> Any:
        if method in WEIGHTS:
            return rivals.cluster_and_pick(pool.features, WEIGHTS[method](pool), budget)[1]
        return getattr(textbook, method.replace("-", "_"))(pool)

    our_time, our_runs = timed(ours, device, keep=20)
    memory = f"{peak_bytes(ours, torch.device(device)) / 2**20:,.0f}" if device == "cuda" else ""
    their_time, their_runs = timed(theirs, device, keep=20)
    if any(len(run.indices.unique()) != budget for run in our_runs):
        raise SystemExit(f"the picks of {method} are not distinct")
    times = f"{our_time:,.1f}", f"{their_time:,.1f}", f"{their_time / our_time:.1f}"
    print_row(name, method, *times, memory, agreement(pool, method, our_runs, their_runs))


def agreement(pool: TimingPool, method: str, ours: Sequence[Selection], theirs: Sequence[Tensor]) -> str:
    def ratio(cost: Callable[[Tensor], float], our_results: Sequence[Tensor]) -> float:
        return mean(map(cost, our_results)) / mean(map(cost, theirs))

    if method in WEIGHTS:
        weights, centroids = WEIGHTS[method](pool), [run.centroids for run in ours]
        return f"inertia × {ratio(lambda each: rivals.exact_inertia(pool.features, weights, each), centroids):.4f}"
    if method == "badge":
        lengths = textbook.residuals(pool).norm(dim=1) * pool.features.norm(dim=1)
        return f"picks' mean length × {ratio(lambda rows: float(lengths[rows].mean()), [r.indices for r in ours]):.3f}"
    if method == "lamda":  # one near tie that rounds the other way changes all later picks, but not their quality
        return f"MMD² × {ratio(lambda rows: squared_mmd(pool.features, ours[0].scores, rows), [ours[0].indices]):.3f}"
    if method == "las":
        return f"scores' correlation {torch.corrcoef(torch.stack([ours[0].scores, theirs[0]]))[0, 1]:.4f}"
    return "" if method == "random" else f"{torch.isin(ours[0].indices, theirs[0]).float().mean():.1%} the same picks"


def squared_mmd(features: Tensor, density: Tensor, rows: Tensor) -> float:
    picked, density = features[rows].double(), density.double()
    kernel = (-torch.cdist(picked, picked).square() / features.shape[1]).exp()
    return float(kernel.mean() - 2 * density[rows].mean() + density.mean())


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, methods=[name for name in SAMPLERS if name != "diana"])  # see diana.py
    print_header("pool", "method", "ours, ms", "rival, ms", "speed-up", "our GPU memory, MiB", "against the rival")
    for name in arguments.pools:
        pool = make_pool(SHAPES[name], device=arguments.device)
        for method in arguments.methods:
            compare(name, pool, method, arguments.device)
