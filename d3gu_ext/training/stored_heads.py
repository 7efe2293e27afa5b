"""A classifier and a discriminator, rebuilt from a file of their weights."""

import re
from itertools import pairwise
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.training.official_weights import read_official

_PART = re.compile(r"\D*(?P<number>\d+)\.(?P<kind>weight|bias|running_mean|running_var|num_batches_tracked)")


def read_heads(path: Path, with_discriminator: bool) -> tuple[nn.Module, nn.Module | None]:
    """From a .safetensors file with the weights `classifier.*` and `discriminator.*`, or an official checkpoint."""
    weights = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else read_official(path)
    if (classifier := _head(path, "classifier", weights)) is None:
        raise InputError(f"{path} must hold classifier.weight, but holds {some([*weights], 5) or 'nothing'}")
    if "classifier.weight" in weights and "classifier.bias" not in weights and any("backbone." in k for k in weights):
        raise InputError(f"{path} may hold a cosine classifier, which weights alone do not describe; use Python")
    if not with_discriminator:
        return classifier, None
    discriminator = _head(path, "discriminator", weights)
    if discriminator is None and (others := [key for key in weights if not key.startswith("classifier.")]):
        raise InputError(
            f"{path} holds {some(others, 3)}, but no discriminator.*; name it so, or if there is none give --loss none"
        )
    return classifier, discriminator


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _head(path: Path, name: str, weights: dict[str, Tensor]) -> nn.Module | None:
    """Linear and BatchNorm layers in the order of their numbers, with a ReLU between each two Linear ones."""
    states: dict[int, dict[str, Tensor]] = {}
    keys = [key for key in weights if key.startswith(f"{name}.")]
    is_one_layer = len({key.rpartition(".")[0] for key in keys}) == 1
    for key in keys:
        part = _PART.fullmatch(f"0.{key.rpartition('.')[2]}" if is_one_layer else key)
        if not part or part["kind"] in (state := states.setdefault(int(part["number"]), {})):
            raise InputError(f"{path} holds {key}, but a head must be Linear and BatchNorm layers, each with a number")
        state[part["kind"]] = weights[key]
    layers = {number: _layer(path, f"layer {number} of the {name}", states[number]) for number in sorted(states)}

    linear = [number for number, layer in layers.items() if isinstance(layer, nn.Linear)]
    for first, second in pairwise(linear):
        # Beside a BatchNorm, the ReLU is where the numbers have their gap.
        between = [number for number in layers if first <= number <= second]
        gaps = [a for a, b in pairwise(between) if b > a + 1] if len(between) > 2 else [first]
        if len(gaps) != 1:
            raise InputError(f"{path} does not show on which side of the {name}'s layer {between[1]} its ReLU is")
        layers[gaps[0]] = nn.Sequential(layers[gaps[0]], nn.ReLU())
    return nn.Sequential(*layers.values()) if layers else None


def _layer(path: Path, name: str, state: dict[str, Tensor]) -> nn.Module:
    layer: nn.Module
    try:
        if "running_mean" in state:
            layer = nn.BatchNorm1d(len(state["running_mean"]), affine="weight" in state)
        else:
            outputs, inputs = state["weight"].shape
            layer = nn.Linear(inputs, outputs, "bias" in state, device="meta")
        layer.load_state_dict(state, assign=True)
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        shapes = ", ".join(f"{kind} {list(tensor.shape)}" for kind, tensor in state.items())
        raise InputError(f"in {path}, {name} is neither a Linear nor a BatchNorm layer: it has {shapes}") from error
    return layer
