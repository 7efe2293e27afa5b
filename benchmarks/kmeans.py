"""`kmeans` beside each installed library, on shapes and weights that it was not tuned to.

"25 iterations" starts all from the same centres. "To the end" lets each seed and stop in its own way; faiss has no
stopping rule, and 25 iterations are its default. A cell gives the time in ms and, for a rival, our speed-up and our
inertia over its own. flashlib and flash-kmeans take no weights, and get fp16 rows.

    pip install faiss-cpu                            # on a CPU
    pip install flashlib flash-kmeans cuml-cu13      # on a GPU
"""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import rivals
import torch
from measure import parse_arguments, print_header, print_row, timed
from torch import Tensor

import d3gu_ext as d3
from d3gu_ext.bench.pools import SHAPES, make_pool
from d3gu_ext.data.arrays import map_array

ITERATIONS = 25


class Case(NamedTuple):
    rows: int = 20_000  # a GPU gets twenty times as many, up to 4 million
    dim: int = 256
    k: int = 100
    skew: float = 0  # of the weights' logarithm


CASES = {
    "uniform": Case(),
    "skewed": Case(skew=4),
    **{f"{dim}-features": Case(dim=dim) for dim in (64, 384, 768, 2048)},
    "10-clusters": Case(k=10),
    "10000-clusters": Case(rows=30_000, dim=64, k=10_000),
    "4m-rows": Case(rows=4_000_000, dim=32, k=10),
    "file": Case(k=30),
}

# From rows, weights or None, k, and a start or None, to centroids.
KMeans = Callable[[Tensor, Tensor | None, int, Tensor | None], Tensor]


def ours(x: Tensor, weights: Tensor | None, k: int, start: Tensor | None) -> Tensor:
    fixed = {} if start is None else {"init": start, "max_iter": ITERATIONS, "tol": 0}
    return d3.kmeans(x, k, weights=weights, **fixed).centroids


def with_sklearn(x: Tensor, weights: Tensor | None, k: int, start: Tensor | None) -> Tensor:
    from sklearn.cluster import KMeans

    fixed = {} if start is None else {"init": start.numpy(), "max_iter": ITERATIONS, "tol": 0}
    fitted = KMeans(k, n_init=1, **fixed).fit(x.numpy(), sample_weight=None if weights is None else weights.numpy())
    return torch.from_numpy(fitted.cluster_centers_)


def with_faiss(x: Tensor, weights: Tensor | None, k: int, start: Tensor | None) -> Tensor:
    import faiss

    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(x)}
    model = faiss.Kmeans(x.shape[1], k, niter=ITERATIONS, **every_row)
    model.train(*(None if each is None else each.numpy() for each in (x, weights, start)))
    return torch.from_numpy(model.centroids)


def with_cuml(x: Tensor, weights: Tensor | None, k: int, start: Tensor | None) -> Tensor:
    from cuml.cluster import KMeans

    fixed = {} if start is None else {"init": start.cpu().numpy(), "max_iter": ITERATIONS, "tol": 1e-30}
    fitted = KMeans(n_clusters=k, n_init=1, output_type="cupy", **fixed).fit(x, sample_weight=weights)
    return torch.as_tensor(fitted.cluster_centers_, device=x.device)


def with_flashlib(x: Tensor, weights: None, k: int, start: Tensor | None) -> Tensor:
    from flashlib.primitives.kmeans import batch_kmeans_Euclid

    return _batched(batch_kmeans_Euclid, x, k, start)


def with_flash_kmeans(x: Tensor, weights: None, k: int, start: Tensor | None) -> Tensor:
    from flash_kmeans import batch_kmeans_Euclid

    return _batched(batch_kmeans_Euclid, x, k, start)


def _batched(fit: Callable[..., tuple[Tensor, Tensor, int]], x: Tensor, k: int, start: Tensor | None) -> Tensor:
    if start is None:
        return fit(x.half()[None], k, max_iters=300, tol=1e-4)[1][0]
    return fit(x.half()[None], k, max_iters=ITERATIONS, init_centroids=start.half()[None])[1][0]


RIVALS: dict[str, dict[str, KMeans]] = {
    "cpu": {"sklearn": with_sklearn, "faiss": with_faiss},
    "cuda": {"flashlib": with_flashlib, "flash_kmeans": with_flash_kmeans, "cuml": with_cuml},
}


def rows_of(name: str, device: str, file: Path | None) -> Tensor:
    if name == "file":
        if file is None:
            raise SystemExit("the case `file` needs --file")
        return map_array(file, "features").to(device, torch.float32, copy=True)
    case = CASES[name]
    rows = min(20 * case.rows, 4_000_000) if device == "cuda" else case.rows
    return make_pool(replace(SHAPES["officehome"], rows=rows, dim=case.dim, hidden=8), device=device).features


def compare(name: str, x: Tensor, libraries: dict[str, KMeans]) -> None:
    k, skew, device = CASES[name].k, CASES[name].skew, x.device.type
    weights = (skew * torch.randn_like(x[:, 0])).exp()

    def run(fit: KMeans, start: Tensor | None) -> tuple[float, float]:
        time, (centroids,) = timed(lambda: fit(x, weights if skew else None, k, start), device)
        return time, rivals.exact_inertia(x, weights, centroids)

    for mode, start in {f"{ITERATIONS} iterations": x[:k].clone(), "to the end": None}.items():
        (our_time, our_inertia), cells = run(ours, start), []
        for library, fit in libraries.items():
            if skew and library.startswith("flash"):
                cells.append("")
                continue
            time, inertia = run(fit, start)
            cells.append(f"{time:,.0f}: {time / our_time:.1f}×, {our_inertia / inertia:.3f}")
        print_row(f"{len(x):,} × {x.shape[1]:,}, k = {k:,}" + ", skewed" * bool(skew), mode, f"{our_time:,.0f}", *cells)


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, pools=["all", *CASES], file="features for the case `file`")
    installed = {name: fit for name, fit in RIVALS[arguments.device].items() if find_spec(name)}
    print_header("rows × features", "run", "ours", *installed)
    every_case = [name for name in CASES if name != "file" or arguments.file]
    for name in every_case if "all" in arguments.pools else arguments.pools:
        compare(name, rows_of(name, arguments.device, arguments.file), installed)
