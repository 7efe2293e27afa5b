"""What every sampler takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn


@dataclass(frozen=True)
class Model:
    """The caller's heads and how the discriminator was trained, not yet checked; see `gradient_utility`."""

    classifier: nn.Module | None
    discriminator: nn.Module | None = None
    loss: str | None = "none"
    alpha: float = 1.0
    source_side: str | None = None


@dataclass(frozen=True)
class Pool:
    """The unlabelled rows, the heads, and the settings of `select`."""

    features: Tensor  # [N, D], finite and contiguous
    labelled: Tensor  # [L, D], the rows that have labels already; L may be 0
    model: Model
    beta: float
    n_init: int
    subsample: int | None
    temperature: float
    neighbours: int
    free_prototypes: int
    generator: Generator  # on the features' device, and the only source of randomness

    def shuffled_rows(self) -> Tensor:
        return torch.randperm(len(self.features), generator=self.generator, device=self.features.device)


@dataclass(frozen=True)
class Selection:
    indices: Tensor  # [budget] int64, different rows of the pool
    scores: Tensor  # [N], what the method thinks each row of the pool is worth; higher is better
    centroids: Tensor | None = None  # [budget, D] if the method clusters; `indices[i]` stands for centroid i
    prototypes: Tensor | None = None  # other rows, so sure that training may take their predicted class


Sampler = Callable[[Pool, int], Selection]


def highest(scores: Tensor, budget: int) -> Selection:
    """The rows with the highest scores, best first. Ties go to the lowest index."""
    return Selection(scores.argsort(descending=True, stable=True)[:budget], scores)
