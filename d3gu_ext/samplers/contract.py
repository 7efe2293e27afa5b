"""What every sampler takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from d3gu_ext.ops.arguments import check_classes
from d3gu_ext.samplers.heads.outputs import map_logits

# DiaNA's: confident or uncertain, then consistent or inconsistent.
CATEGORIES = ("cc", "uc", "ui", "ci")


@dataclass(frozen=True)
class Model:
    """The caller's heads and how the discriminator was trained, not yet checked; see `gradient_utility`."""

    classifier: nn.Module | None
    discriminator: nn.Module | None = None
    loss: str | None = "none"
    alpha: float = 1.0
    source_side: str | None = None


class Labelled(NamedTuple):
    """Rows whose classes are known."""

    features: Tensor  # [L, D]
    labels: Tensor  # [L]
    backbone_features: Tensor | None = None  # [L, F]


@dataclass(frozen=True)
class Pool:
    """The rows, the heads, and the settings of `select`."""

    features: Tensor  # [N, D], finite; on `device` and contiguous, unless the method streams them
    labelled: Tensor  # [L, D], the target's rows that have labels already; L may be 0
    model: Model
    generator: Generator  # on `device`, and the only source of randomness
    beta: float
    n_init: int
    subsample: int | None
    temperature: float
    neighbours: int
    free_prototypes: int
    backbone_features: Tensor | None = None  # [N, F]
    target: Labelled | None = None  # the `labelled` rows, if their classes were given
    source: Labelled | None = None
    tau: float = 0.95
    top_k: int | None = None
    weights: Tensor | None = None  # [N], the caller's own, at most 1; they multiply those of a method that clusters

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def logits(self, use: Callable[[Tensor], Tensor] = lambda logits: logits) -> Tensor:
        """The classifier's logits [N, C]; or `use` of them, applied a chunk at a time so that they are never held."""

        def checked(logits: Tensor) -> Tensor:
            check_classes(logits.shape[1])
            return use(logits)

        return map_logits("classifier", self.model.classifier, self.features, self.device, checked)

    def shuffled_rows(self) -> Tensor:
        return torch.randperm(len(self.features), generator=self.generator, device=self.device)

    def topped_up(self, picks: Tensor, budget: int) -> Tensor:
        """`picks`, and as many other rows at random as the budget still allows."""
        if len(picks) == budget:
            return picks
        others = self.shuffled_rows()
        return torch.cat([picks, others[~torch.isin(others, picks)][: budget - len(picks)]])


@dataclass(frozen=True)
class Division:
    """What DiaNA makes of each row of the pool. A row is consistent if `predicted` equals `similar`."""

    predicted: Tensor  # [N]
    confidence: Tensor  # [N], the probability of that class
    confident: Tensor  # [N], whether it is above τ
    similar: Tensor  # [N], the similarity label
    informativeness: Tensor  # [N], in 0..1
    log_odds: Tensor  # [4, N], of each of `CATEGORIES`; −∞ throughout for one that the mixture dropped
    classes: int
    stand_ins: bool  # whether confident rows of the pool stood in for labelled ones

    def kept(self) -> Tensor:
        """Whether the mixture has each category [4]."""
        return ~self.log_odds[:, 0].isneginf()


@dataclass(frozen=True)
class Selection:
    indices: Tensor  # [budget] int64, different rows of the pool
    scores: Tensor  # [N], what the method thinks each row of the pool is worth; higher is better
    centroids: Tensor | None = None  # [budget, D] if the method clusters; `indices[i]` stands for centroid i
    prototypes: Tensor | None = None  # other rows, so sure that their predicted classes may guide resampling
    division: Division | None = None
    sets: dict[str, Tensor] | None = None  # by category, other rows for DiaNA's objective to train on


Sampler = Callable[[Pool, int], Selection]


def highest(scores: Tensor, budget: int) -> Selection:
    """The rows with the highest `scores` [N], best first. Ties go to the lowest index."""
    return Selection(scores.argsort(descending=True, stable=True)[:budget], scores)
