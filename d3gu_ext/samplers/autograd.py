"""Feature gradients through any module, by autograd."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain

import torch
from torch import Tensor, nn

from d3gu_ext.ops.numerics import full_precision, make_generator, working_dtype
from d3gu_ext.ops.residuals import Scaled

ASSUMED_WIDTH = 1024  # of the widest layer of a module that we cannot look into, for the size of a chunk
_PROBE_ROWS = 32


class AutogradHead:
    """A module as it behaves in eval mode and in the features' precision. The module itself is left as it was."""

    def __init__(self, name: str, module: nn.Module, features: Tensor) -> None:
        self._name, self._module, self._dtype = name, module, working_dtype(features)
        with torch.inference_mode(False):
            self._state = {
                key: tensor.detach().to(self._dtype if tensor.is_floating_point() else tensor.dtype, copy=True)
                for key, tensor in chain(module.named_parameters(), module.named_buffers())
            }
        sample = features[:: max(1, len(features) // _PROBE_ROWS)].to(self._dtype)
        self._sample = sample if len(sample) else sample.new_ones(2, sample.shape[1])
        try:
            self.outputs = self.logits(self._sample).shape[1]
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise ValueError(f"the {name} fails on features of shape {list(self._sample.shape)}: {error}") from error

    def logits(self, rows: Tensor) -> Tensor:
        with full_precision(rows.device):
            return self._trace(rows)[0]

    def forward(self, rows: Tensor) -> tuple[Tensor, Callable[[Scaled], Scaled]]:
        """The logits, and the function that takes a residual back from them to the rows."""
        logits, backward = self._trace(rows)
        return logits, lambda residual: Scaled(backward(residual.direction) / self._reversal, residual.magnitude)

    def _trace(self, rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        with torch.inference_mode(False), torch.enable_grad(), _evaluating(self._module):
            rows = rows.to(self._dtype, copy=True).requires_grad_()
            # The clone is for a module that starts with an in-place step.
            logits = torch.func.functional_call(self._module, self._state, rows.clone())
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
        step = logits.grad_fn
        while step.name().startswith(("View", "Squeeze", "Select", "Slice")) and (source := step.next_functions[0][0]):
            step = source
        if step.name().startswith(("Sigmoid", "Softmax")):
            raise ValueError(f"the {self._name} must return logits; pass it without its last sigmoid or softmax")

    @cached_property
    def _reversal(self) -> float:
        """The factor by which a gradient reversal inside multiplies gradients, or 1 if there is none.

        It is the ratio of the slope that autograd gives to the slope by a finite difference.
        """
        rows, generator = self._sample, make_generator(0, self._sample.device)
        logits, backward = self._trace(rows)
        mix = torch.empty_like(logits).normal_(generator=generator)
        length = (float(rows.abs().mean()) or 1) * torch.finfo(self._dtype).eps ** (1 / 3)
        step = torch.empty_like(rows).normal_(std=length, generator=generator)
        claimed = (backward(mix) * step).sum(1)
        measured = ((self._trace(rows + step)[0] - self._trace(rows - step)[0]) * mix).sum(1) / 2
        ratios = (claimed / measured)[measured != 0]
        ratio = float(ratios.median()) if len(ratios) else 1.0
        if ratio == 0:
            raise ValueError(f"no gradient passes through the {self._name}; is a gradient reversal in it set to 0?")
        # The usual factors are kept exact, since the finite difference is not.
        return 1.0 if ratio > 0 else -1.0 if abs(ratio + 1) < 0.005 else ratio


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training
