"""The logits of the caller's heads, for the samplers that need no gradient."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from d3gu_ext.ops import dispatch
from d3gu_ext.ops.logits import logits
from d3gu_ext.ops.numerics import chunks, joined
from d3gu_ext.ops.phases import phase
from d3gu_ext.ops.streaming import blocks
from d3gu_ext.samplers.heads.autograd import ASSUMED_WIDTH, AutogradHead
from d3gu_ext.samplers.heads.modules import checked_module, plain_layers


@phase("scores")
def map_logits(
    name: str, module: nn.Module | None, features: Tensor, device: torch.device, use: Callable[[Tensor], Tensor]
) -> Tensor:
    """`use` of the logits of each chunk of rows, joined."""
    parts = (use(chunk) for block in blocks(features, device) for _, chunk in logit_chunks(name, module, block))
    return joined(parts, len(features))


def logit_chunks(name: str, module: nn.Module | None, features: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """One run of rows after another, with its logits."""
    if not len(features):
        return
    start = 0
    for chunk in _logits(name, checked_module(name, module, features), features):
        yield slice(start, start + len(chunk)), chunk
        start += len(chunk)


def _logits(name: str, module: nn.Module, features: Tensor) -> Iterator[Tensor]:
    if layers := plain_layers(name, module, features.shape[1]):
        return logits(features, layers, dispatch.kernels_for(features))
    head = AutogradHead(name, module, features)
    return (head.logits(features[rows]) for rows in chunks(len(features), ASSUMED_WIDTH, features.device))
