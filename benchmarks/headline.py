"""GU-KMeans beside its rival, in each form that the device has.

The torch form's lead over the rival is what the algorithms gain. The kernels' lead over the torch form is theirs.
"""

import os
from itertools import count
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest import mock

import rivals
import torch
from matplotlib.figure import Figure
from measure import parse_arguments, print_header, print_row, timed

from d3gu_ext.bench.measures import hardware
from d3gu_ext.bench.pools import SHAPES, TimingPool, make_pool
from d3gu_ext.bench.throughput import selector
from d3gu_ext.ops.phases import timed_phases

FORMS = {"cpu": {"torch": "off"}, "cuda": {"torch": "off", "portable": "portable", "kernels": "best"}}
PHASES = ("scores", "packing", "seeding", "lloyd", "picks")
SEEDS = 20  # at most, for the mean inertia


class Result(NamedTuple):
    pool: str
    ours: float  # ms
    theirs: float
    phases: dict[str, float]  # shares of our time


def compare(name: str, pool: TimingPool, device: str) -> Result:
    """It prints a row for each form, and returns the last."""
    weights = rivals.utility_weights(rivals.autograd_utility(pool, torch.float64))

    def inertia(all_centroids: list[torch.Tensor]) -> float:
        return mean(rivals.exact_inertia(pool.features, weights, centroids) for centroids in all_centroids)

    def rival() -> torch.Tensor:
        return rivals.cluster_and_pick(pool.features, rivals.utility_weights(rivals.utility(pool)), pool.shape.budget)[
            1
        ]

    theirs, their_centroids = timed(rival, device, keep=SEEDS)
    their_inertia, select, seeds = inertia(their_centroids), selector(pool), count()
    for form, switch in FORMS[device].items():
        with mock.patch.dict(os.environ, D3GU_KERNELS=switch):
            ours, runs = timed(lambda: select(seed=next(seeds)), device, keep=SEEDS)
            with timed_phases(torch.device(device)) as seconds:
                select()
        if any(len(run.indices.unique()) != pool.shape.budget for run in runs):
            raise SystemExit("the picks are not distinct")
        ratio = inertia([run.centroids for run in runs]) / their_inertia
        shares = {phase: seconds[phase] / sum(seconds.values()) for phase in PHASES}
        times = f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.1f}"
        print_row(name, form, *times, f"{ratio:.4f}", *(f"{share:.0%}" for share in shares.values()))
    return Result(name, ours, theirs, shares)


def draw_chart(results: list[Result], title: str, path: Path) -> None:
    """Each pool's times as shares of the rival's."""
    axes = Figure(figsize=(8, 1.3 + 0.8 * len(results)), layout="constrained").subplots()
    for row, result in enumerate(results):
        rival = axes.barh(row - 0.2, 1, 0.36, color="0.8", label=None if row else "rival")
        axes.bar_label(rival, [f"{result.theirs:,.0f} ms"], padding=4)
        start = 0.0
        for colour, (phase, share) in enumerate(result.phases.items()):
            width = share * result.ours / result.theirs
            bar = axes.barh(row + 0.2, width, 0.36, start, color=f"C{colour}", label=None if row else phase)
            start += width
        axes.bar_label(bar, [f"{result.ours:,.0f} ms, {result.theirs / result.ours:.1f} times as fast"], padding=4)
    axes.set(yticks=range(len(results)), yticklabels=[each.pool for each in results], xticks=[], xlim=(0, 1.16))
    axes.set_title(title, loc="left")
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.figure.legend(loc="outside lower center", ncols=1 + len(PHASES), frameon=False)
    axes.figure.savefig(path, dpi=110)


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, chart="where to save a chart")
    print_header("pool", "form", "ours, ms", "rival, ms", "speed-up", "inertia over the rival's", *PHASES)
    results = [
        compare(name, make_pool(SHAPES[name], device=arguments.device), arguments.device) for name in arguments.pools
    ]
    if arguments.chart:
        draw_chart(results, f"GU-KMeans, {hardware(torch.device(arguments.device))}", arguments.chart)
