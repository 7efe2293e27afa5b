"""How fast `select` picks from one pool."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import torch
from torch import Tensor

from d3gu_ext.bench.measures import hardware, peak_bytes, time_calls
from d3gu_ext.bench.pools import SHAPES, TimingPool, make_pool
from d3gu_ext.data.arrays import map_array
from d3gu_ext.data.errors import InputError
from d3gu_ext.ops.dispatch import kernels_for, prepare_pool
from d3gu_ext.ops.nearest import nearest_exactly
from d3gu_ext.ops.phases import clock, timed_phases
from d3gu_ext.ops.streaming import placed
from d3gu_ext.samplers import SAMPLERS, Selection, select
from d3gu_ext.samplers.clusters import shares_of_largest
from d3gu_ext.samplers.methods import WITHOUT_HEADS

_BETA = 4.0
_MOST_NUMBERS = 2**32  # of a pool that is made up


@dataclass(frozen=True)
class Throughput:
    pool: str
    rows: int
    features: int
    budget: int
    method: str
    hardware: str
    form: str  # hopper, portable or torch
    first_call_seconds: float
    seconds: float  # warm
    rows_per_second: float
    phases: dict[str, float]  # seconds, from one more call that waits for the device between them
    peak_bytes: int | None  # beyond the input
    inertia: float | None  # under the method's own weights, if it clusters


def selector(pool: TimingPool, method: str = "gu-kmeans") -> Callable[..., Selection]:
    """`select` on the pool, which lacks only the seed."""
    return partial(
        select,
        pool.features,
        pool.shape.budget,
        method=method,
        classifier=pool.classifier,
        discriminator=pool.discriminator,
        loss="decomposed",
        alpha=pool.shape.alpha,
        beta=_BETA,
    )


def measure_pool(pool: str, device: torch.device, method: str | None = None, **shape: int) -> Throughput:
    """`pool` is a name in `SHAPES`, of which `shape` may replace any size, or a file of features."""
    if method not in (None, *SAMPLERS):
        raise InputError(f"--method must be one of {', '.join(SAMPLERS)}, got {method!r}")
    try:
        if pool.lower() in SHAPES:
            return _measure_made_up(pool.lower(), device, method or "gu-kmeans", shape)
        return _measure_file(pool, device, method or "kmeans", shape)
    except (ValueError, TypeError) as error:
        raise InputError(str(error)) from error


def _measure_made_up(name: str, device: torch.device, method: str, sizes: dict[str, int]) -> Throughput:
    shape = replace(SHAPES[name], **sizes)
    if shape.budget > shape.rows:
        raise InputError(f"the budget of {shape.budget:,} is above the pool of {shape.rows:,} rows")
    if shape.rows * shape.dim > _MOST_NUMBERS:
        raise InputError("a made-up pool may have at most 2^32 numbers; save a larger one as a file")
    pool = make_pool(shape, device=str(device))
    return _measure(name, pool.features, selector(pool, method), method, device)


def _measure_file(path: str, device: torch.device, method: str, sizes: dict[str, int]) -> Throughput:
    if not Path(path).expanduser().is_file():
        raise InputError(f"the pool must be one of {', '.join(SHAPES)}, or a file of features; got {path!r}")
    if sizes.keys() != {"budget"}:
        raise InputError("a file of features needs --budget, and takes no other size")
    if method not in WITHOUT_HEADS:
        raise InputError(f"a file of features has no heads, so --method must be one of {', '.join(WITHOUT_HEADS)}")
    features = placed(map_array(Path(path).expanduser(), "features"), device)
    work = partial(select, features, sizes["budget"], method=method, device=device)
    return _measure(path, features, work, method, device)


def _measure(
    name: str, features: Tensor, work: Callable[..., Selection], method: str, device: torch.device
) -> Throughput:
    seeds = count()
    timing = time_calls(lambda: work(seed=next(seeds)), device)
    with timed_phases(device) as phases:
        start, selection = clock(device), work(seed=0)
        phases["other"] = clock(device) - start - sum(phases.values())
    kernels = kernels_for(features[:0].to(device))
    return Throughput(
        pool=name,
        rows=len(features),
        features=features.shape[1],
        budget=len(selection.indices),
        method=method,
        hardware=hardware(device),
        form=kernels.main_loop if kernels else "torch",
        first_call_seconds=timing.first,
        seconds=timing.warm,
        rows_per_second=len(features) / timing.warm,
        phases=phases,
        peak_bytes=peak_bytes(lambda: work(seed=0), device),
        inertia=_inertia(features, selection, _BETA if method == "gu-kmeans" else 1),
    )


def _inertia(features: Tensor, selection: Selection, power: float) -> float | None:
    if selection.centroids is None:
        return None
    points = prepare_pool(features, device=selection.centroids.device)
    weights = shares_of_largest(selection.scores) ** power
    return float(weights.cpu().double() @ nearest_exactly(points, selection.centroids)[1].cpu().double())
