"""Running the caller's module while watching the torch functions that it calls.

What a module computes shows in those calls, whatever its class and however its `forward` is written. A gradient
reversal shows as a mere copy, since it acts only on the way back.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from d3gu_ext.ops.heads import Layer
from d3gu_ext.ops.numerics import widest_dtype


class Affine(NamedTuple):
    """x × scale + shift, feature by feature."""

    scale: Tensor | float
    shift: Tensor | float


Step = Layer | Affine | Literal["relu", "other"]
_Place = tuple[int, int, int]

_QUESTIONS = {"__get__", "__len__", "size", "dim", "numel", "register_hook"}
_COPIES = {"clone", "contiguous", "float", "to", "view", "view_as", "expand_as", "reshape", "flatten", "squeeze"}
_PROBABILITIES = {"sigmoid", "softmax", "log_softmax"}


class Trace(NamedTuple):
    logits: Any  # the module's output, from before a last sigmoid or softmax
    steps: tuple[Step, ...] | None  # from the rows to the logits, or None if the module does more than such steps


def linear_step(weight: Tensor, bias: Tensor | None = None) -> Layer:
    return Layer(weight.detach(), weight.new_zeros(len(weight)) if bias is None else bias.detach())


def evaluating_copy(module: nn.Module, dtype: torch.dtype | None = None) -> nn.Module:
    # A computed tensor, such as the weight of the older spectral norm, cannot be copied with its graph.
    attributes = _flat([value for part in module.modules() for value in vars(part).values()])
    computed = {id(value): value.detach() for value in attributes if isinstance(value, Tensor) and not value.is_leaf}
    with torch.inference_mode(False), torch.no_grad():
        module = copy.deepcopy(module, computed).to(dtype).eval()
        for parameter in module.parameters():  # so that autograd's steps all lead to the rows
            parameter.requires_grad_(False)
    return module


def trace(name: str, module: nn.Module, rows: Tensor) -> Trace:
    """Runs a copy, since a reversal layer may count its calls. Dropout is off even where it ignores eval mode."""
    module, watcher = evaluating_copy(module), _Watcher(name, rows)
    with watcher, torch.jit.optimized_execution(False):  # which would merge a scripted module's steps into one
        output = module(rows)
    logits = watcher.logits_of.get(_place(output), output)
    return Trace(logits, watcher.steps_to.get(_place(logits)) if watcher.understood else None)


class _Watcher(TorchFunctionMode):
    def __init__(self, name: str, rows: Tensor) -> None:
        super().__init__()
        self._name = name
        self._seen = [rows]  # kept alive, so that no other tensor takes their place
        self.steps_to: dict[_Place | None, tuple[Step, ...]] = {_place(rows): ()}
        self.logits_of: dict[_Place | None, Tensor] = {}
        self.understood = True

    def __torch_function__(self, function: Callable, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "dropout":
            return args[0]
        if name == "batch_norm" and kwargs.get("training"):
            raise ValueError(f"the {self._name} has a BatchNorm without running statistics, so rows affect each other")
        places = [_place(value) for value in _flat([*args, *kwargs.values()])]
        result = function(*args, **kwargs)
        if name in _QUESTIONS and not isinstance(result, Tensor):
            return result
        steps = _steps_of(name, args, kwargs, result)
        if steps is not None:
            self._follow(name, args[0], places[0], steps, result)
        # Whatever else sees the rows could make later steps depend on them.
        others = places if steps is None else [place for place in places[1:] if place != places[0] or steps]
        self.understood &= not any(place in self.steps_to for place in others)
        return result

    def _follow(self, name: str, before: Tensor, place: _Place | None, steps: tuple[Step, ...], result: Tensor) -> None:
        self._seen.append(result)
        if place in self.steps_to:
            self.steps_to[_place(result)] = self.steps_to[place] + steps
        if name in _PROBABILITIES:
            self.logits_of[_place(result)] = before
        elif (not steps or name == "log") and place in self.logits_of:
            self.logits_of[_place(result)] = self.logits_of[place]


def _steps_of(name: str, args: Sequence, kwargs: dict[str, Any], result: Any) -> tuple[Step, ...] | None:
    """What a call does to each row of its first argument: no step for a copy, and None if we cannot tell."""
    if not (args and _are_rows(args[0]) and _are_rows(result) and len(result) == len(args[0])):
        return None
    if name in _COPIES:
        return ()
    if name in ("mul", "div") and len(args) == 2 and isinstance(args[1], int | float) and args[1] and not kwargs:
        return () if args[1] == 1 else (Affine(args[1] if name == "mul" else 1 / args[1], 0.0),)
    if name in ("relu", "relu_"):
        return ("relu",)
    if name == "linear":
        return (linear_step(*args[1:], **kwargs),)
    if name == "batch_norm" and "eps" in kwargs:  # as torch.nn.functional passes it on
        return (_batch_norm(*args, **kwargs),)
    if name == "sigmoid":  # of several outputs, it would not tell what loss they were trained with
        return ("other",) if result.numel() == len(result) else None
    if name == "log":  # of a softmax, it has the same logits
        return ("other",) if result.numel() > len(result) else None
    if name in _PROBABILITIES and result.ndim == 2 and kwargs.get("dim", [*args, None][1]) in (1, -1, None):
        return ("other",)
    return None


def _batch_norm(
    rows: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, **_: object
) -> Affine:
    scale = (variance.to(widest_dtype(rows.device)) + eps).rsqrt() * (1 if weight is None else weight.detach())
    return Affine(scale, (0 if bias is None else bias.detach()) - mean * scale)


def _are_rows(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim in (1, 2) and value.is_floating_point()


def _place(value: object) -> _Place | None:
    """It tells a tensor by its memory, since an autograd function hands back another object than it was given."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_inference():
        return None
    return value.data_ptr(), value.numel(), value._version


def _flat(values: Sequence) -> list[object]:
    return [part for value in values for part in (value if isinstance(value, list | tuple) else [value])]
