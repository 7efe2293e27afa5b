"""BADGE (Ash et al., ICLR 2020)."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from d3gu_ext.ops.numerics import chunks, full_precision, working_dtype
from d3gu_ext.ops.residuals import class_residual
from d3gu_ext.samplers.contract import Pool, Selection

_MOST_PROPOSALS = 1024
_TICKETS = 2**32  # for the row of the largest chance


class _Embeddings(NamedTuple):
    """Rows' embeddings r ⊗ z, as their two factors."""

    rows: Tensor
    r: Tensor
    z: Tensor

    def distances_to(self, others: "_Embeddings") -> Tensor:
        """Squared, by ⟨r ⊗ z, r' ⊗ z'⟩ = ⟨r, r'⟩ ⟨z, z'⟩."""
        own, theirs = (each.r.square().sum(1) * each.z.square().sum(1) for each in (self, others))
        squared = ((self.r @ others.r.T) * (self.z @ others.z.T)).mul_(-2).add_(theirs).add_(own[:, None])
        return squared.relu_().masked_fill_(self.rows[:, None] == others.rows, 0)


def badge(pool: Pool, budget: int) -> Selection:
    """k-means++ on the gradient embeddings (p − 1_ŷ) ⊗ z, from the longest one. The score is that length.

    A pick is drawn in proportion to the squared distance to the nearest earlier pick. Here a row is proposed in
    proportion to an upper bound on that, and accepted with probability distance / bound. That is the same distribution,
    and only proposed rows are ever measured.
    """
    dtype = working_dtype(pool.features)
    z_lengths = torch.linalg.vector_norm(pool.features, dim=1, dtype=dtype)
    scores = pool.logits(lambda logits: _residual(logits).norm(dim=1)) * z_lengths
    unit = scores.max().where(scores.any(), 1)  # so that the squares neither overflow nor vanish
    lengths = scores / unit

    def embed(rows: Tensor) -> _Embeddings:
        features = pool.features[rows]
        return _Embeddings(rows, replace(pool, features=features).logits(_residual), features.to(dtype) / unit)

    picks = embed(lengths.argmax()[None])
    bound = torch.full_like(lengths, torch.inf)
    with full_precision(bound.device):
        while len(picks.rows) < budget:
            # By the triangle inequality, no row is farther than this from the shortest pick.
            bound = torch.minimum(bound, (lengths + lengths[picks.rows].min()).square()).index_fill_(0, picks.rows, 0)
            if not bound.any():
                break
            count = min(_MOST_PROPOSALS, 32 + 8 * budget)
            rows, to_beat = _propose(bound, count, pool.generator)
            proposals = embed(rows)
            parts = (
                _Embeddings(*(part[some] for part in picks)) for some in chunks(len(picks.rows), count, rows.device)
            )
            fresh = torch.stack([proposals.distances_to(part).amin(1) for part in parts]).amin(0)
            bound.scatter_reduce_(0, rows, fresh, "amin")

            hopeful = (fresh > to_beat).nonzero()[:, 0]
            rivals = _Embeddings(*(part[hopeful] for part in proposals))
            accepted = _in_turn(rivals.distances_to(rivals) <= to_beat[hopeful, None])[: budget - len(picks.rows)]
            picks = _Embeddings(*(torch.cat([old, new[accepted]]) for old, new in zip(picks, rivals, strict=True)))
    return Selection(pool.topped_up(picks.rows, budget), scores)


def _residual(logits: Tensor) -> Tensor:
    return class_residual(logits, logits.argmax(1)).value()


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
    """The proposals that are accepted if each in turn is refused when `too_close` [M, M] to one accepted before it."""
    blocked_by = too_close.tril(-1)
    accepted = ~blocked_by.any(1)
    while not torch.equal(accepted, settled := ~(blocked_by & accepted).any(1)):  # each pass settles at least one more
        accepted = settled
    return accepted.nonzero()[:, 0]
