"""What every sampler takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from d3gu_ext.ops.arguments import check_classes
from d3gu_ext.samplers.outputs import map_logits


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
    """The rows, the heads, and the settings of `select`."""

    features: Tensor  # [N, D], finite and contiguous
    labelled: Tensor  # [L, D], the rows that have labels already; L may be 0
    model: Model
    generator: Generator  # on the features' device, and the only source of randomness
    beta: float
    n_init: int
    subsample: int | None
    temperature: float
    neighbours: int
    free_prototypes: int

    def logits(self, use: Callable[[Tensor], Tensor] = lambda logits: logits) -> Tensor:
        """The classifier's logits [N, C]; or `use` of them, applied a chunk at a time so that they are never held."""

        def checked(logits: Tensor) -> Tensor:
            check_classes(logits.shape[1])
            return use(logits)

        return map_logits("classifier", self.model.classifier, self.features, checked)

    def shuffled_rows(self) -> Tensor:
        return torch.randperm(len(self.features), generator=self.generator, device=self.features.device)

    def topped_up(self, picks: Tensor, budget: int) -> Tensor:
        """`picks`, and as many other rows at random as the budget still allows."""
        if len(picks) == budget:
            return picks
        others = self.shuffled_rows()
        return torch.cat([picks, others[~torch.isin(others, picks)][: budget - len(picks)]])


@dataclass(frozen=True)
class Selection:
    indices: Tensor  # [budget] int64, different rows of the pool
    scores: Tensor  # [N], what the method thinks each row of the pool is worth; higher is better
    centroids: Tensor | None = None  # [budget, D] if the method clusters; `indices[i]` stands for centroid i
    prototypes: Tensor | None = None  # other rows, so sure that their predicted classes may guide resampling


Sampler = Callable[[Pool, int], Selection]


def highest(scores: Tensor, budget: int) -> Selection:
    """The rows with the highest `scores` [N], best first. Ties go to the lowest index."""
    return Selection(scores.argsort(descending=True, stable=True)[:budget], scores)
