"""How well a division fits the pool's true classes, which only an experiment knows. Rates are in percent."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.samplers.contract import CATEGORIES, Division
from d3gu_ext.samplers.diana.division import categories

_QUANTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class ConsistencyRate:
    """How often prediction and similarity label agree, on each side of a quantile of the true class's loss."""

    quantile: float
    well_learnt: float | None  # at or below it
    underfitted: float | None  # above it; None if no row is


@dataclass(frozen=True)
class Diagnostics:
    consistency: list[ConsistencyRate]
    category_accuracy: float | None  # how often the likeliest component is the category by the true class
    category_agreement: float | None  # the same by the similarity label; both are None if every category was dropped
    categories: dict[str, int]  # how many rows the rule puts in each, by the similarity label
    picked: dict[str, int]  # and how many of the picks, which DiaNA means to be "ui"


def diagnose(division: Division, logits: Tensor, labels: Tensor, picks: Tensor) -> Diagnostics:
    """The supplement's diagnostics, from the pool's `logits` [N, C] and true `labels` [N], and the rows picked."""
    losses, consistent = F.cross_entropy(logits, labels, reduction="none"), division.predicted == division.similar
    ranked, rates = losses.sort().values, []
    for quantile in _QUANTILES:
        well_learnt = losses <= ranked[int(quantile * (len(ranked) - 1))]
        rates.append(ConsistencyRate(quantile, _percent(consistent[well_learnt]), _percent(consistent[~well_learnt])))

    odds, likeliest = division.log_odds.max(0)
    placed = ~odds.isneginf()
    by_similarity = categories(division.confident, consistent)
    by_truth = categories(division.confident, division.predicted == labels)
    return Diagnostics(
        rates,
        category_accuracy=_percent((likeliest == by_truth)[placed]),
        category_agreement=_percent((likeliest == by_similarity)[placed]),
        categories=_counts(by_similarity),
        picked=_counts(by_similarity[picks]),
    )


def _counts(places: Tensor) -> dict[str, int]:
    return {name: int((places == place).sum()) for place, name in enumerate(CATEGORIES)}


def _percent(truths: Tensor) -> float | None:
    return 100 * int(truths.sum()) / len(truths) if len(truths) else None
