"""Sharing a batch among the ranks.

Each rank takes every n-th image through the backbone, and then all get all the features. So an objective sees the
batch that one process would, and the number of ranks changes only which images share BatchNorm's statistics.
"""

import math

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from d3gu_ext.data import ranks


def own_places(size: int) -> np.ndarray:
    """This rank's places in a batch. The last is repeated where need be, so that all ranks have as many."""
    return np.minimum(ranks.rank() + ranks.count() * np.arange(math.ceil(size / ranks.count())), size - 1)


def whole_batch(own: Tensor, size: int) -> Tensor:
    """All features [size, D], from each rank's of its `own_places`. The gradient reaches this rank's alone."""
    count = ranks.count()
    if count == 1:
        return own
    own = own.float().contiguous()
    shares = [torch.empty_like(own) for _ in range(count)]
    ranks.exchange(dist.all_gather, shares, own.detach())
    shares[ranks.rank()] = own
    if own.requires_grad:
        own.register_hook(lambda gradient: gradient * count)  # the ranks' shares add up, but are averaged later
    return torch.stack(shares, dim=1).flatten(0, 1)[:size]


def as_on_first_rank(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Ranks that have rounded differently must not go on to draw different batches."""
    if ranks.count() == 1:
        return state
    first = ranks.first_only(lambda: {name: tensor.cpu() for name, tensor in state.items()})()
    return {name: tensor.to(state[name].device) for name, tensor in first.items()}


@torch.no_grad()
def average_across_ranks(model: nn.Module) -> None:
    """Of the gradients and BatchNorm's running statistics, in one message.

    DistributedDataParallel would need all that uses a weight to be in one `forward`, and every weight to be used.
    """
    if ranks.count() == 1:
        return
    tensors = [weight.grad for weight in model.parameters() if weight.grad is not None]
    tensors += [buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
    message = torch.cat([tensor.flatten() for tensor in tensors])
    ranks.exchange(dist.all_reduce, message)
    means = message.div_(ranks.count()).split([tensor.numel() for tensor in tensors])
    for tensor, mean in zip(tensors, means, strict=True):
        tensor.copy_(mean.view_as(tensor))
