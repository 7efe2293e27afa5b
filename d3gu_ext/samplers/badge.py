"""BADGE (Ash et al., ICLR 2020)."""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from d3gu_ext.ops.numerics import chunks, full_precision, widest_dtype, working_dtype
from d3gu_ext.ops.residuals import class_residual
from d3gu_ext.samplers.contract import Pool, Selection

_MOST_PROPOSALS = 1024
_TICKETS = 2**32  # for the row of the largest chance


def badge(pool: Pool, budget: int) -> Selection:
    """k-means++ on the gradient embeddings (p − 1_ŷ) ⊗ z, from the longest one. The score is that length.

    A pick is drawn in proportion to the squared distance to the nearest earlier pick. Here a row is proposed in
    proportion to an upper bound on that, and accepted with probability distance / bound. That is the same distribution,
    and as long as enough are accepted, only proposed rows are ever measured.
    """
    lengths, count = _lengths(pool), min(_MOST_PROPOSALS, 32 + 8 * budget)
    picks, bound = _Embeddings.of(pool, lengths.argmax()[None]), torch.full_like(lengths, torch.inf)
    while len(picks) < budget:
        # By the triangle inequality, no row is farther than this from the shortest pick.
        bound = torch.minimum(bound, (lengths + lengths[picks.rows].min()).square()).index_fill_(0, picks.rows, 0)
        if not bound.any():
            break
        rows, to_beat = _propose(bound, count, pool.generator)
        proposals = _Embeddings.of(pool, rows)
        distance = proposals.nearest_distance(picks)
        bound.scatter_reduce_(0, rows, distance, "amin")

        hopeful = (distance > to_beat).nonzero()[:, 0]
        rivals = proposals[hopeful]
        accepted = rivals[_in_turn(rivals.distances(rivals) <= to_beat[hopeful, None])]
        picks = picks.joined(accepted[: budget - len(picks)])
        if len(picks) < budget and len(accepted) < count / 64:  # the bounds are too loose, as among near copies
            everything = torch.arange(len(bound), device=bound.device)
            parts = (everything[some] for some in chunks(len(bound), picks.width, bound.device))
            # A copy's distance is rounding, which differs with the batch. A bound that could rise might never settle.
            bound = bound.minimum(torch.cat([_Embeddings.of(pool, part).nearest_distance(picks) for part in parts]))
    return Selection(pool.topped_up(picks.rows, budget), lengths.to(working_dtype(pool.features)))


@dataclass(frozen=True)
class _Embeddings:
    """r ⊗ z as its two factors. They are float64, since lengths span many powers of ten and distances cancel."""

    rows: Tensor
    r: Tensor
    z: Tensor

    @classmethod
    def of(cls, pool: Pool, rows: Tensor) -> "_Embeddings":
        features, wide = pool.features[rows], widest_dtype(rows.device)
        r = replace(pool, features=features).logits(lambda logits: class_residual(logits, logits.argmax(1)).value())
        return cls(rows, r.to(wide), features.to(wide))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: Tensor | slice) -> "_Embeddings":
        return _Embeddings(self.rows[some], self.r[some], self.z[some])

    @property
    def width(self) -> int:
        return self.r.shape[1] + self.z.shape[1]

    def joined(self, others: "_Embeddings") -> "_Embeddings":
        pairs = (self.rows, others.rows), (self.r, others.r), (self.z, others.z)
        return _Embeddings(*map(torch.cat, pairs))

    def distances(self, others: "_Embeddings") -> Tensor:
        """Squared, by ⟨r ⊗ z, r' ⊗ z'⟩ = ⟨r, r'⟩ ⟨z, z'⟩."""
        own, theirs = (each.r.square().sum(1) * each.z.square().sum(1) for each in (self, others))
        with full_precision(own.device):
            squared = ((self.r @ others.r.T) * (self.z @ others.z.T)).mul_(-2).add_(theirs).add_(own[:, None])
        return squared.relu_().masked_fill_(self.rows[:, None] == others.rows, 0)

    def nearest_distance(self, others: "_Embeddings") -> Tensor:
        parts = (self[some] for some in chunks(len(self), len(others), self.rows.device))
        return torch.cat([part.distances(others).amin(1) for part in parts])


def _lengths(pool: Pool) -> Tensor:
    features, wide = pool.features, widest_dtype(pool.features.device)

    def length_of_residual(logits: Tensor) -> Tensor:
        direction, magnitude = class_residual(logits, logits.argmax(1))
        return direction.norm(dim=1) * magnitude

    parts = (features[some].to(wide) for some in chunks(len(features), features.shape[1], features.device))
    return pool.logits(length_of_residual) * torch.cat([part.norm(dim=1) for part in parts])


def _propose(bound: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """Rows drawn with replacement, and the distance that each must exceed to be accepted.

    Chances are whole tickets, because a GPU's running sum of floats is not repeatable.
    """
    tickets = (bound / bound.max() * _TICKETS).ceil()
    ends = tickets.long().cumsum(0)
    drawn = torch.randint(int(ends[-1]), (count,), generator=generator, device=bound.device)
    rows = torch.searchsorted(ends, drawn, right=True)
    return rows, tickets[rows] / _TICKETS * bound.max() * torch.empty_like(bound[rows]).uniform_(generator=generator)


def _in_turn(too_close: Tensor) -> Tensor:
    """Which proposals are accepted, if each in turn is refused when `too_close` [M, M] to one accepted before it."""
    blocked_by = too_close.tril(-1)
    accepted = ~blocked_by.any(1)
    while not torch.equal(accepted, settled := ~(blocked_by & accepted).any(1)):  # each pass settles at least one more
        accepted = settled
    return accepted
