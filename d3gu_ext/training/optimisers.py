"""The optimiser of one stage, with its schedule."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.adadelta import adadelta
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from d3gu_ext.training.settings import Settings

_KEPT_PER_WEIGHT = {
    "sgd": ("momentum",),
    "adam": ("exp_avg", "exp_avg_sq", "step"),
    "adadelta": ("square_avg", "acc_delta", "step"),
}


class Optimiser:
    """SGD follows D³GU's schedule, lr₀ (1 + q t / T)^−0.75. Adam and AdaDelta keep their rate, as in DiaNA.

    It calls torch's functions, since its optimiser classes import the compiler, which takes seconds.
    """

    def __init__(self, weights: Mapping[str, nn.Parameter], settings: Settings, stage: int) -> None:
        self._weights, self._settings = weights, settings
        self._start, decay = (settings.stage_lr, 1) if stage else (settings.pretrain_lr, 10)
        self._decay = decay if settings.optimiser == "sgd" else 0
        self._nesterov = stage > 0 or settings.recipe != "paper"
        self.state = {
            f"{kind}.{name}": weight.new_zeros(()) if kind == "step" else torch.zeros_like(weight)
            for kind in _KEPT_PER_WEIGHT[settings.optimiser]
            for name, weight in weights.items()
        }

    @torch.no_grad()
    def step(self, progress: float) -> None:
        """`progress` is t / T."""
        reached = [name for name, weight in self._weights.items() if weight.grad is not None]
        for in_backbone, scale in ((False, 1.0), (True, self._settings.backbone_lr_scale)):
            if names := [name for name in reached if name.startswith("backbone.") == in_backbone]:
                self._update(names, rate=scale * self._start * (1 + self._decay * progress) ** -0.75)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """In place, as a fused step needs each tensor to be laid out in memory as its weight is."""
        for key in self.state.keys() & state.keys():
            self.state[key].copy_(state[key])

    def _update(self, names: list[str], rate: float) -> None:
        optimiser, weights = self._settings.optimiser, [self._weights[name] for name in names]
        kept = [[self.state[f"{kind}.{name}"] for name in names] for kind in _KEPT_PER_WEIGHT[optimiser]]
        update: Callable[..., None]
        if optimiser == "sgd":
            update = partial(sgd, momentum=0.9, dampening=0, nesterov=self._nesterov, fused=True)
        elif optimiser == "adam":
            update = partial(adam, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, fused=True)
            kept.insert(2, [])  # AMSGrad's maxima
        else:
            update = partial(adadelta, rho=0.9, eps=1e-6)
        gradients = [weight.grad for weight in weights]
        update(weights, gradients, *kept, lr=rate, weight_decay=self._settings.weight_decay, maximize=False)
