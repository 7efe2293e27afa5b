"""The other samplers as one would write them from their papers: fp16 on a GPU, with no round trip to the host.

Each returns its picks, but for `las`, which returns its scores.
"""

import copy

import rivals
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from d3gu_ext.bench.pools import TimingPool

_BLOCK = 1024  # rows of an N x N matrix at a time


def random(pool: TimingPool) -> Tensor:
    return torch.randperm(len(pool.features), device=pool.features.device)[: pool.shape.budget]


def entropy(pool: TimingPool) -> Tensor:
    return entropies(pool).topk(pool.shape.budget).indices


def margin(pool: TimingPool) -> Tensor:
    return _probabilities(pool.classifier, pool).topk(2).values.diff()[:, 0].topk(pool.shape.budget).indices


def aada(pool: TimingPool) -> Tensor:
    as_source = _probabilities(pool.discriminator, pool)[:, 0]
    return (entropies(pool) * (1 - as_source) / as_source).topk(pool.shape.budget).indices


def gu(pool: TimingPool) -> Tensor:
    return rivals.utility(pool).topk(pool.shape.budget).indices


def gu_cls(pool: TimingPool) -> Tensor:
    gradients = _narrow(residuals(pool)) @ _narrow(pool.classifier.weight)
    return gradients.float().norm(dim=1).topk(pool.shape.budget).indices


def sdm(pool: TimingPool) -> Tensor:
    logits, weight = _outputs(pool.classifier, pool), _narrow(pool.classifier.weight)
    p, length = logits.softmax(1), logits.norm(dim=1, keepdim=True)
    top, classes = p.topk(2)
    (p1, p2), (c1, c2), s = top.split(1, dim=1), classes.split(1, dim=1), logits / length

    def gradient(label: Tensor) -> Tensor:
        v = (1 - s.gather(1, label) + s > 0).float().scatter(1, label, 0) / p.shape[1]
        v = v.scatter(1, label, -1 - v.sum(1, keepdim=True))
        return p.scatter(1, label, p.gather(1, label) - 1) + (v - (s * v).sum(1, keepdim=True) * s) / length

    q = (-(p1 - p2) * p).scatter(1, c1, p1 * (1 - p1)).scatter(1, c2, -p2 * (1 - p2))
    g = -p1 * gradient(c1) - p2 * gradient(c2)
    cosine = F.cosine_similarity((_narrow(q) @ weight).float(), (_narrow(g) @ weight).float())
    return (0.01 * cosine - (p1 - p2)[:, 0]).topk(pool.shape.budget).indices


def coreset(pool: TimingPool) -> Tensor:
    x, norms = _centred(pool)
    picks, distance = [norms.new_zeros(1, dtype=torch.int64)], torch.full_like(norms, torch.inf)
    while len(picks) < pool.shape.budget:
        distance = torch.minimum(distance, norms + norms[picks[-1]] - 2 * (x @ x[picks[-1]][0]))
        picks.append(distance.argmax(0, keepdim=True))
    return torch.cat(picks)


def badge(pool: TimingPool) -> Tensor:
    r, z = _narrow(residuals(pool)), _narrow(pool.features)
    norms = r.float().square().sum(1) * z.float().square().sum(1)
    picks, distance = [norms.argmax(0, keepdim=True)], torch.full_like(norms, torch.inf)
    while len(picks) < pool.shape.budget:
        last = picks[-1]
        to_last = norms + norms[last] - 2 * (r @ r[last][0]).float() * (z @ z[last][0])
        distance = torch.minimum(distance, to_last.relu()).index_fill_(0, last, 0)
        total = distance.cumsum(0)
        picks.append(torch.searchsorted(total, torch.rand(1, device=z.device) * total[-1]).clamp_max(len(z) - 1))
    return torch.cat(picks)


def lamda(pool: TimingPool) -> Tensor:
    x, norms = _centred(pool)
    dim, offsets = x.shape[1], _narrow(-norms / x.shape[1])

    def kernel(rows: Tensor | slice) -> Tensor:
        return torch.addmm(offsets, x[rows], x.T, alpha=2 / dim).add_(offsets[rows, None]).exp_()

    blocks = (kernel(slice(first, first + _BLOCK)) for first in range(0, len(x), _BLOCK))
    density = torch.cat([block.mean(1, dtype=torch.float32) for block in blocks])
    picks, covered = [], torch.zeros_like(density)
    for count in range(1, pool.shape.budget + 1):
        picks.append((density - covered / count).argmax(0, keepdim=True))
        covered.add_(kernel(picks[-1])[0]).index_fill_(0, picks[-1], torch.inf)
    return torch.cat(picks)


def las(pool: TimingPool) -> Tensor:
    unit, p = F.normalize(pool.features), _probabilities(pool.classifier, pool)
    narrow = _narrow(unit)
    blocks = [(rows @ narrow.T).topk(11) for rows in narrow.split(_BLOCK)]
    cosines, index = (torch.cat(parts)[:, 1:] for parts in zip(*blocks, strict=True))
    omega = cosines.float() / cosines.float().sum(1, keepdim=True)
    inconsistency = -sum(omega[:, j] * (p * p[index[:, j]]).sum(1) for j in range(10))
    scores = inconsistency + (omega * inconsistency[index]).sum(1)
    shortlist = unit[scores.topk(11 * pool.shape.budget).indices]
    rivals.cluster_and_pick(shortlist, torch.ones_like(shortlist[:, 0]), pool.shape.budget)
    return scores


def entropies(pool: TimingPool) -> Tensor:
    return torch.special.entr(_probabilities(pool.classifier, pool)).sum(1)


def residuals(pool: TimingPool) -> Tensor:
    p = _probabilities(pool.classifier, pool)
    top, label = p.max(1, keepdim=True)
    return p.scatter_(1, label, top - 1)


def _narrow(tensor: Tensor) -> Tensor:
    return tensor.half() if tensor.is_cuda else tensor


def _outputs(head: nn.Module, pool: TimingPool) -> Tensor:
    return (copy.deepcopy(head).half() if pool.features.is_cuda else head)(_narrow(pool.features)).float()


def _probabilities(head: nn.Module, pool: TimingPool) -> Tensor:
    return _outputs(head, pool).softmax(1)


def _centred(pool: TimingPool) -> tuple[Tensor, Tensor]:
    x = _narrow(pool.features - pool.features.mean(0))
    return x, x.float().square().sum(1)
