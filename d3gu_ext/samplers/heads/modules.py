"""Reading the caller's own modules: as plain layers, where that is certain to be right."""

from collections.abc import Iterator, Sequence
from typing import TypeGuard, TypeVar, cast

import torch
from torch import Tensor, nn

from d3gu_ext.ops.arguments import check_same_device, holds
from d3gu_ext.ops.heads import Layer
from d3gu_ext.ops.numerics import full_precision, widest_dtype
from d3gu_ext.samplers.heads.tracing import Affine, Step, linear_step, trace

Kind = TypeVar("Kind", bound=nn.Module)


def checked_module(name: str, module: nn.Module | None, features: Tensor) -> nn.Module:
    return checked_modules(features, **{name: module})[0]


def checked_modules(features: Tensor, **modules: nn.Module | None) -> list[nn.Module]:
    """The modules without their wrappers. Checking them together makes the host wait for the device only once."""
    bare = {name: _unwrapped(name, module) for name, module in modules.items()}
    finite = torch.stack([_total_of_weights(name, module, features) for name, module in bare.items()]) == 0
    if not holds(finite.all(), "the heads' parameters must be finite"):
        name = list(bare)[finite.tolist().index(False)]
        raise ValueError(f"the {name}'s parameters must be finite, but some are NaN or infinite")
    return list(bare.values())


def plain_layers(name: str, module: nn.Module, dim: int) -> list[Layer] | None:
    """Linear layers that, with a ReLU between each two, give the module's logits in eval mode; or None if none do."""
    steps = list(_declared_steps(module))
    layers = _folded(_traced_steps(name, module, dim) if "other" in steps else steps)
    for number, (weight, _) in enumerate(layers or [], start=1):
        if weight.shape[1] != dim:
            raise ValueError(f"layer {number} of the {name} takes {weight.shape[1]} features, but gets {dim}")
        dim = len(weight)
    return layers


def check_source_side(outputs: int, source_side: str | None) -> None:
    if outputs > 2 and source_side is not None:
        raise ValueError("source_side is only for the binary loss; under the others, output 0 is the source")
    if source_side not in ("high", "low") and (outputs == 1 or source_side is not None):
        raise ValueError(
            "this discriminator needs source_side: 'high' if it was trained with the source as label 1, "
            f"'low' if as label 0; got {source_side!r}"
        )


def with_both_sides(outputs: Tensor, dim: int, source_side: str | None) -> Tensor:
    """With the source's output first along `dim`. A sigmoid is a softmax beside a logit of zero for label 0."""
    if outputs.shape[dim] == 1:
        outputs = torch.cat([torch.zeros_like(outputs), outputs], dim)
    return outputs.flip(dim) if source_side == "high" else outputs


def _unwrapped(name: str, module: nn.Module | None) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module that maps features to logits, got {module!r}")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(name, module.module)
    return _unwrapped(name, module._modules["_orig_mod"]) if "_orig_mod" in module._modules else module  # compiled


def _total_of_weights(name: str, module: nn.Module, features: Tensor) -> Tensor:
    """0 if they are all finite, and otherwise NaN."""
    for parameter in module.parameters():
        check_same_device(f"the {name}", parameter, "features", features)
    statistics = [buffer for key, buffer in module.named_buffers() if key.endswith(("running_mean", "running_var"))]
    weights = [tensor.detach().flatten() for tensor in (*module.parameters(), *statistics)]
    return torch.cat([features.new_zeros(1), *weights]).mul_(0).sum()


def _declared_steps(module: nn.Module) -> Iterator[Step]:
    """Those of torch's own plain modules, which need not be run to be known."""
    if _is(module, nn.Sequential):
        for child in module:
            yield from _declared_steps(child)
    elif _is(module, nn.Linear):
        yield linear_step(module.weight, module.bias)
    elif not (_is(module, nn.Dropout) or _is(module, nn.Identity)):
        yield "relu" if _is(module, nn.ReLU) else "other"


def _traced_steps(name: str, module: nn.Module, dim: int) -> Sequence[Step]:
    if (weight := next(module.parameters(), None)) is None:
        return ["other"]
    try:
        with torch.inference_mode(False), torch.enable_grad(), full_precision(weight.device):
            # A reversal may be a hook on the gradient, which needs rows that have one.
            rows = torch.zeros(3, dim, dtype=weight.dtype, device=weight.device, requires_grad=True).clone()
            return trace(name, module, rows).steps or ["other"]
    except (RuntimeError, TypeError):  # scoring it by autograd says what is wrong
        return ["other"]


def _folded(steps: Sequence[Step]) -> list[Layer] | None:
    """An affine step, such as a BatchNorm, joins the Linear layer on its side of the nearest ReLU."""
    blocks: list[list[Step]] = [[]]
    for step in steps:
        if step == "relu":
            blocks.append([])
        else:
            blocks[-1].append(step)
    layers = [_one_layer(block) for block in blocks]
    return None if None in layers else cast(list[Layer], layers)


def _one_layer(steps: list[Step]) -> Layer | None:
    linear = [position for position, step in enumerate(steps) if not isinstance(step, Affine)]
    if len(linear) != 1 or not isinstance(layer := steps[linear[0]], Layer):
        return None
    if len(steps) == 1:
        return layer
    affines = cast(list[Affine], steps)
    weight, bias = (part.to(widest_dtype(part.device)) for part in layer)
    for scale, shift in reversed(affines[: linear[0]]):
        weight, bias = weight * scale, bias + (weight * shift).sum(1)
    for scale, shift in affines[linear[0] + 1 :]:
        weight, bias = (weight.T * scale).T, bias * scale + shift
    return Layer(weight, bias)


def _is(module: nn.Module, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether it computes just what `kind` does. Its own forward, a hook or a parametrization could do anything."""
    if not isinstance(module, kind) or type(module).forward is not kind.forward or "forward" in module.__dict__:
        return False
    return not (module._forward_hooks or module._forward_pre_hooks or nn.utils.parametrize.is_parametrized(module))
