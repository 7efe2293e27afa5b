"""The graph that links each image to those most like it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.clustering import kmeans
from d3gu_ext.ops.dispatch import prepare
from d3gu_ext.ops.neighbours import neighbours
from d3gu_ext.ops.numerics import chunks

_MOST_EXACT_ROWS = 20_000  # off CUDA; the exact search is quadratic
_ROWS_PER_CELL = 300
_CELLS_PER_ROW = 4
_MOST_ROWS_IN_GROUP = 2048
_SAMPLE_PER_CELL = 20  # rows that the cells' centres are fitted to


class Graph(NamedTuple):
    nearest: Tensor  # [N, K] int64, each row's nearest other rows
    weights: Tensor  # [N, K]

    def averager(self) -> Callable[[Tensor], Tensor]:
        """From values [N, C] to each row's weighted mean over its links, which run both ways; 0 if it has none."""
        rows, nearest = torch.arange(len(self.nearest), device=self.nearest.device), self.nearest.flatten()
        own = rows.repeat_interleave(self.nearest.shape[1])
        starts, order = torch.cat([own, nearest]).sort(stable=True)
        ends, weights = torch.cat([nearest, own])[order], self.weights.flatten().repeat(2)[order]
        # Unlike a sparse product, it adds in a fixed order on every device.
        total = partial(F.embedding_bag, ends, offsets=torch.searchsorted(starts, rows), mode="sum")
        degrees = total(weights.new_ones(len(rows), 1), per_sample_weights=weights).flatten()
        return partial(total, per_sample_weights=weights / degrees.clamp_min(1e-12)[starts])

    def mutual(self) -> "Graph":
        """Only the links that both ends chose, and each row's scaled to add up to 1."""
        rows = torch.arange(len(self.nearest), device=self.nearest.device)
        chosen_back = (self.nearest[self.nearest] == rows[:, None, None]).any(2)
        return Graph(self.nearest, F.normalize(self.weights * chosen_back, p=1))


def link_rows(features: Tensor, count: int) -> Graph:
    """Links each row of `features` [N, D] to its `count` nearest by cosine, with the weight cos³. Overwrites them."""
    if len(features) == 1:
        return Graph(features.new_zeros(1, 1, dtype=torch.int64), features.new_zeros(1, 1))
    unit = features.sub_(features.mean(0))  # a backbone's features may all point much the same way
    nearest, cosines = nearest_by_cosine(F.normalize(unit, out=unit), min(count, len(features) - 1))
    return Graph(nearest, cosines.relu() ** 3)


def nearest_by_cosine(unit: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The nearest other rows [N, count] of rows of length 1, and their cosines. Approximate for many rows off CUDA."""
    if len(unit) > _MOST_EXACT_ROWS and not unit.is_cuda:
        return _within_cells(unit, count)
    points = prepare(unit)
    index, squared = neighbours(points, count)
    return index, 1 - points.frame.unscaled(squared) / 2


def _within_cells(unit: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row joins several cells, so that a neighbour across one border is still found in another cell."""
    cells = _nearest_cells(unit)
    index = torch.zeros(cells.numel(), count, dtype=torch.int64, device=unit.device)
    cosines = unit.new_full(index.shape, -math.inf)
    for places in _groups(cells):
        rows = places // _CELLS_PER_ROW
        members, found = unit[rows], min(count, len(rows) - 1)
        cosines[places, :found], within = (members @ members.T).fill_diagonal_(-math.inf).topk(found)
        index[places, :found] = rows[within]

    index, order = index.view(len(unit), -1).sort(dim=1, stable=True)
    cosines = cosines.view(len(unit), -1).gather(1, order)
    cosines[:, 1:].masked_fill_(index[:, 1:] == index[:, :-1], -math.inf)  # found in an earlier cell too
    cosines, order = cosines.sort(dim=1, descending=True, stable=True)
    return index.gather(1, order[:, :count]), cosines[:, :count]


def _groups(cells: Tensor) -> Iterator[Tensor]:
    """The places in the flattened `cells` of each cell's rows. A crowded cell is cut up, to keep the time linear."""
    shuffled = torch.randperm(cells.numel()).to(cells.device)  # an experiment's rows come sorted by their hidden class
    keys = (cells * len(cells) + cells[:, :1]).flatten()  # rows of one nearest cell stay together
    order = shuffled[keys[shuffled].argsort(stable=True)]
    for places in order.split(cells.flatten().unique(return_counts=True)[1].tolist()):
        yield from places.tensor_split(math.ceil(len(places) / _MOST_ROWS_IN_GROUP))


def _nearest_cells(unit: Tensor) -> Tensor:
    """[N, _CELLS_PER_ROW]. Rough centres serve as well as converged ones."""
    cells = len(unit) // _ROWS_PER_CELL
    sample = unit[torch.randperm(len(unit))[: cells * _SAMPLE_PER_CELL]]
    centres = F.normalize(kmeans(sample, cells, init=sample[:cells], max_iter=8).centroids)
    parts = (unit[rows] for rows in chunks(len(unit), cells, unit.device))
    return torch.cat([(part @ centres.T).topk(_CELLS_PER_ROW).indices for part in parts])
