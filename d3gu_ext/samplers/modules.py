"""Reading the caller's own modules: as plain layers, where that is certain to be right."""

from collections.abc import Iterator
from typing import TypeGuard, TypeVar

import torch
from torch import Tensor, nn

from d3gu_ext.ops.arguments import check_same_device
from d3gu_ext.ops.heads import Layer

Kind = TypeVar("Kind", bound=nn.Module)


def checked_module(name: str, module: nn.Module | None, features: Tensor) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module that maps features to logits, got {module!r}")
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    parameters = [parameter.detach() for parameter in module.parameters()]
    for parameter in parameters:
        check_same_device(f"the {name}", parameter, "features", features)
    if not nn.utils.get_total_norm(parameters, float("inf")).isfinite():
        raise ValueError(f"the {name}'s parameters must be finite, but some are NaN or infinite")
    return module


def plain_layers(name: str, module: nn.Module, dim: int) -> list[Layer] | None:
    """The module's Linear layers if, in eval mode, it is nothing but those with a ReLU between each two."""
    steps = list(_steps(module))
    linears = [step for step in steps[::2] if _is(step, nn.Linear)]
    relus = [step for step in steps[1::2] if _is(step, nn.ReLU)]
    if len(steps) != 2 * len(linears) - 1 or len(relus) != len(linears) - 1:
        return None
    layers: list[Layer] = []
    for linear in linears:
        weight = linear.weight.detach()
        if weight.shape[1] != dim:
            raise ValueError(f"layer {len(layers) + 1} of the {name} takes {weight.shape[1]} features, but gets {dim}")
        dim = len(weight)
        layers.append(Layer(weight, weight.new_zeros(dim) if linear.bias is None else linear.bias.detach()))
    return layers


def check_source_side(outputs: int, source_side: str | None) -> None:
    if outputs == 1 and source_side not in ("high", "low"):
        raise ValueError(
            "a discriminator with one output needs source_side: 'high' if it was trained with the source as label 1, "
            f"'low' if as label 0; got {source_side!r}"
        )
    if outputs > 1 and source_side is not None:
        raise ValueError("source_side is only for the binary loss with one output; otherwise output 0 is the source")


def with_both_sides(outputs: Tensor, dim: int, source_side: str | None) -> Tensor:
    """One output as [source, target] along `dim`: a sigmoid is a softmax beside a logit of zero."""
    if source_side is None:
        return outputs
    sides = [outputs, torch.zeros_like(outputs)]
    return torch.cat(sides if source_side == "high" else sides[::-1], dim)


def _steps(module: nn.Module) -> Iterator[nn.Module]:
    if _is(module, nn.Sequential):
        for child in module:
            yield from _steps(child)
    elif not (_is(module, nn.Dropout) or _is(module, nn.Identity)):
        yield module


def _is(module: nn.Module, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether it computes just what `kind` does. Its own forward, a hook or a parametrization could do anything."""
    if not isinstance(module, kind) or getattr(module.forward, "__func__", None) is not kind.forward:
        return False
    return not (module._forward_hooks or module._forward_pre_hooks or nn.utils.parametrize.is_parametrized(module))
