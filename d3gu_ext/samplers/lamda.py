"""LAMDA (Hwang et al., ECCV 2022)."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from d3gu_ext.ops.dispatch import prepare
from d3gu_ext.ops.kernel_sums import kernel_sums
from d3gu_ext.ops.points import Points
from d3gu_ext.samplers.contract import Pool, Selection
from d3gu_ext.samplers.ranking import margin_of

_SURE_MARGIN = 0.8


def lamda(pool: Pool, budget: int) -> Selection:
    """Prototypes that greedily minimise MMD² to all target rows, under κ = exp(−‖z − z'‖² / D).

    A labelled prototype costs nothing. Neither do the latest `free_prototypes` whose p₁ − p₂ is above 0.8, which are
    returned as `.prototypes`. The official kernel is on the backbone's features, and ours on those given. The score is
    a row's mean κ.
    """
    rows = len(pool.features)
    points = prepare(torch.cat([pool.features, pool.labelled]) if len(pool.labelled) else pool.features)
    limits = torch.finfo(points.norms.dtype)
    sharpness = (points.frame.unscaled(points.norms.new_ones(())) / pool.features.shape[1]).clamp(
        limits.tiny, limits.max
    )
    density = kernel_sums(points, points, sharpness) / len(points)
    sure = pool.logits(margin_of) > _SURE_MARGIN if pool.free_prototypes else density.new_zeros(rows, dtype=torch.bool)

    prototypes = _prototypes(points, density, sharpness)
    paid = free = density.new_empty(0, dtype=torch.int64)
    # A prototype adds at most one paid pick, so this many can be taken without looking at them.
    while batch := list(islice(prototypes, budget - len(paid))):
        new = torch.cat(batch)
        new = new[new < rows]
        free = torch.cat([free, new[sure[new]]])
        overflow = max(0, len(free) - pool.free_prototypes)
        paid, free = torch.cat([paid, new[~sure[new]], free[:overflow]]), free[overflow:]
    short = budget - len(paid)  # if the rows ran out
    return Selection(
        torch.cat([paid, free[:short]]), density[:rows], prototypes=free[short:] if pool.free_prototypes else None
    )


def _prototypes(points: Points, density: Tensor, sharpness: Tensor) -> Iterator[Tensor]:
    """All rows [1], each the one that maximises density − Σ κ(row, earlier ones) / (their number + 1)."""
    covered = torch.zeros_like(density)
    for count in range(1, len(points) + 1):
        row = density.add(covered, alpha=-1 / count).argmax(0, keepdim=True)
        yield row
        covered.add_(kernel_sums(points, points[row], sharpness)).index_fill_(0, row, torch.inf)
