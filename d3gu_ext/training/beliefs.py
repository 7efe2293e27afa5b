"""Spreading class probabilities along a graph."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.training.graph import Graph

_FROM_LINKS = 0.9  # a belief's share; the rest is the row's own prediction
_ITERATIONS = 30
_COLUMNS_AT_ONCE = 32
_MOST_EXACT_BELIEFS, _MOST_EXACT_CLASSES = 2**25, 128  # folding starts when both are passed


def spread(graph: Graph, own: Tensor, known: Tensor) -> Tensor:
    """Overwrites the probabilities p [N, C] with beliefs q = 0.9 Wq + 0.1 p. The rows that are `known` [N] stay."""
    from_links, average = _FROM_LINKS * ~known[:, None], graph.averager()
    for block in own.split(_COLUMNS_AT_ONCE, dim=1):  # columns spread independently, which bounds the scratch
        beliefs, anchor = block.contiguous(), (1 - from_links) * block
        for _ in range(_ITERATIONS):
            beliefs = average(beliefs).mul_(from_links).add_(anchor)
        block.copy_(beliefs)
    return own


class EveryClass:
    """Beliefs with a column for each class."""

    def fold(self, probabilities: Tensor) -> Tensor:
        return probabilities

    def best(self, beliefs: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's highest belief, and its class."""
        return beliefs.max(1)


@dataclass(frozen=True)
class ClassGrid:
    """Beliefs in 3√C columns: the classes fill a square, whose rows, columns and wrapped diagonals are summed.

    Spreading is linear, so it gives these sums exactly. A class with most of the belief lies where the heaviest row and
    column cross. No other class shares two of its three lines, so the lightest is its belief, or at most a third of
    the rest more.
    """

    classes: int

    def fold(self, probabilities: Tensor) -> Tensor:
        side = math.ceil(math.sqrt(self.classes))
        grid = F.pad(probabilities, (0, side**2 - self.classes)).view(-1, side, side)
        places = torch.arange(side, device=grid.device)
        sheared = grid.gather(2, ((places[:, None] + places) % side).expand_as(grid))
        return torch.cat([grid.sum(2), grid.sum(1), sheared.sum(1)], dim=1)

    def best(self, beliefs: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns, diagonals = beliefs.chunk(3, dim=1)
        (in_row, row), (in_column, column), side = rows.max(1), columns.max(1), rows.shape[1]
        in_diagonal = diagonals.gather(1, (column - row)[:, None] % side).flatten()
        return in_row.minimum(in_column).minimum(in_diagonal), (row * side + column).clamp_max(self.classes - 1)


def columns_for(rows: int, classes: int) -> EveryClass | ClassGrid:
    return (
        ClassGrid(classes) if classes > _MOST_EXACT_CLASSES and rows * classes > _MOST_EXACT_BELIEFS else EveryClass()
    )
