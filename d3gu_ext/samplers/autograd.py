"""Logits and feature gradients through any module, by autograd."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from d3gu_ext.ops.numerics import full_precision, make_generator, widest_dtype, working_dtype
from d3gu_ext.ops.residuals import Scaled
from d3gu_ext.samplers.tracing import evaluating_copy, trace

ASSUMED_WIDTH = 1024  # of the widest layer of a module that we cannot look into, for the size of a chunk
_PROBE_ROWS = 32
# How the names of autograd's steps begin.
_SQUASHING = ("Sigmoid", "LogSigmoid", "Softmax", "ExpBackward")
_LAYERS = ("Addmm", "Addmv", "Baddbmm", "Bmm", "Mm", "Mv", "Linear", "Matmul", "Convolution", "Cdist", "Euclidean")


class AutogradHead:
    """A copy of a module, in eval mode and in the features' precision."""

    def __init__(self, name: str, module: nn.Module, features: Tensor) -> None:
        self._name, self._dtype = name, working_dtype(features)
        self._module = evaluating_copy(module, self._dtype)
        sample = features[:: max(1, len(features) // _PROBE_ROWS)].to(self._dtype)
        self._sample = sample if len(sample) else sample.new_ones(2, sample.shape[1])
        try:
            self.outputs = self.logits(self._sample).shape[1]
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"the {name} fails on features of shape {list(self._sample.shape)}: {error}") from error

    def logits(self, rows: Tensor) -> Tensor:
        with full_precision(rows.device):
            return self._trace(self._module, rows.to(self._dtype))[0]

    def forward(self, rows: Tensor) -> tuple[Tensor, Callable[[Scaled], Scaled]]:
        """The logits, and the function that takes a residual back from them to the rows."""
        logits, backward = self._trace(self._module, rows.to(self._dtype))
        return logits, lambda residual: Scaled(backward(residual.direction) / self._reversal, residual.magnitude)

    def _trace(self, module: nn.Module, rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        with torch.inference_mode(False), torch.enable_grad():
            rows = rows.clone().requires_grad_()
            logits = trace(self._name, module, rows.clone()).logits  # it may start with an in-place step
            self._check(logits, len(rows))
            logits = logits.reshape(len(rows), -1)
        return logits.detach(), lambda direction: torch.autograd.grad(logits, rows, direction)[0]

    def _check(self, logits: Tensor, rows: int) -> None:
        if not isinstance(logits, Tensor) or logits.ndim not in (1, 2) or len(logits) != rows:
            got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(f"the {self._name} must return logits of shape [N={rows}, outputs], got {got}")
        if logits.grad_fn is None:
            raise ValueError(f"the {self._name} detaches its input, so no gradient reaches the features")
        if not logits.isfinite().all():
            raise ValueError(f"the {self._name} gives NaN or infinite logits for these features")
        if _are_squashed(logits):
            raise ValueError(
                f"the {self._name} must return logits, their softmax, or the sigmoid of its only output; "
                "pass it without its last steps"
            )

    @cached_property
    def _reversal(self) -> float:
        """The factor by which a gradient reversal inside multiplies gradients, or 1 if there is none."""
        wide = widest_dtype(self._sample.device)
        try:
            ratio = self._slope_ratio(evaluating_copy(self._module, wide), self._sample.to(wide))
        except RuntimeError:  # it holds tensors or casts that do not follow its parameters' type
            ratio = self._slope_ratio(self._module, self._sample)
        if ratio == 0:
            raise ValueError(f"no gradient passes through the {self._name}; is a gradient reversal in it set to 0?")
        return ratio if ratio < 0 else 1.0

    def _slope_ratio(self, module: nn.Module, rows: Tensor) -> float:
        """The slope that autograd gives in a random direction, over the slope by a finite difference."""
        generator = make_generator(0, rows.device)
        logits, backward = self._trace(module, rows)
        mix = torch.empty_like(logits).normal_(generator=generator)
        length = (float(rows.abs().mean()) or 1) * torch.finfo(rows.dtype).eps ** 0.4
        step = torch.empty_like(rows).normal_(std=length, generator=generator)
        claimed = (backward(mix) * step).sum(1)
        measured = ((self._trace(module, rows + step)[0] - self._trace(module, rows - step)[0]) * mix).sum(1) / 2
        ratios = (claimed / measured)[measured != 0]
        return float(ratios.median()) if len(ratios) else 1.0


def _are_squashed(outputs: Tensor) -> bool:
    """Whether every way back from them meets a sigmoid or a softmax before any layer, as from p + ε or 1 − p."""
    seen, waiting = set(), [outputs.grad_fn]
    while waiting:
        step = waiting.pop()
        if step is None or step in seen or step.name().startswith(_SQUASHING):
            continue
        if step.name().startswith(_LAYERS) or not step.next_functions:
            return False
        seen.add(step)
        waiting += [earlier for earlier, _ in step.next_functions]
    return True
