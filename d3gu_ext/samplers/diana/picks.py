"""What DiaNA does with the categories: the rows to label, and the rows to learn from without labels."""

import torch
from torch import Tensor

from d3gu_ext.samplers.contract import CATEGORIES, Division, Pool, Selection, highest
from d3gu_ext.samplers.diana.division import divide


def diana(pool: Pool, budget: int) -> Selection:
    """The rows with the highest log-odds of being uncertain and inconsistent.

    If the mixture has no such category, or no other, it takes the most informative rows. While confident rows stand
    in for labelled ones, it takes the least confident inconsistent rows, and then the least confident others: that is
    where the supplement's rising threshold ends.
    """
    division = divide(pool)
    scores = division.log_odds[CATEGORIES.index("ui")]
    if division.stand_ins:
        scores = (division.predicted != division.similar).to(scores) - division.confidence
    scores = scores.where(scores.isfinite(), division.informativeness)
    return Selection(highest(scores, budget).indices, scores.to(division.confidence), division=division)


def training_sets(pool: Pool, division: Division, picks: Tensor, size: int) -> dict[str, Tensor]:
    """For each category, `size` rows other than the `picks`, spread over the predicted classes. They may overlap.

    Each class offers its likeliest rows, up to a quota that gives enough, and `size` of those are kept at random.
    """
    shuffled = pool.shuffled_rows()
    free = torch.ones_like(division.confident).index_fill_(0, picks, False)
    size = min(size, len(free) - len(picks))
    sets = dict.fromkeys(CATEGORIES, picks[:0])
    for name, log_odds, kept in zip(CATEGORIES, division.log_odds, division.kept().tolist(), strict=True):
        if kept and size:
            ranks = _ranks_within(division.predicted.where(free, division.classes), log_odds).where(free, len(free))
            worst = ranks.sort().values[size - 1].clamp_min(size // division.classes)
            sets[name] = shuffled[((ranks <= worst) & free)[shuffled]][:size]
    return sets


def _ranks_within(groups: Tensor, scores: Tensor) -> Tensor:
    """How many rows of its group come before each row, by falling score."""
    by_score = scores.argsort(descending=True, stable=True)
    sorted_groups, order = groups[by_score].int().sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(sorted_groups, sorted_groups)
    return torch.empty_like(ranks).index_copy_(0, by_score[order], ranks)
