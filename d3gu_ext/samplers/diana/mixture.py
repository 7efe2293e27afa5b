"""A semi-supervised mixture of Gaussians in one dimension, fitted by EM."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_MOST_ITERATIONS = 20
_TOLERANCE = 1e-3
_LEAST_VARIANCE = 1e-12


class Mixture(NamedTuple):
    """Each field is [components, 1]. A component whose share is zero has been dropped."""

    shares: Tensor
    means: Tensor
    variances: Tensor

    @classmethod
    def of(cls, values: Tensor, memberships: Tensor) -> "Mixture":
        """The M step, for `values` [N] that belong to the components by `memberships` [components, N]."""
        tiny, totals = torch.finfo(values.dtype).tiny, memberships.sum(1, keepdim=True)
        means = (memberships * values).sum(1, keepdim=True) / totals.clamp_min(tiny)
        variances = (memberships * (values - means).square()).sum(1, keepdim=True) / totals.clamp_min(tiny)
        return cls(totals / totals.sum().clamp_min(tiny), means, variances.clamp_min(_LEAST_VARIANCE))

    def log_joint(self, values: Tensor) -> Tensor:
        """ln(share × density) [components, N]."""
        peaks = self.shares.log() - (2 * math.pi * self.variances).log() / 2
        return torch.addcdiv(peaks, (values - self.means).square(), self.variances, value=-0.5)


def fit_mixture(values: Tensor, members: Tensor, labelled: int) -> Mixture:
    """Fits `values` [N], which a rule has put in the components as `members` [components, N] says.

    The first `labelled` rows stay there, and EM moves the others. The authors weigh both kinds by ½, which cancels.
    A component starts from its labelled rows or, if those are fewer than two, from its others. If these too are fewer
    than two it is dropped.
    """
    fixed, guessed = members[:, :labelled], members[:, labelled:]
    has_fixed, has_guessed = fixed.sum(1, keepdim=True) >= 2, guessed.sum(1, keepdim=True) >= 2
    kept = has_fixed | has_guessed
    starts = Mixture.of(values[:labelled], fixed.to(values)), Mixture.of(values[labelled:], guessed.to(values))
    shares, means, variances = (ours.where(has_fixed, theirs) for ours, theirs in zip(*starts, strict=True))
    if not kept.any():
        return Mixture(shares * kept, means, variances)

    mixture, fixed = Mixture(shares * kept / (shares * kept).sum(), means, variances), fixed & kept
    memberships, likelihood = _expect(mixture, values, fixed)
    for _ in range(_MOST_ITERATIONS):
        mixture, before = Mixture.of(values, memberships), likelihood
        memberships, likelihood = _expect(mixture, values, fixed)
        if likelihood - before <= _TOLERANCE * abs(before):
            break
    return mixture


def _expect(mixture: Mixture, values: Tensor, fixed: Tensor) -> tuple[Tensor, float]:
    """The E step: every row's memberships, and the log-likelihood."""
    labelled, free = mixture.log_joint(values).tensor_split([fixed.shape[1]], 1)
    evidence = free.logsumexp(0)
    memberships = torch.cat([fixed, (free - evidence).exp()], 1)
    return memberships, float(labelled.where(fixed, 0).sum() + evidence.sum())
