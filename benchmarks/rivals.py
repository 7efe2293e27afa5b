"""What a user would run instead of this package, and the float64 answers that both are held to.

On a CPU that is autograd and scikit-learn. On a GPU no library does the whole job, so the rival is made of the fastest
public part for each step (`pip install flashlib`).
"""

import copy
import math

import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from torch import Tensor

from d3gu_ext.bench.pools import TimingPool
from d3gu_ext.nn import domain_loss


def autograd_utility(pool: TimingPool, dtype: torch.dtype) -> Tensor:
    classifier, discriminator = (copy.deepcopy(head).to(dtype) for head in (pool.classifier, pool.discriminator))
    scores = []
    for rows in pool.features.split(65_536):
        z = rows.to(dtype).detach().requires_grad_()
        logits = classifier(z)
        predicted = logits.argmax(1)
        (g_cls,) = torch.autograd.grad(F.cross_entropy(logits, predicted, reduction="sum"), z)
        as_source = len(z) * domain_loss(discriminator(z), torch.zeros_like(predicted), alpha=pool.shape.alpha)
        (g_da,) = torch.autograd.grad(as_source, z)
        scores.append(g_cls.norm(dim=1) * (1 + F.cosine_similarity(g_cls, g_da, eps=1e-30)))
    return torch.cat(scores)


def exact_inertia(x: Tensor, weights: Tensor, centroids: Tensor) -> float:
    nearest = torch.cat([torch.cdist(rows.double(), centroids.double()).amin(1) for rows in x.split(8192)])
    return float(weights.double() @ nearest.square())


def utility_weights(utility: Tensor) -> Tensor:
    return (utility / utility.max()) ** 4


def utility(pool: TimingPool) -> Tensor:
    if not pool.features.is_cuda:
        return autograd_utility(pool, torch.float32)
    parameters = [p.half() for head in (pool.classifier, pool.discriminator) for p in head.parameters()]
    return _compiled_utility(pool.features, pool.shape.alpha, *parameters).clamp_min(0)


def assign(x: Tensor, centroids: Tensor) -> Tensor:
    """On a GPU both are fp16."""
    if not x.is_cuda:
        return torch.cat([torch.cdist(rows, centroids).argmin(1) for rows in x.split(8192)])
    from flashlib.primitives.kmeans import euclid_assign_triton

    return euclid_assign_triton(x[None], centroids[None])[0]


def update(weighted_rows: Tensor, weights: Tensor, labels: Tensor, k: int) -> tuple[Tensor, Tensor]:
    totals = weights.new_zeros(k).index_add_(0, labels, weights)[:, None]
    return weighted_rows.new_zeros(k, weighted_rows.shape[1]).index_add_(0, labels, weighted_rows) / totals, totals


def cluster_and_pick(features: Tensor, weights: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    """Picks, which may repeat, and centroids."""
    if not features.is_cuda:
        fitted = KMeans(budget, n_init=1).fit(features.numpy(), sample_weight=weights.numpy())
        centroids = torch.from_numpy(fitted.cluster_centers_)
        return torch.cdist(centroids, features).argmin(1), centroids
    mean = features.mean(0)
    x = (features - mean).half()
    centroids = _lloyd(x, weights, _greedy_seeds(x, weights, budget))
    picks = torch.addmm(x.float().square().sum(1).half(), centroids.half(), x.T, alpha=-2).argmin(1)
    return picks, centroids + mean


@torch.compile(dynamic=False)
def _compiled_utility(z: Tensor, alpha: float, *parameters: Tensor) -> Tensor:
    w, b, w1, b1, w2, b2, w3, b3 = parameters
    z = z.to(w.dtype)
    p = torch.addmm(b, z, w.T).float().softmax(1)
    top = torch.arange(p.shape[1], device=z.device) == p.argmax(1, keepdim=True)
    rest = p.masked_fill(top, 0)
    g_cls = (torch.where(top, rest.sum(1, keepdim=True), -rest).to(w.dtype) @ w).float()
    h1 = torch.addmm(b1, z, w1.T).relu()
    h2 = torch.addmm(b2, h1, w2.T).relu()
    d = torch.addmm(b3, h2, w3.T).float()
    q, r = d[:, :2].softmax(1), torch.cat([d[:, :1], d[:, 2:]], 1).softmax(1)
    u = torch.cat([q[:, 1:] + alpha * (1 - r[:, :1]), -q[:, 1:], -alpha * r[:, 1:]], 1).to(w.dtype)
    g_da = ((((u @ w3) * (h2 > 0)) @ w2 * (h1 > 0)) @ w1).float()
    return g_cls.norm(dim=1) + (g_cls * g_da).sum(1) / g_da.norm(dim=1).clamp_min(1e-30)


def _greedy_seeds(x: Tensor, weights: Tensor, k: int) -> Tensor:
    """scikit-learn's weighted greedy k-means++, one centre at a time, with no round trip to the host."""
    norms, trials = x.float().square().sum(1), 2 + int(math.log(k))
    nearest, chance, chosen = torch.full_like(norms, torch.inf), weights, []
    for _ in range(k):
        total = chance.cumsum(0)
        drawn = torch.searchsorted(total, torch.rand(trials, device=x.device) * total[-1]).clamp_max(len(x) - 1)
        after = torch.minimum((norms[drawn, None] + norms - 2 * (x[drawn] @ x.T)).clamp_min(0), nearest)
        best = (after @ weights).argmin()[None]
        nearest = after[best][0]
        chance = nearest * weights
        chosen.append(drawn[best])
    return x[torch.cat(chosen)].float()


def _lloyd(x: Tensor, weights: Tensor, centroids: Tensor) -> Tensor:
    """flashlib takes no weights, so it assigns and `index_add_` updates."""
    weighted, tolerance = x.float() * weights[:, None], 1e-4 * x.float().var(0).mean()
    for _ in range(300):
        means, totals = update(weighted, weights, assign(x, centroids.half()), len(centroids))
        centroids, before = torch.where(totals > 0, means, centroids), centroids
        if (centroids - before).square().sum() <= tolerance:
            break
    return centroids
