"""Logits and feature gradients through any module, by autograd."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from d3gu_ext.ops.numerics import full_precision, make_generator, widest_dtype, working_dtype
from d3gu_ext.ops.residuals import Scaled
from d3gu_ext.samplers.heads.tracing import evaluating_copy, trace

ASSUMED_WIDTH = 1024  # of the widest layer of a module that we cannot look into, for the size of a chunk
_PROBE_ROWS = 32
_TOLERANCE = 1e-3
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
            together = self.logits(self._sample)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"the {name} fails on features of shape {list(self._sample.shape)}: {error}") from error
        self.outputs = together.shape[1]
        self._check_rows_stand_alone(together)

    def logits(self, rows: Tensor) -> Tensor:
        with full_precision(rows.device):
            return self._trace(self._module, rows.to(self._dtype))[0]

    def forward(self, rows: Tensor) -> tuple[Tensor, Callable[[Scaled], Scaled]]:
        """The logits, and the function that takes a residual back from them to the rows."""
        logits, backward = self._trace(self._module, rows.to(self._dtype))
        return logits, lambda residual: Scaled(backward(residual.direction) / self._gradient_factor, residual.magnitude)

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

    def _check_rows_stand_alone(self, together: Tensor) -> None:
        """Otherwise a row's score would depend on the chunk that it happens to be in."""
        half = len(together) // 2
        among_copies = self.logits(torch.cat([self._sample[:half], self._sample[:1].expand_as(self._sample[half:])]))
        if half and (among_copies - together)[:half].abs().max() > _TOLERANCE * together.abs().max():
            raise ValueError(f"in eval mode, the {self._name}'s logits for a row depend on the other rows or on chance")

    @cached_property
    def _gradient_factor(self) -> float:
        """By which a reversal or a scaler inside multiplies gradients, or 1 if there is none."""
        wide, rows = widest_dtype(self._sample.device), self._sample[torch.arange(_PROBE_ROWS) % len(self._sample)]
        try:
            ratios, are_exact = self._slope_ratios(evaluating_copy(self._module, wide), rows.to(wide))
        except RuntimeError:  # it holds tensors or casts that do not follow its parameters' type
            are_exact = False
        if not are_exact:  # a float32 difference still shows a reversal
            ratios, _ = self._slope_ratios(evaluating_copy(self._module, torch.float32), rows.float())
        factor = float(ratios.median()) if len(ratios) else 1.0
        if factor == 0:
            raise ValueError(f"no gradient passes through the {self._name}; is a gradient reversal in it set to 0?")
        if are_exact and (ratios / factor - 1).abs().median() > _TOLERANCE:
            raise ValueError(
                f"the {self._name}'s gradient is not that of its outputs, as when a skip connection passes a gradient "
                "reversal; pass it without the step that changes the gradient"
            )
        return factor if are_exact or factor < 0 else 1.0

    def _slope_ratios(self, module: nn.Module, rows: Tensor) -> tuple[Tensor, bool]:
        """Each row's slope in a random direction by autograd, over that by a finite difference.

        The differences are exact if steps of two lengths give the same.
        """
        generator = make_generator(0, rows.device)
        logits, backward = self._trace(module, rows)
        mix = torch.empty_like(logits).normal_(generator=generator)
        length = (float(rows.abs().mean()) or 1) * torch.finfo(rows.dtype).eps ** 0.4
        step = torch.empty_like(rows).normal_(std=length, generator=generator)

        def slope(steps: float) -> Tensor:
            ahead, behind = (self._trace(module, rows + sign * steps * step)[0] for sign in (1, -1))
            return ((ahead - behind) * mix).sum(1) / (2 * steps)

        measured = slope(1)
        agreeing = (slope(math.e) / measured - 1).abs() < 1e-6
        return ((backward(mix) * step).sum(1) / measured)[measured != 0], bool(agreeing.float().mean() > 0.75)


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
